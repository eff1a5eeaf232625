"""Bytes to text, a piece at a time."""

from __future__ import annotations

import codecs
import gzip
import itertools
import json
import re
from collections.abc import Iterator
from io import BufferedIOBase
from typing import BinaryIO

_CHUNK = 1 << 16
_GZIP = b"\x1f\x8b"
_ARCHIVES = (b"PK\x03\x04", b"BZh91AY", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")
# A log that was emptied under its writer, or taken from a serial line, starts with NULs.
_PADDING = re.compile(rb"\A(?:\0+[^\0]|[^\0]?)\0+(?=[^\0]{4})")
# Logs hold bells, backspaces and escapes; the other control characters are rare in text.
_CONTROL = re.compile("[\x00-\x06\x0e-\x1a\x1c-\x1f]")


class BadInput(Exception):
    """The text is the reason, in one line."""


def decoded(stream: BinaryIO) -> tuple[str, Iterator[str]]:
    """The start of the text, and all of it in chunks."""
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
