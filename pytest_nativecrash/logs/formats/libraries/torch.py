"""The C++ stack in a PyTorch error: `frame #n` lines, or the newer `C++ CapturedTraceback`."""

from __future__ import annotations

import itertools
import re

from ....evidence import Evidence
from ....model import Frame
from ...frames import Stack, native
from ...log import Block
from ...pieces import Piece, Role, opens
from ...symbol_lines import symbol_line
from ...tracebacks import EXCEPTION, raised

_NUMBERED = re.compile(r"(?:frame )?#(\d{1,6}):? +(.+)")
_CLASSIC = re.compile(r"(.+?) \+ (?:0x([0-9a-f]{1,16})|(\d{1,20})) \(0x[0-9a-f]{1,16} in (?:(.+)\)$)?")
_LIBRARY = re.compile(r"\.(?:so[\d.]*|dylib)$|/python[\d.]*$")
_RAISED_FROM = ("Exception raised from ", "C++ CapturedTraceback:")
_EXCEPTION = re.compile(EXCEPTION)
_MAKES_ERROR = re.compile(r"c10::\w*Error::")
_MESSAGE_LINES = 20


def _frame(text: str) -> Frame | None:
    if "frame #" in text:
        return None
    if match := _CLASSIC.match(text):
        amount = int(match[2], 16) if match[2] else int(match[3])
        unknown = match[1] == "<unknown function>"
        return native(match[1], library=match[4], offset=amount if unknown else None, distance=amount)
    symbol, found, place = text.rpartition(" from ")
    if not found:
        return symbol_line(text)
    # Without line tables, the "line" is the offset in the library.
    file, _, number = place.rpartition(":")
    if _LIBRARY.search(file) and number.isdecimal():
        return native(symbol, library=file, offset=int(number[:20]))
    return native(symbol, place=place)


def _read(block: Block, stack: Stack) -> Piece:
    for line in block.following(3):
        if match := _NUMBERED.match(line):
            if not stack.add(_frame(match[2]), int(match[1])):
                break
            block.take()
        elif line == "<omitting python frames>":
            stack.skip()
        elif line.startswith(_RAISED_FROM):
            break
    # The first frames are of the code that takes the trace, and may have no name to tell them by.
    made = [at for at, frame in enumerate(stack.frames[:6]) if _MAKES_ERROR.match(frame.function or "")]
    del stack.frames[: min(made, default=0)]
    before = block.preceding()
    lines: list[str] = []
    for line in itertools.islice(before, _MESSAGE_LINES):
        if match := _EXCEPTION.search(line):
            message = "\n".join(filter(None, [match["text"], *reversed(lines)]))
            kind = "out-of-memory" if match["type"].endswith("OutOfMemoryError") else "check-failed"
            return raised(stack.onto(Evidence(kind=kind, message=message, error_type=match["type"])), before)
        if not line.startswith(_RAISED_FROM):
            lines.append(line)
    return Piece(Role.STACK, stack.onto(Evidence(kind="check-failed" if made else None)))


@opens("frame", r"frame #0: (?!0x)(.+)")
def _classic(match: re.Match[str], block: Block) -> Piece | None:
    stack = Stack()
    return _read(block, stack) if stack.add(_frame(match[1]), 0) else None


@opens("CapturedTraceback", r"C\+\+ CapturedTraceback:")
def _captured(match: re.Match[str], block: Block) -> Piece:
    return _read(block, Stack())


OPENERS = (_classic, _captured)
