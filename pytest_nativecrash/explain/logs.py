"""Decodes a file a piece at a time, and reads it as a log of libraries' traces and this plugin's printed reports."""

from __future__ import annotations

import codecs
import gzip
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from io import BufferedIOBase
from typing import BinaryIO

from ..analysis import analyse
from ..logs import read_traces
from ..logs.limits import LINE_LENGTH
from ..model import Crash
from .printed_report import OPENERS, Reported

_CHUNK = 1 << 16
_GZIP = b"\x1f\x8b"
_ARCHIVES = (b"PK\x03\x04", b"BZh91AY", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")
# A log that was emptied under its writer, or taken from a serial line, starts with NULs.
_PADDING = re.compile(rb"\A(?:\0+[^\0]|[^\0]?)\0+(?=[^\0]{4})")
# Logs hold bells, backspaces and escapes; the other control characters are rare in text.
_CONTROL = re.compile("[\x00-\x06\x0e-\x1a\x1c-\x1f]")

# Docker's json-file driver, journalctl -o json and log collectors put the line into one of these.
_JSON_FIELDS = ("log", "MESSAGE", "message", "textPayload")
_JSON_LINE = re.compile(r'^\{".*', re.MULTILINE)


class BadInput(Exception):
    """A file cannot be read. The exception's text gives the reason, in one line."""


def decoded(stream: BinaryIO) -> tuple[str, Iterator[str]]:
    """Return the start of the text, and all of it in chunks."""
    start = stream.read(_CHUNK)
    source: BinaryIO | BufferedIOBase = stream
    if start.startswith(_GZIP):
        source = gzip.GzipFile(fileobj=_Rewound(start, stream))
        start = source.read(_CHUNK)
    if start.startswith(_ARCHIVES):
        raise BadInput("an archive, and only gzip is read; unpack it first")
    start = _PADDING.sub(lambda padded: padded[0].strip(b"\0"), start)
    rest = iter(lambda: source.read(_CHUNK), b"")
    chunks = codecs.iterdecode(itertools.chain([start], rest), json.detect_encoding(start), "replace")
    head = next(chunks, "")
    if _is_binary(head):
        advice = "; for a core file, explain gdb's backtrace of it" if start.startswith(b"\x7fELF") else ""
        raise BadInput(f"a binary file, not a log or a report{advice}")
    return head, itertools.chain([head], chunks)


def _is_binary(text: str) -> bool:
    few = len(text) // 50
    return len(_CONTROL.findall(text)) > max(2, few) or len(text.encode("ascii", "ignore")) < few


class _Rewound:
    """Puts back what was read from a stream that may be a pipe."""

    def __init__(self, start: bytes, stream: BinaryIO) -> None:
        self._start, self._stream = start, stream

    def read(self, size: int) -> bytes:
        data, self._start = self._start[:size], self._start[size:]
        return data + self._stream.read(size - len(data))

    def seek(self, offset: int) -> int:
        raise OSError("cannot seek")


def read_log(chunks: Iterable[str], nodeid: str | None = None) -> Iterator[Crash]:
    for evidence in read_traces(_whole_lines(chunks), OPENERS, saved=True):
        yield evidence.crash(nodeid) if isinstance(evidence, Reported) else analyse(evidence, nodeid)


def _whole_lines(chunks: Iterable[str]) -> Iterator[str]:
    """Yield many lines at a time, which is much quicker than one by one."""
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
