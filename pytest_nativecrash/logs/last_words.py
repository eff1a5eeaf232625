"""The line before an abort, in the words of a library that no format knows."""

from __future__ import annotations

import itertools
import re

from ..evidence import Evidence
from .log import Block

_COMPLAINT = re.compile(
    r"(?i)\b(?:fatal|error|assert\w*|fail(?:ed|ure|s)?|abort\w*|panic\w*|cannot|can't|could ?n[o']t|unable|invalid"
    r"|unexpected|corrupt\w*|out of memory|unreachable|unsupported|not supported)\b|[a-z]error: "
)
# A class or a function says a sentence: "QThread: Destroyed while ...", "Tcl_AsyncDelete: async handler ...".
_SPEAKER = re.compile(r"(?=[\w.:]{1,60}?(?:[A-Z][a-z]|[_.:]\w|\(\)))[A-Za-z_][\w.:]{0,100}(?:\(\))?: (?:\S+ +){2}\S")
# Log levels, test results, commands, source code and measurements.
_ROUTINE = re.compile(
    r"(?i:\b(?:info|debug|notice|warn)\b|warning)|\b(?:PASSED|FAILED|SKIPPED)\b|\d (?:passed|failed)\b"
    r"|\.py(?:::|\s+[.sxF]*$)"
    r"|(?:^|\s)[IW](?:\d{4}| \S+:\d+\]) |^[+>#] |[$%] |^(?:raise|assert|File) |\d%|\d\.\d+$"
)
_ASSERTS = re.compile(r"(?i)\bassert(?:ion)?\b|check failed")
_LONGEST = 1000
_UNMARKED = "The message is the last line before the abort; nothing else marks it as the cause."


def last_words(block: Block) -> Evidence | None:
    line = next(filter(None, itertools.islice(block.preceding(), 3)), "")
    if len(line) > _LONGEST or _ROUTINE.search(line) or not (_COMPLAINT.search(line) or _SPEAKER.match(line)):
        return None
    return Evidence(kind="check-failed" if _ASSERTS.search(line) else None, message=line, notes=(_UNMARKED,))
