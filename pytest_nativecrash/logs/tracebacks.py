"""The Python frames that stand before an exception, as Python, pytest and IPython print them."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace

from ..evidence import Evidence
from ..model import Frame
from .frames import with_python
from .pieces import Piece, Role

#: A dotted name with its colon. It starts a word, so that no line is scanned twice.
EXCEPTION = r"(?<![\w.])(?P<type>[\w.]{0,200}(?:Error|Exception)): ?(?P<text>.*)"

_FRAMES = (
    re.compile(r'File "(?P<file>[^"]{1,1000})", line (?P<line>\d{1,9}),? in (?P<function>\S+)$'),
    re.compile(r"(?P<file>\S{1,1000}\.py):(?P<line>\d{1,9}):(?: in (?P<function>\S+))?$"),
    re.compile(r"File (?P<file>\S{1,1000}):(?P<line>\d{1,9}), in (?P<function>[\w.<>]+)"),
)
_START = re.compile(r"Traceback \(most recent call last\)|^_{3,} \S.{0,500} _{3,}$")
_CHAINED = re.compile(r"During handling of the above exception|The above exception was the direct cause")
_NOT_SOURCE = re.compile(r"[~^ ]*$|\[Previous line|\.\.\.<\d")


def raised(evidence: Evidence, before: Iterable[str]) -> Piece:
    """Adds the Python traceback in `before`, which runs backwards, to a native error."""
    frames, chained = traceback_before(before)
    return Piece(Role.RAISED, with_python(replace(evidence, fatal=False), frames), chained=chained)


def python_frame(line: str) -> Frame | None:
    for pattern in _FRAMES:
        if match := pattern.match(line):
            return Frame("python", match["function"], match["file"], int(match["line"]))
    return None


def traceback_before(lines: Iterable[str]) -> tuple[list[Frame], bool]:
    """The frames, innermost first, and whether the exception was raised while handling another.

    `lines` runs backwards from the exception. Without a heading, frames count only while they are close
    together, since they could be those of some earlier error.
    """
    frames: list[Frame] = []
    close_together, below, passed = None, "", 0
    remaining = iter(lines)
    for line in remaining:
        if _START.search(line):
            chained = any(_CHAINED.search(text) for _, text in zip(range(3), remaining, strict=False))
            listing = line.startswith("_")
            return frames if listing else frames[:close_together], chained
        if frame := python_frame(line):
            source = below if frame.function and line.startswith('File "') else ""
            frames.append(Frame("python", frame.function, frame.file, frame.line, source=source or None))
            below, passed = "", 0
            continue
        passed += 1
        if passed > 12 and close_together is None:
            close_together = len(frames)
        if not _NOT_SOURCE.match(line):
            below = line
    return frames[:close_together], False
