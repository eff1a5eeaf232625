"""The text of an error, which may run over several lines and be wrapped in other errors."""

from __future__ import annotations

import re

from .log import Block

#: A path at the start of a message. It stops at the signs that end a line prefix.
PATH = r"(?<![^\s:|>])[^\s:|>]{1,500}"

_MESSAGE_LINES = 12
_TRACE_STARTS = re.compile(
    r"Stack trace(?: returned \d+ entries)?:|\[bt\] \(|Exception raised from |frame #0: |stack backtrace:"
    r"|note: run with `RUST_BACKTRACE|\*\*\* Check failure stack trace"
)
_OTHER_SPEAKER = re.compile(
    r"Traceback \(most|terminate called|Fatal Python error|Segmentation fault|Aborted|thread '"
    r"|\[\d\d:\d\d:\d\d\] |[IWEF]\d{4} |[=_-]{5}"
)
# dmlc puts the time and the place before a message, and again each time that it is thrown on.
_DMLC_STAMP = re.compile(r"\[\d\d:\d\d:\d\d\] (?=\S{1,300}:\d+: )")
FAILED_CHECK = re.compile(r"Check failed|CHECK failed|ASSERT FAILED|\[enforce fail at |Assertion .{1,500} failed")


def whole_message(first: str, block: Block) -> str:
    """`first` and the lines that go on from it.

    Nothing marks the end of a message, so later lines count only when its trace follows them, or when
    the first line plainly is not all.
    """
    lines: list[str] = []
    for line in block.following(_MESSAGE_LINES):
        if _TRACE_STARTS.match(line):
            break
        if _OTHER_SPEAKER.match(line):
            lines = lines[:1] * _is_unfinished(first)
            break
        lines.append(line)
    else:
        lines = lines[:1] * _is_unfinished(first)
    for _ in zip(lines, block.following(), strict=False):
        block.take()
    return "\n".join(filter(None, [first.strip(), *lines]))


def innermost(text: str) -> str:
    """A dmlc message as it was first thrown, without the time."""
    # What stands before any stamp, such as "Error in operator conv0: ", is worth keeping.
    start, *thrown = _DMLC_STAMP.split(text)
    return (start + "".join(thrown[-1:])).strip()


def _is_unfinished(line: str) -> bool:
    return not line.strip() or line.rstrip().endswith(":")
