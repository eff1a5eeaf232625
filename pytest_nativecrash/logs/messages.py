"""The words of an error: where they end, what kind of death they tell of, and the Python traceback above them."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable
from dataclasses import replace

from ..evidence import Evidence
from ..model import Frame, Thread
from . import signals
from .frames import frame_line, python_frame
from .log import Block
from .pieces import Piece, Role
from .traces import HEADING_LINE

#: This is a path at the start of a message. It stops at the signs that end a line prefix.
PATH = r"(?<![^\s:|>])[^\s:|>]{1,500}"
#: This is a place in a native source file.
SOURCE_PLACE = (
    r"(?:\b[A-Z]:)?[^\s:|>(\['\"]{1,300}\.(?:c|cc|cpp|cxx|cu|cuh|h|hh|hpp|m|mm|rs|go|[fF]\d{0,2})[:(] ?\d{1,9}\b"
)
#: A dotted name starts a word, so that no line is scanned twice. Source code only speaks of an exception.
EXCEPTION_START = r"(?<![\w.(#])(?<!except )(?<!raise )(?<!class )(?<!import )(?<!# )"

_MESSAGE_LINES = 12
_TRACE_STARTS = re.compile(rf"{HEADING_LINE.pattern}|Exception raised from |note: run with `RUST_")
_OTHER_SPEAKER = re.compile(r"Traceback \(most|\[\d\d:\d\d:\d\d\] |[IWEF]\d{4} |[=_-]{5}")
# dmlc puts the time and the place before a message, and again each time that it is thrown on.
_DMLC_STAMP = re.compile(r"\[\d\d:\d\d:\d\d\] (?=\S{1,300}:\d+: )")

# Where a format's own kind is vague, these words in the message or in the error's type say more.
_KINDS = tuple(
    (kind, re.compile(pattern))
    for kind, pattern in (
        (
            "out-of-memory",
            r"bad_alloc|OutOfMemory|(?i:out of memory|not enough memory|can't allocate)|^ResourceExhausted",
        ),
        ("heap-corruption", r"bad (?:leading|trailing) pad byte|bad ID: Allocated using API"),
        ("stack-overflow", r"(?:recover from|error:) stack overflow"),
        ("load-error", r"Library not loaded|Symbol not found"),
        ("check-failed", r"^c10::(?:CUDA|Accelerator)?Error\n|EnforceNotMet\n|protobuf::FatalException\n"),
        ("check-failed", r"(?:Check|CHECK) failed|\bASSERT\b|\[enforce fail at |\b[Aa]ssert(?:ion)?\b.{0,500}? fail"),
    )
)

_EXCEPTION = re.compile(rf"{EXCEPTION_START}(?P<type>[\w.]{{0,200}}(?:Error|Exception|EnforceNotMet)): ?(?P<text>.*)")
_EXCEPTION_LINES = 20
_TRACEBACK_START = re.compile(r"Traceback \(most recent call last\)|^_{3,} \S.{0,500} _{3,}$")
_CHAINED = re.compile(r"During handling of the above exception|The above exception was the direct cause")
_NOT_SOURCE = re.compile(r"[~^ ]*$|\[Previous line|\.\.\.<\d")

_COMPLAINT = re.compile(
    r"(?i)\b(?:fatal|error|assert\w*|fail(?:ed|ure|s)?|abort\w*|panic\w*|cannot|can't|could ?n[o']t|unable|invalid"
    r"|unexpected|corrupt\w*|out of memory|unreachable|unsupported|not supported|fault)\b|[a-z]error: "
    r"|\(\S{1,300}\.c(?:c|pp)?:\d+\)$"
)
_GIVES_UP = re.compile(r"(?i)\b(?:fatal|panic\w*|assert\w*|unreachable)\b")
# A class or a function says a sentence, as in "QThread: Destroyed while ..." or "Tcl_AsyncDelete: async handler ...".
_SPEAKER = re.compile(r"(?=[\w.:]{1,60}?(?:[A-Z][a-z]|[_.:]\w|\(\)))[A-Za-z_][\w.:]{0,100}(?:\(\))?: (?:\S+ +){2}\S")
# Log levels below error, test results, commands, source code and measurements are no last words.
_ROUTINE = re.compile(
    r"(?i:\b(?:info|debug|notice|warn)\b|warning)|\b(?:PASSED|FAILED|SKIPPED)\b|\d (?:passed|failed)\b"
    r"|\.py(?:::|\s+[.sxF]*$)"
    r"|(?:^|\s)[IW](?:\d{4}| \S+:\d+\]) |^[+>#] |[$%] |^(?:raise|assert|File) |\d%|\d\.\d+$"
)
# pytest and unittest leave their line open while a test runs, and the library's words go on from there.
_TEST_PROGRESS = re.compile(
    r"collecting \.\.\. ?|\S+\.py(?:::[^\s\[]+(?:\[.{0,300}?\])? | (?:\.|[sxXFE](?![a-z]{2}|ATAL|RROR))*)"
    r"|\w+ \([\w.]+\) \.\.\. |\.+(?=[A-Za-z\[])"
)
_ASSERTS = re.compile(r"(?i)\bassert(?:ion)?\b|check failed")
_LONGEST_LINE = 1000
_UNMARKED = "The message is the last line before the crash; nothing else marks it as the cause."


def whole_message(first: str, block: Block) -> str:
    """Return `first` with the lines that go on from it.

    Nothing marks the end of a message. So later lines count only when its trace follows them, or when the first line
    plainly is not all.
    """
    start, *thrown = _DMLC_STAMP.split(first)
    # What stands before any stamp, such as "Error in operator conv0: ", is worth keeping.
    first = (start + "".join(thrown[-1:])).strip()
    lines: list[str] = []
    has_trace = False
    for line in block.following(_MESSAGE_LINES):
        frame = frame_line(line)
        has_trace = bool(
            _TRACE_STARTS.match(line) or (frame and frame.label is not None and not frame.is_name_only and frame.frame)
        )
        if has_trace or _OTHER_SPEAKER.match(line) or (block.is_announcement(line) and (first or any(lines))):
            break
        lines.append(line)
    if not has_trace:
        lines = lines[:1] if not first or first.endswith(":") else []
    for _ in zip(lines, block.following(), strict=False):
        block.take()
    return "\n".join(filter(None, [first, *lines]))


def kind_in_words(message: str | None, error_type: str | None) -> str | None:
    text = "\n".join([error_type, message or ""]) if error_type else message or ""
    return next((kind for kind, words in _KINDS if words.search(text)), None)


def last_words(piece: Piece, block: Block) -> Evidence | None:
    """Read the line before an abort, a trap or a bare stack as its cause, if it is a complaint in no known format."""
    signal = piece.evidence.signal
    is_bare_stack = piece.role is Role.STACK and signal in (None, "SIGABRT")
    if not (is_bare_stack or (piece.follows_output and signal in signals.DELIBERATE)):
        return None
    line = next(filter(None, itertools.islice(block.preceding(), 3)), "")
    if len(line) > _LONGEST_LINE:
        return None
    if progress := _TEST_PROGRESS.match(line):
        line = line[progress.end() :]
    # An illegal instruction is more often one that the processor lacks, and then the line before it means nothing.
    is_cause = _GIVES_UP.search(line) if signal == "SIGILL" else _COMPLAINT.search(line) or _SPEAKER.match(line)
    if _ROUTINE.search(line) or not is_cause:
        return None
    return Evidence(kind="check-failed" if _ASSERTS.search(line) else None, message=line, notes=(_UNMARKED,))


def raised_above(piece: Piece, block: Block) -> Piece | None:
    """Find the Python exception whose text this native stack is a part of."""
    before = block.preceding()
    lines: list[str] = []
    for line in itertools.islice(before, _EXCEPTION_LINES):
        if exception := _EXCEPTION.search(line):
            message = piece.evidence.message or "\n".join(filter(None, [exception["text"], *reversed(lines)]))
            kind = kind_in_words(message, exception["type"]) or "check-failed"
            return raised(replace(piece.evidence, kind=kind, message=message, error_type=exception["type"]), before)
        if not _TRACE_STARTS.match(line):
            lines.append(line)
    return None


def raised(evidence: Evidence, before: Iterable[str]) -> Piece:
    """Add the Python traceback in `before`, which runs backwards from the exception, to a native error.

    Without a heading, frames count only while they are close together, since they could be an earlier error's.
    """
    frames: list[Frame] = []
    close_together, below, passed, chained = None, "", 0, False
    remaining = iter(before)
    for line in remaining:
        if _TRACEBACK_START.search(line):
            chained = any(map(_CHAINED.search, itertools.islice(remaining, 3)))
            # pytest lists whole functions between its frames.
            close_together = None if line.startswith("_") else close_together
            break
        if frame := python_frame(line):
            source = below if frame.function and line.startswith('File "') else ""
            frames.append(replace(frame, source=source or None))
            below, passed = "", 0
            continue
        passed += 1
        if passed > _MESSAGE_LINES and close_together is None:
            close_together = len(frames)
        if not _NOT_SOURCE.match(line):
            below = line
    thread = Thread(crashed=True, frames=(*evidence.frames, *frames[:close_together]))
    return Piece(
        Role.RAISED, replace(evidence, fatal=False, threads=(thread,) if thread.frames else ()), chained=chained
    )
