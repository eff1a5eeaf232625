"""A report written by `--native-crash-json` or `explain --json`."""

from __future__ import annotations

import dataclasses
import re
import typing
from collections.abc import Iterable, Mapping
from types import UnionType

from ..model import Advice, Crash, Environment, Experiment, Frame, Thread
from ..report import document
from .decoding import BadInput

#: JSON is parsed whole.
LARGEST = 64 << 20

_RECORDS = Crash, Thread, Frame, Advice, Experiment, Environment
_HINTS = {record.__name__: typing.get_type_hints(record) for record in _RECORDS}
_HEX_FIELDS = ("fault_address", "offset")
_HEX = re.compile(r"(?:0x[0-9a-fA-F]{1,16})?")


def read_report(chunks: Iterable[str]) -> list[Crash]:
    parts, size = [], 0
    for chunk in chunks:
        parts.append(chunk)
        if (size := size + len(chunk)) > LARGEST:
            raise BadInput(f"a JSON report may have at most {LARGEST >> 20} MB")
    try:
        crashes = document.loads("".join(parts))
    except (ValueError, RecursionError) as error:
        raise BadInput(str(error)) from None
    for number, crash in enumerate(crashes, 1):
        if wrong := _wrong_field(crash):
            raise BadInput(f'crash {number} of the report has a malformed "{wrong}"')
    return crashes


def _wrong_field(record: typing.Any) -> str | None:
    for name, hint in _HINTS[type(record).__name__].items():
        value = getattr(record, name)
        if not _has_type(value, hint) or (name in _HEX_FIELDS and not _HEX.fullmatch(value or "")):
            return name
        for member in value if isinstance(value, tuple) else (value,):
            if dataclasses.is_dataclass(member) and (wrong := _wrong_field(member)):
                return f"{name}.{wrong}"
    return None


def _has_type(value: object, hint: typing.Any) -> bool:
    if isinstance(hint, UnionType):
        return any(_has_type(value, option) for option in hint.__args__)
    if typing.get_origin(hint) is tuple:
        return isinstance(value, tuple) and all(_has_type(member, hint.__args__[0]) for member in value)
    if typing.get_origin(hint) is Mapping:
        return isinstance(value, dict) and all(_has_type(member, hint.__args__[1]) for member in value.values())
    return isinstance(value, hint)
