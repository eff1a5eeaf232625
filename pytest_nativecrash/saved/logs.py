"""A log, which may hold crashes as libraries print them or as this plugin reports them."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator

from ..analysis import analyse
from ..model import Crash
from ..traces import read_traces
from ..traces.limits import LINE_LENGTH
from .printed_report import OPENERS, Reported

# Where Docker's json-file driver, journalctl -o json and log collectors put the line.
_JSON_FIELDS = ("log", "MESSAGE", "message", "textPayload")
_JSON_LINE = re.compile(r'^\{".*', re.MULTILINE)


def read_log(chunks: Iterable[str], nodeid: str | None = None) -> Iterator[Crash]:
    for evidence in read_traces(_whole_lines(chunks), OPENERS, saved=True):
        yield evidence.crash(nodeid) if isinstance(evidence, Reported) else analyse(evidence, nodeid)


def _whole_lines(chunks: Iterable[str]) -> Iterator[str]:
    """Many lines at a time, which is much quicker than one by one."""
    rest = ""
    for chunk in chunks:
        text = rest + chunk
        # The last CR may be half of a CRLF.
        end = text.rfind("\n") + 1 or text.rfind("\r", 0, -2) + 1 or max(len(text) - LINE_LENGTH, 0)
        lines, rest = text[:end], text[end:]
        if lines:
            yield _JSON_LINE.sub(_unwrapped, lines) if '{"' in lines else lines
    yield _JSON_LINE.sub(_unwrapped, rest)


def _unwrapped(line: re.Match[str]) -> str:
    try:
        entry = json.loads(line[0])
    except (ValueError, RecursionError):
        return line[0]
    texts = (text for field in _JSON_FIELDS if isinstance(text := entry.get(field), str))
    return next(texts, line[0]).removesuffix("\n")
