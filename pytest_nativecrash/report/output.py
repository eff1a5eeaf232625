"""Takes out of a process's last output what the report has already said in a better way."""

from __future__ import annotations

import re

from ..model import Crash

# This is faulthandler's dump, with its lines of frames. A Python traceback has a comma before "in".
_DUMP = re.compile(
    r"^(?:(?:Fatal Python error: (?:Segmentation fault|Aborted|Bus error|Illegal instruction|Floating.point exception)"
    r"|Timeout \([\d:.]+\)!)\n+)?"
    r"(?:<Cannot show all threads .*>\n)?"
    r"(?:(?:Current thread|Thread|Stack)\b.{0,200}\(most recent call first\):\n"
    r"(?:  (?:File \".*\", line \S+ in .*|Binary file .*|Garbage-collecting|<.*>|\.\.\.)(?:\n|\Z))*\n*)+"
    r"(?:Extension modules: .*\n?)?",
    re.MULTILINE,
)
# A sanitizer's report that ended the process reaches to the end, with a map of the shadow memory and its legend.
_SANITIZER = re.compile(
    r"^(?:\w+Sanitizer:DEADLYSIGNAL\n)?(?:=+\n)?(?:==\d+== ?)?(?:ERROR|FATAL): \w+Sanitizer", re.MULTILINE
)
_SHORTEST_ENDING = 12
_STREAM = re.compile(r"\[[a-z ]+\]$")


def without_traces(stream: str, crash: Crash) -> str:
    """Remove the printed traces whose stacks the record holds."""
    if crash.kind == "sanitizer" and crash.frames and (report := _SANITIZER.search(stream)):
        stream = stream[: report.start()]
    has_python = any(frame.language == "python" for thread in crash.threads for frame in thread.frames)
    return _DUMP.sub("", stream) if has_python else stream


def without_message(output: str, message: str | None) -> list[str]:
    """Return the lines of `Crash.output` without the message, and without the title of a stream that is then empty."""
    said = {line.strip() for line in (message or "").splitlines()} - {""}
    lines = [line for line in output.split("\n") if not _says(line.strip(), said)] if output else []
    following = [*lines[1:], "[end]"]
    return [
        line
        for line, after in zip(lines, following, strict=False)
        if not (_STREAM.match(line) and _STREAM.match(after))
    ]


def only_unflushed(output: str | None) -> str | None:
    """Return the part of `Crash.output` that never reached the process's own streams. It stands last."""
    start = re.search(r"^\[unflushed std(?:out|err)\]$", output or "", re.MULTILINE)
    return start.string[start.start() :] if start else None


def _says(line: str, said: set[str]) -> bool:
    # A message has lost what stood before it on its line, such as the program's name or `what():`.
    return line in said or any(line.endswith(text) and len(text) >= _SHORTEST_ENDING for text in said)
