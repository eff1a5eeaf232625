"""The JSON report.

Adds an error to a JUnit XML file that pytest has written already.
"""

from __future__ import annotations

import json
import os
import xml.etree.ElementTree as ET
from collections.abc import Iterable
from pathlib import Path

from ..model import Crash

VERSION = 1


def dumps(crashes: Iterable[Crash]) -> str:
    # One crash a line: readable in a diff, and much faster than an indented dump.
    lines = ",".join("\n" + json.dumps(crash.to_json()) for crash in crashes)
    return f'{{"version": {VERSION}, "crashes": [{lines}\n]}}\n'


def loads(text: str) -> list[Crash]:
    """Raises ValueError, with a reason of one line, for anything but a report that this release reads."""
    try:
        document = json.loads(text)
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"not valid JSON: {error}") from None
    if not isinstance(document, dict) or not isinstance(document.get("crashes"), list):
        raise ValueError('not a crash report: it has no list of "crashes"')
    if type(document.get("version")) is not int:
        raise ValueError(f'not a crash report: its "version" is {document.get("version")!r}, and no whole number')
    if document["version"] != VERSION:
        raise ValueError(
            f"the report has version {document.get('version')!r}, and this release reads version {VERSION}; "
            "upgrade pytest-nativecrash"
        )
    try:
        return [Crash.from_json(crash) for crash in document["crashes"]]
    except (TypeError, AttributeError) as error:
        raise ValueError(f"a crash in the report is malformed: {error}") from None


def write(path: Path, crashes: Iterable[Crash]) -> None:
    os.makedirs(path.parent, exist_ok=True)
    path.write_text(dumps(crashes), encoding="utf-8")


def add_error(path: str, classname: str, name: str, message: str, body: str) -> None:
    tree = ET.parse(path)
    suite = next(tree.iter("testsuite"))
    case = ET.SubElement(suite, "testcase", classname=classname, name=name, time="0.000")
    ET.SubElement(case, "error", message=message).text = body
    for count in ("tests", "errors"):
        suite.set(count, str(int(suite.get(count, "0")) + 1))
    tree.write(path, encoding="utf-8", xml_declaration=True)
