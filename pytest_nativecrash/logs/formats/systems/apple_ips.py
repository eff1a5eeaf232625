"""The JSON form of a macOS crash report: an `.ips` file, or the "Full Report" below the text form.

Trackers cut a long paste short, so each field is decoded by itself, and each list as far as it goes.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ....evidence import Evidence
from ....model import Frame
from ... import signals
from ...backtraces import Backtraces
from ...frames import native
from ...log import Block
from ...pieces import Piece, Role, opens
from .apple_reasons import with_reasons

_IS_JSON = re.compile(r'.*" ?: ?["\d\[{tfn-]|[\][{},\d\s]+$|".*",?$')
_NEXT_REPORT = re.compile(r'"(?:app_name|exception)" ?:')
_SIGNAL = re.compile(r'"signal" ?: ?"(SIG[A-Z]+)')
_ADDRESS = re.compile(r'"subtype" ?: ?"KERN_\w+ at 0x([0-9a-f]{1,16})')
_BETWEEN = re.compile(r"[\s,]*")
_DECODER = json.JSONDecoder()
_NO_IMAGES = "The crash report is cut short before its list of libraries, so the frames name none."
_DAMAGED = "The crash report's threads are cut short or damaged, and are left out."


def _gathered(first: str, block: Block) -> str:
    """A line longer than the limit arrives in parts, which are joined again here."""
    parts, end = [first], 1
    for line in block.following(3):
        if _NEXT_REPORT.search(line, 0, 20):
            break
        parts.append(line)
        if _IS_JSON.match(line):
            block.take()
            end = len(parts)
    return "".join(parts[:end])


def _value(text: str, position: int) -> tuple[Any, int]:
    """The value that starts there and its end, or None at the end of a list or of the paste."""
    try:
        return _DECODER.raw_decode(text, position)
    except (ValueError, RecursionError):
        return None, position


def _members(text: str, key: str) -> Iterator[Any]:
    if not (start := re.search(rf'"{key}" ?: ?\[', text)):
        return
    position = start.end()
    while gap := _BETWEEN.match(text, position):
        member, position = _value(text, gap.end())
        if member is None:
            return
        yield member


def _reasons(text: str) -> Iterator[str]:
    yield from map(str, _members(text, "reasons"))
    start = re.search(r'"asi" ?: ?(?=\{)', text)
    by_library, _ = _value(text, start.end()) if start else (None, 0)
    for lines in (by_library or {}).values():
        yield from map(str, lines)


def _frame(frame: dict[str, Any], libraries: dict[int, str]) -> Frame:
    library = libraries.get(frame.get("imageIndex", -1))
    place = f"{frame['sourceFile']}:{frame.get('sourceLine', 0)}" if "sourceFile" in frame else None
    return native(
        str(frame.get("symbol", "")),
        library=library,
        offset=abs(int(frame.get("imageOffset", 0))) if library else None,
        place=place,
        distance=0 if place else int(frame.get("symbolLocation", 0)),
    )


def _with_threads(evidence: Evidence, text: str) -> Evidence:
    images = enumerate(_members(text, "usedImages"))
    libraries = {at: str(name) for at, image in images if (name := image.get("path") or image.get("name"))}
    faulting = re.search(r'"faultingThread" ?: ?(\d{1,9})', text)
    threads = Backtraces(int(faulting[1]) if faulting else None)
    for number, thread in enumerate(_members(text, "threads")):
        threads.current = number
        name = thread.get("name") or thread.get("queue")
        threads.names[number] = str(name) if name else None
        if thread.get("triggered"):
            threads.crashed = number
        for at, frame in enumerate(thread.get("frames", ())):
            threads.add(_frame(frame, libraries), at)
    evidence = threads.onto(evidence)
    if not evidence.frames:
        return replace(evidence, notes=(*evidence.notes, _DAMAGED))
    return evidence if libraries else replace(evidence, notes=(*evidence.notes, _NO_IMAGES))


@opens("EXC", r'(?:"exception" ?: ?\{.{0,300}?)?"type" ?: ?"(EXC_\w+)".*')
def _report(match: re.Match[str], block: Block) -> Piece:
    text = _gathered(match[0], block)
    said, address = _SIGNAL.search(text, 0, 1000), _ADDRESS.search(text, 0, 1000)
    signal = signals.named(said[1]) if said else signals.BY_MACH_EXCEPTION.get(match[1])
    evidence = Evidence(signal=signal, fault_address=int(address[1], 16) if address else None, platform="macos")
    try:
        evidence = _with_threads(with_reasons(evidence, _reasons(text)), text)
    except (AttributeError, TypeError, ValueError, OverflowError):
        evidence = replace(evidence, notes=(_DAMAGED,))
    return Piece(Role.DUMP, evidence)


OPENERS = (_report,)
