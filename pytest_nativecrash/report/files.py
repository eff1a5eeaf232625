"""Writes and reads the JSON report."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from ..model import Crash
from .atomic import replace_text

VERSION = 1


class Report(NamedTuple):
    crashes: list[Crash]
    #: False if the report was saved while its run was going on.
    complete: bool


def dumps(crashes: Iterable[Crash], complete: bool = True) -> str:
    return document([json.dumps(crash.to_json()) for crash in crashes], complete)


def document(records: Iterable[str], complete: bool, running: Sequence[str] = ()) -> str:
    """Join records that are JSON already. One crash a line is readable in a diff, and faster than indenting."""
    head = json.dumps({"version": VERSION, "complete": complete, "running": running}).removesuffix("}")
    return head + ', "crashes": [' + ",".join("\n" + record for record in records) + "\n]}\n"


def loads(text: str) -> list[Crash]:
    return parse(text).crashes


def parse(text: str) -> Report:
    """Read a report, or raise ValueError with a reason of one line."""
    try:
        data = json.loads(text)
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"not valid JSON: {error}") from None
    if not isinstance(data, dict) or not isinstance(data.get("crashes"), list):
        raise ValueError('not a crash report: it has no list of "crashes"')
    if type(data.get("version")) is not int:
        raise ValueError(f'not a crash report: its "version" is {data.get("version")!r}, and no whole number')
    if data["version"] != VERSION:
        raise ValueError(
            f"the report has version {data['version']!r}, and this release reads version {VERSION}; "
            "upgrade pytest-nativecrash"
        )
    try:
        return Report([Crash.from_json(crash) for crash in data["crashes"]], data.get("complete") is not False)
    except (TypeError, AttributeError) as error:
        raise ValueError(f"a crash in the report is malformed: {error}") from None


def write(path: Path, crashes: Iterable[Crash], complete: bool = True) -> None:
    replace_text(str(path), dumps(crashes, complete))
