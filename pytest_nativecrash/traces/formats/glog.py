"""glog and Abseil, as in TensorFlow, JAX, Caffe, Paddle, Ray and gRPC."""

from __future__ import annotations

import re
from dataclasses import replace

from ...evidence import Evidence
from ...model import Frame
from .. import signals
from ..frames import Stack, native, past_trampoline, with_frames
from ..log import Block
from ..pieces import Piece, Role, opens

# Abseil prints the size of each frame before its name.
_FRAME = re.compile(r"(PC: )?@ +(?:0x([0-9a-f]{1,16})|\(nil\))(?: +(?:\d+|\(unknown\))(?= +\S))? *(.*)")
# Abseil's raw logger starts each line anew.
_RAW_PREFIX = re.compile(r"\[[\w.]{1,60} ?: ?\d+\] RAW: *")
_HEADING = re.compile(r"\*\*\* Check failure stack trace: \*\*\*")
_HANDLER = re.compile(r"FailureSignalHandler|WriteFailureInfo|WriteStackTrace")
_MIXED = re.compile(r"@ +0x|\*\*\*")


def _read_frames(block: Block) -> tuple[Stack, Frame | None, int | None]:
    """The stack, the frame of the `PC:` line, and the index at which the stack shows that address."""
    stack, at_fault, counter, index = Stack(), None, None, None
    for line in block.following(3):
        prefix = _RAW_PREFIX.match(line)
        match = _FRAME.match(line, prefix.end() if prefix else 0)
        if not match:
            if "***" in line:
                break
            continue
        address = int(match[2] or "0", 16)
        frame = None if _MIXED.search(match[3]) else _frame(match[3])
        if match[1] and (at_fault or stack.frames):
            break
        if match[1]:
            at_fault, counter = frame, address
        elif not match[3].startswith("... and at least"):
            if address == counter and index is None:
                index = len(stack.frames)
            if not stack.add(frame):
                break
        block.take()
    return stack, at_fault, index


def _frame(text: str) -> Frame:
    # The symbolizer drops parameters and prints "()" whatever they were.
    return native(text.removesuffix("()"))


@opens(
    "F",
    r"(?:\bF\d{4,8} [\d:.]{8,30} +\d+|\d: F|\[F(?: \d{1,8} [\d:.]{8,30})?) (?P<place>\S{1,300}:\d+)\] (?P<text>.*)",
)
def _fatal(match: re.Match[str], block: Block) -> Piece:
    evidence = Evidence(kind="check-failed", message=f"{match['place']}: {match['text']}")
    return Piece(Role.MESSAGE, evidence)


@opens("failure", _HEADING.pattern)
def _check_trace(match: re.Match[str], block: Block) -> Piece:
    return Piece(Role.AFTERWORD, _read_frames(block)[0].onto(Evidence(kind="check-failed")))


@opens(
    "received",
    r"\*\*\* (SIG[A-Z]{3,4}) (?:\(@(?:0x([0-9a-f]{1,16})|0|\(nil\))\) )?.{0,20}?received (?:by|at) .*",
)
def _signal(match: re.Match[str], block: Block) -> Piece | None:
    if match[1] not in signals.FATAL:
        return None
    stack, at_fault, index = _read_frames(block)
    frames = stack.frames
    if index is None:
        handlers = [at + 1 for at, frame in enumerate(frames[:8]) if _HANDLER.search(frame.function or "")]
        start = past_trampoline(frames) or max(handlers, default=0)
        # The trampoline has no name in a stripped C library.
        if not past_trampoline(frames) and frames[start:] and not frames[start].function:
            start += 1
        frames = frames[start:]
        if at_fault and at_fault.function and frames[:1] != [at_fault]:
            frames.insert(0, at_fault)
    else:
        frames = frames[index:]
    # For a signal that a process sent, the "address" is its pid and uid; 0 may be a wild pointer.
    address = int(match[2] or "0", 16) if match[1] in ("SIGSEGV", "SIGBUS") else 0
    evidence = Evidence(signal=match[1], fault_address=address or None)
    return Piece(Role.BANNER, with_frames(replace(evidence, notes=stack.notes), frames))


OPENERS = (_fatal, _check_trace, _signal)
