"""gfortran's runtime: `STOP`, runtime errors, its signal handler, and the backtrace after each."""

from __future__ import annotations

import re

from ....evidence import Evidence
from ... import signals
from ...frames import Stack, native, read_numbered
from ...log import Block
from ...pieces import Piece, Role, opens

_HEADING = re.compile(r"Error termination\. Backtrace:|Backtrace for this error:")
_FRAME = re.compile(r"#(\d{1,6}) +0x[0-9a-fA-F]{1,16}(?: in (\S+))?(?: at (\S.*))?$")
_PLACE = re.compile(r"at (\S.*)")
_LINE = re.compile(r"At line (\d+) of file (\S+)")
# The function that prints, the handler and the trampoline.
_HANDLER_FRAMES = 3


def _read_backtrace(block: Block) -> Stack:
    if not block.take_if(_HEADING, 3):
        return Stack()
    return read_numbered(block, _FRAME, _PLACE, lambda frame: native(frame[2], place=frame[3]))


@opens(signals.NAME_CUES, r"Program received signal (SIG[A-Z]+): ")
def _signal(match: re.Match[str], block: Block) -> Piece | None:
    if not (signal := signals.named(match[1])):
        return None
    stack = _read_backtrace(block)
    if not any(frame.function for frame in stack.frames[:_HANDLER_FRAMES]):
        del stack.frames[:_HANDLER_FRAMES]
    return Piece(Role.BANNER, stack.onto(Evidence(signal=signal)))


@opens("Fortran", r"Fortran runtime error: .+")
def _runtime_error(match: re.Match[str], block: Block) -> Piece:
    place = _LINE.search(next(block.preceding(), ""))
    message = f"{place[2]}:{place[1]}: {match[0]}" if place else match[0]
    return Piece(Role.MESSAGE, _read_backtrace(block).onto(Evidence(kind="exit", message=message)))


@opens("STOP", r"(?:ERROR )?\bSTOP(?: \S.{0,200})?$")
def _stop(match: re.Match[str], block: Block) -> Piece | None:
    # A bare STOP prints nothing, so that word alone is somebody else's.
    if match[0] == "STOP" or not block.opens_line():
        return None
    return Piece(Role.MESSAGE, _read_backtrace(block).onto(Evidence(kind="exit", message=match[0])))


OPENERS = (_signal, _runtime_error, _stop)
