"""Rust panics, in the spellings before and since 1.73, with short or full backtraces."""

from __future__ import annotations

import re
from dataclasses import replace

from ....evidence import Evidence
from ....model import Frame
from ...frames import Stack, native, read_numbered, with_frames
from ...log import Block
from ...pieces import Piece, Role, opens
from ...wording import whole_message

_THREAD = r"thread '(?P<thread>[^']{0,300})'(?: \(\d+\))?"
_HEADING = re.compile(r"stack backtrace:")
_FRAME = re.compile(r"(\d{1,6}): +(?:0x[0-9a-f]{1,16} - )?(.+)")
_PLACE = re.compile(r"at (\S.*)")
_OLD_ENDING = re.compile(r"', (\S{1,500}:\d+(?::\d+)?)$")
_RUST_NAME = re.compile(r"::|^_*rust_")
# On macOS each C name has one more underscore, which these give away.
_MACH_O_NAME = re.compile(
    r"_(?:rust_begin_unwind|rust_panic|__rust_\w+|main|_pthread_(?:start|body|deallocate|joiner_wake)|ffi_call\w*"
    r"|_Py[A-Z_]\w+|Py_RunMain|cfunction_\w+|method_vectorcall\w*|pymain_\w+)$"
)
_CRATE_HASH = re.compile(r"\[[0-9a-f]{8,16}\]")
_SECOND_PANIC = re.compile(r"panic in a (?:function that cannot unwind|destructor during cleanup)")
_HINT = re.compile(r"note: run with `RUST_BACKTRACE")
_NO_BACKTRACE = "Rust prints a panic's stack only with RUST_BACKTRACE=1."
_NO_SYMBOLS = "Rust's backtrace is left out: the library has no symbols, so the names in it are not to be trusted."


def _read_backtrace(block: Block) -> Stack:
    if block.take_if(_HEADING, 2):
        return _read_frames(block)
    stack = Stack()
    if block.take_if(_HINT, 2):
        stack.notes = (_NO_BACKTRACE,)
    return stack


def _read_frames(block: Block) -> Stack:
    stack = read_numbered(block, _FRAME, _PLACE, lambda frame: native(_CRATE_HASH.sub("", frame[2])))
    # The trace starts in Rust's runtime. Other names there are the nearest exports of a stripped library.
    if stack.frames and not any(_RUST_NAME.search(frame.function or "") for frame in stack.frames[:4]):
        stack.frames, stack.notes = [], (_NO_SYMBOLS,)
    if any(_MACH_O_NAME.match(frame.function or "") for frame in stack.frames):
        stack.frames = [_without_underscore(frame) for frame in stack.frames]
    return stack


def _without_underscore(frame: Frame) -> Frame:
    if not frame.function or "::" in frame.function:
        return frame
    return replace(frame, function=frame.function.removeprefix("_"))


@opens("panicked", rf"{_THREAD} panicked at (?P<rest>.+)")
def _panic(match: re.Match[str], block: Block) -> Piece:
    rest = match["rest"]
    if rest.startswith("'"):
        text = rest[1:] if _OLD_ENDING.search(rest) else whole_message(rest[1:], block)
        ending = _OLD_ENDING.search(text)
        text, place = (text[: ending.start()], ending[1]) if ending else (text, None)
    else:
        text, place = whole_message("", block), rest.rstrip(":")
    role = Role.AFTERWORD if _SECOND_PANIC.match(text) else Role.MESSAGE
    stack = _read_backtrace(block)
    if not stack.frames:
        return Piece(role, Evidence(kind="panic", message=f"{place}: {text}" if place else text, notes=stack.notes))
    evidence = Evidence(kind="panic", message=text, notes=stack.notes)
    return Piece(role, with_frames(evidence, stack.frames, match["thread"]))


@opens("overflowed", rf"{_THREAD} has overflowed its stack")
def _overflow(match: re.Match[str], block: Block) -> Piece:
    return Piece(Role.MESSAGE, Evidence(kind="stack-overflow", message=match[0]))


@opens("runtime", r"fatal runtime error: (.+)")
def _runtime_error(match: re.Match[str], block: Block) -> Piece:
    kind = "stack-overflow" if match[1].startswith("stack overflow") else "abort"
    return Piece(Role.AFTERWORD, Evidence(kind=kind, message=match[0]))


@opens("allocation", r"memory allocation of \d+ bytes failed")
def _out_of_memory(match: re.Match[str], block: Block) -> Piece:
    return Piece(Role.MESSAGE, _read_backtrace(block).onto(Evidence(kind="out-of-memory", message=match[0])))


@opens("backtrace", r"stack backtrace:$")
def _backtrace(match: re.Match[str], block: Block) -> Piece:
    """One that a long message or another thread has parted from its panic."""
    return Piece(Role.STACK, _read_frames(block).onto(Evidence()))


OPENERS = (_panic, _backtrace, _overflow, _runtime_error, _out_of_memory)
