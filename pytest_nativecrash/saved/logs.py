"""A log, which may hold crashes as libraries print them or as this plugin reports them."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterable, Iterator

from ..analysis import analyse
from ..model import Crash
from ..traces import read_traces
from ..traces.limits import LINE_LENGTH
from .printed_report import OPENERS, Reported

# Where Docker's json-file driver, journalctl -o json and log collectors put the line.
_JSON_FIELDS = ("log", "MESSAGE", "message", "textPayload")


def read_log(chunks: Iterable[str], nodeid: str | None = None) -> Iterator[Crash]:
    for evidence in read_traces(itertools.chain.from_iterable(_batches(chunks)), OPENERS):
        yield evidence.crash(nodeid) if isinstance(evidence, Reported) else analyse(evidence, nodeid)


def _batches(chunks: Iterable[str]) -> Iterator[list[str]]:
    rest = ""
    for chunk in chunks:
        text = rest + chunk
        # A progress bar ends its lines with CR alone. The last CR may be half of a CRLF.
        held = "\r" if text.endswith("\r") else ""
        text = text.removesuffix(held).replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
        *lines, rest = text.split("\n")
        # The end of an endless line is kept, since that is where a crash would be printed.
        if len(rest) > 2 * LINE_LENGTH:
            lines.append(rest[:-LINE_LENGTH])
            rest = rest[-LINE_LENGTH:]
        rest += held
        yield list(map(_unwrapped, lines)) if '{"' in text else lines
    yield [_unwrapped(rest)]


def _unwrapped(line: str) -> str:
    if not line.startswith('{"'):
        return line
    try:
        entry = json.loads(line)
    except (ValueError, RecursionError):
        return line
    return next((entry[field] for field in _JSON_FIELDS if isinstance(entry.get(field), str)), line)
