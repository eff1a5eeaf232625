"""lldb transcripts, from Linux or macOS."""

from __future__ import annotations

import re

from ....evidence import Evidence
from ....model import Frame
from ... import signals
from ...backtraces import Backtraces
from ...frames import native
from ...log import Block
from ...pieces import Piece, Role, opens

_THREAD = re.compile(r"(?:[*-] )?thread #(\d{1,9})[,:]?(?:.{0,200}?name = '(.{0,64}?)')?")
_FRAME = re.compile(r"(?:[*-] )?frame #(\d{1,7}): 0x[0-9a-f]{1,16}(?: (.*))?$")
_PLACE = re.compile(r" at (\S{1,1000}:\d+)$")
_DISTANCE = re.compile(r" \+ (\d{1,20})$")
_ARGUMENTS = re.compile(r"\((?:\w{1,200}|\(null\))?=")
_ADDRESS = re.compile(r"address[:=] ?0x([0-9a-f]{1,16})")
_REASON = re.compile(r"(?:signal )?(\w+)")
_ENDS_SESSION = re.compile(r"Process \d+ (?:stopped|exited|resuming)")


def _frame(text: str) -> Frame:
    library, _, text = text.removesuffix(" [artificial]").removesuffix(" [inlined]").partition("`")
    text = text.removesuffix(" [opt]").removesuffix(" [inlined]")
    place = _PLACE.search(text, max(len(text) - 1100, 0))
    text = text[: place.start()] if place else text
    distance = _DISTANCE.search(text)
    # "outer [inlined] inner": the place is the inner function's.
    symbol = (text[: distance.start()] if distance else text).rpartition(" [inlined] ")[2]
    symbol = _ARGUMENTS.split(symbol, 1)[0]
    far = int(distance[1]) if distance and not place else 0
    return native(symbol, library=library, place=place[1] if place else None, distance=far)


def _read_threads(block: Block, threads: Backtraces) -> None:
    for line in block.following(200):
        if frame := _FRAME.match(line):
            threads.add(_frame(frame[2] or ""), int(frame[1]))
        elif thread := _THREAD.match(line):
            threads.current = int(thread[1])
            threads.names[threads.current] = thread[2]
        elif _ENDS_SESSION.match(line):
            break
        else:
            continue
        block.take()


@opens("reason", r"(?:[*-] )?thread #(\d{1,9})\b.{0,1000}? stop reason = (.+)")
def _stopped(match: re.Match[str], block: Block) -> Piece:
    reason = _REASON.match(match[2])
    signal = reason and (signals.BY_MACH_EXCEPTION.get(reason[1]) or signals.named(reason[1]))
    if match[2].startswith("hit program assert"):
        signal = "SIGABRT"
    threads = Backtraces(int(match[1]))
    if not signal:
        # The stack at a breakpoint or a Ctrl-C is taken only so that it does not count as a crash.
        while block.take_if(_FRAME):
            pass
        return Piece(Role.CONTEXT, Evidence())
    _read_threads(block, threads)
    address = _ADDRESS.search(match[2]) if signal in ("SIGSEGV", "SIGBUS") else None
    evidence = Evidence(signal=signal, fault_address=int(address[1], 16) if address else None)
    return Piece(Role.BANNER, threads.onto(evidence))


@opens("frame", r"(?:[*-] )?frame #0: 0x[0-9a-f]{1,16} (.*`.*)")
def _backtrace(match: re.Match[str], block: Block) -> Piece:
    """A backtrace that was pasted without its stop reason."""
    threads = Backtraces(None)
    threads.add(_frame(match[1]), 0)
    _read_threads(block, threads)
    return Piece(Role.DUMP, threads.onto(Evidence()))


OPENERS = (_stopped, _backtrace)
