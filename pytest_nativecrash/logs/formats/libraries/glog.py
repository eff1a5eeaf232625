"""glog and Abseil, as in TensorFlow, JAX, Caffe, Paddle, Ray and gRPC."""

from __future__ import annotations

import itertools
import re
from dataclasses import replace

from ....evidence import Evidence
from ....model import Frame
from ... import signals
from ...frames import Stack, native, past_trampoline, with_frames
from ...log import Block
from ...pieces import Piece, Role, opens

# Abseil prints the size of each frame before its name.
_FRAME = re.compile(r"(PC: )?@ +(?:0x([0-9a-f]{1,16})|\(nil\))(?: +(?:\d+|\(unknown\))(?= +\S))? *(.*)")
# Abseil's raw logger starts each line anew.
_RAW_PREFIX = re.compile(r"\[[\w.]{1,60} ?: ?\d+\] RAW: *")
_HEADING = re.compile(r"\*\*\* Check failure stack trace: \*\*\*")
_RAY_LOGGER = re.compile(r"logging\.cc:\d+: $")
_HANDLER = re.compile(r"FailureSignalHandler|WriteFailureInfo|WriteStackTrace")
# Since 0.7, glog says where an address without a symbol lies.
_UNNAMED = re.compile(r"\((.{0,1000})\+0x([0-9a-f]{1,16})\)$")
_MIXED = re.compile(r"@ +0x|\*\*\*")


def _read_frames(block: Block, first: re.Match[str] | None = None) -> tuple[Stack, list[int], re.Match[str] | None]:
    """The stack, the address of each frame, and the `PC:` line. `first` is a frame that was read already."""
    stack, addresses, counter = Stack(), [], None
    if first:
        stack.add(_frame(first[3]))
        addresses.append(int(first[2] or "0", 16))
    for line in block.following(3):
        prefix = _RAW_PREFIX.match(line)
        match = _FRAME.match(line, prefix.end() if prefix else 0)
        if not match:
            if "***" in line:
                break
            continue
        if match[1]:
            if counter or stack.frames:
                break
            counter = match
        elif not match[3].startswith("... and at least"):
            if not stack.add(None if _MIXED.search(match[3]) else _frame(match[3])):
                break
            addresses.append(int(match[2] or "0", 16))
        block.take()
    return stack, addresses, counter


def _from_fault(frames: list[Frame], addresses: list[int], counter: re.Match[str] | None) -> list[Frame]:
    address = int(counter[2] or "0", 16) if counter else 0
    if address and address in addresses:
        return frames[addresses.index(address) :]
    start = past_trampoline(frames)
    if start is None:
        start = max((at + 1 for at, f in enumerate(frames[:8]) if _HANDLER.search(f.function or "")), default=0)
        # In stripped libraries neither the handler nor the trampoline has a name.
        start += len(list(itertools.takewhile(lambda frame: not frame.function, frames[start : start + 2])))
    # Unwinding by frame pointers skips the function that faulted.
    at_fault = [_frame(counter[3])] if counter and address else []
    return frames[start:] if at_fault == frames[start : start + 1] else at_fault + frames[start:]


def _frame(text: str) -> Frame:
    if place := _UNNAMED.match(text):
        return native(library=place[1], offset=int(place[2], 16))
    # The symbolizer drops parameters and prints "()" whatever they were.
    return native(text.removesuffix("()"))


@opens("F", r"(?<![\w-])F(?:\d{4,8} [\d:.]{8,30}(?: +\d+)?)? +(?P<place>[^\s\[]{1,300}:\d+)\] (?P<text>.*)")
def _fatal(match: re.Match[str], block: Block) -> Piece:
    evidence = Evidence(kind="check-failed", message=f"{match['place']}: {match['text']}")
    return Piece(Role.MESSAGE, evidence)


@opens("failure", _HEADING.pattern)
def _check_trace(match: re.Match[str], block: Block) -> Piece:
    return Piece(Role.AFTERWORD, _read_frames(block)[0].onto(Evidence(kind="check-failed")))


@opens(
    signals.NAME_CUES,
    r"\*\*\* (SIG[A-Z]{3,4}) (?:\(@(?:0x([0-9a-f]{1,16})|0|\(nil\))\) )?.{0,20}?received (?:by|at) .*",
)
def _signal(match: re.Match[str], block: Block) -> Piece | None:
    if match[1] not in signals.FATAL:
        return None
    stack, addresses, counter = _read_frames(block)
    # glog prints the program counter before its banner, and Abseil after it.
    before = next(block.preceding(), "")
    frames = _from_fault(stack.frames, addresses, counter or _FRAME.match(before if "PC: " in before else ""))
    # For a signal that a process sent, the "address" is its pid and uid; 0 may be a wild pointer.
    address = int(match[2] or "0", 16) if match[1] in ("SIGSEGV", "SIGBUS") else 0
    evidence = Evidence(signal=match[1], fault_address=address or None)
    return Piece(Role.BANNER, with_frames(replace(evidence, notes=stack.notes), frames))


@opens(signals.NAME_CUES, _signal.pattern.pattern)
def _logged_signal(match: re.Match[str], block: Block) -> Piece | None:
    """Ray prints the whole trace a second time, through its logger."""
    piece = _signal.read(match, block) if _RAY_LOGGER.search(block.margin[-40:]) else None
    return replace(piece, role=Role.DUMP) if piece else None


@opens("@", rf"(?<!PC: )(?=@ {{2,}}0x[0-9a-f]{{6,16}} +\S){_FRAME.pattern}", needs="@  ")
def _trace(match: re.Match[str], block: Block) -> Piece:
    """Frames without a heading, as newer releases print them below a failed check."""
    stack = _read_frames(block, match)[0]
    from_handler = any(_HANDLER.search(frame.function or "") for frame in stack.frames[:8])
    if from_handler or past_trampoline(stack.frames):
        stack.frames, from_handler = _from_fault(stack.frames, [], None), True
    return Piece(Role.STACK, stack.onto(Evidence()), from_handler=from_handler)


OPENERS = (_fatal, _check_trace, _logged_signal, _signal, _trace)
