"""Packs records into properties of a JUnit test suite, from which `explain` gets them back whole.

The schema allows properties only on the suite. Each value is a record's JSON, compressed with zlib, in Base64.
"""

from __future__ import annotations

import base64
import json
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace

from ..model import Crash
from . import RECORD_PROPERTY
from .lines import clip
from .summary import stack_key

LONGEST_VALUE = 24_000
#: Once a file's values add up to this, a crash whose stack an earlier record has is packed without it.
ROOM_FOR_REPEATS = 1 << 20
_LARGEST_UNPACKED = 4 << 20
_FRAMES_KEPT = 100
_LONGEST_MESSAGE = 2000
_SHORTENED = "This record was shortened to fit into the JUnit XML; the JSON report has all of it."


class Packer:
    """Packs the records of one file."""

    def __init__(self) -> None:
        self._size = 0
        self._stacks: set[object] = set()

    def properties(self, crashes: Iterable[Crash]) -> list[tuple[str, str]]:
        return [(RECORD_PROPERTY, self._pack(crash)) for crash in crashes]

    def _pack(self, crash: Crash) -> str:
        is_left_out = self._size > ROOM_FOR_REPEATS and stack_key(crash) in self._stacks
        self._stacks.add(stack_key(crash))
        for version in _ever_shorter(replace(crash, context=None)):  # That may name thousands of tests.
            if is_left_out and version.threads:
                continue
            data = json.dumps(version.to_json(), separators=(",", ":")).encode()
            value = base64.b64encode(zlib.compress(data)).decode()
            if len(value) <= LONGEST_VALUE and len(data) <= _LARGEST_UNPACKED:
                break
        self._size += len(value)
        return value


def _ever_shorter(crash: Crash) -> Iterator[Crash]:
    yield crash
    crash = replace(crash, notes=(*crash.notes, _SHORTENED))
    crashed = (thread for thread in crash.threads if thread.crashed)
    yield replace(crash, threads=tuple(replace(thread, frames=thread.frames[:_FRAMES_KEPT]) for thread in crashed))
    yield replace(crash, threads=())
    message = crash.message and clip(crash.message, _LONGEST_MESSAGE)
    yield replace(
        crash, threads=(), message=message, output=None, command=None, advice=(), experiments=(), notes=(_SHORTENED,)
    )


def unpack(value: str) -> Crash:
    """Return the record in a property's value, or raise ValueError."""
    try:
        data = zlib.decompressobj().decompress(base64.b64decode(value), _LARGEST_UNPACKED)
        return Crash.from_json(json.loads(data))
    except (zlib.error, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(str(error)) from None
