"""dmlc-core, as in MXNet, XGBoost, TVM and DGL: failed checks, signal banners and `[bt]` traces."""

from __future__ import annotations

import re
from collections import deque

from ....evidence import Evidence
from ....model import Frame
from ... import limits, signals
from ...frames import Stack, stray_stack, without_handler
from ...log import Block
from ...pieces import Piece, Role, opens
from ...symbol_lines import read_stack, symbol_line
from ...wording import innermost, whole_message

_FRAME = re.compile(r"\[bt\] \((\d{1,6})\) *(.*)")
_HEADING = re.compile(r"Stack trace(?: returned \d+ entries)?:$")
_PLACE = re.compile(r'File "([^"]{1,1000})", line (\d{1,9})$')
_ERROR = re.compile(r"(?:\w+Error: )?(.*)")
_TVM_FRAME = re.compile(r"\d{1,4}: \S|at \S+:\d+$")


def read_trace(block: Block, first: re.Match[str] | None = None) -> Stack:
    """Numbered frames in either order. `first` is a frame that was read already."""
    found: deque[tuple[int, Frame | None]] = deque()
    if first:
        found.append((int(first[1]), symbol_line(first[2])))
    for line in block.following(4):
        if match := _FRAME.match(line):
            number = int(match[1])
            if found and (abs(number - found[-1][0]) != 1 or (len(found) > 1 and number == found[-2][0])):
                # A trace that starts over is another one; any other jump is a sign of mixing.
                found.extend([(number, None)] * (number != 0 or len(found) == 1))
                break
            found.append((number, symbol_line(match[2])))
            block.take()
        elif not found and _HEADING.match(line):
            block.take()
        elif line:
            break
    if len(found) > 1 and found[0][0] > found[1][0]:
        found.reverse()
    stack = Stack()
    # A trace that has lost its inner end would blame a caller.
    if found and found[0][0] > 1:
        stack.add(None)
    for number, frame in found:
        stack.add(frame, number)
    return stack


def read_rewritten(block: Block) -> tuple[str, Stack]:
    """An error that MXNet 1.7 or later has rewritten to look like a Python traceback."""
    stack = read_trace(block)
    while block.take_if(_TVM_FRAME):
        pass
    place = block.take_if(_PLACE)
    error = block.take_if(_ERROR)
    text = whole_message(error[1], block)[: limits.MESSAGE_LENGTH * 2] if error else ""
    return f"{place[1]}:{place[2]}: {text}" if place else text, stack


@opens("failed logging", r"\[\d\d:\d\d:\d\d\] (?:\S{1,300}:\d+: Check failed|\S{0,300}logging\.h:\d+: \[\d\d:).*")
def _logged(match: re.Match[str], block: Block) -> Piece:
    message = whole_message(innermost(match[0]), block)
    return Piece(Role.MESSAGE, read_trace(block).onto(Evidence(kind="check-failed", message=message)))


@opens(signals.DESCRIPTION_CUES, rf"(Segmentation fault): 11$|Fatal Error: ({signals.DESCRIPTION})$")
def _banner(match: re.Match[str], block: Block) -> Piece | None:
    # "./run.sh: line 3: 81 Segmentation fault: 11" and its like are the shell's.
    if re.search(r": line \d+: +\d+ $", block.margin[-40:]):
        return None
    evidence = Evidence(signal=signals.named(match[1] or match[2]))
    return Piece(Role.BANNER, without_handler(read_stack(block).onto(evidence)), may_abort=True)


@opens("bt", _FRAME.pattern)
def _trace(match: re.Match[str], block: Block) -> Piece:
    """A trace that other output has parted from its message or banner."""
    evidence = read_trace(block, match).onto(Evidence())
    if any("LogMessageFatal" in (frame.function or "") for frame in evidence.frames[:3]):
        return Piece(Role.STACK, evidence)
    return stray_stack(evidence)


OPENERS = (_logged, _banner, _trace)
