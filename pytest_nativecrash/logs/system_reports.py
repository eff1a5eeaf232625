"""The crash reports that are not laid out as a trace: the JSON of macOS, and the event log of Windows."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ..evidence import Evidence
from ..model import Frame, Thread
from . import signals
from .frames import native
from .log import Block
from .messages import kind_in_words
from .pieces import Piece, Role, opens
from .stacks import Start
from .traces import Holds, Layout, Trace

_IS_JSON = re.compile(r'.*" ?: ?["\d\[{tfn-]|[\][{},\d\s]+$|".*",?$')
_NEXT_REPORT = re.compile(r'"(?:app_name|exception)" ?:')
_SIGNAL = re.compile(r'"signal" ?: ?"(SIG[A-Z]+)')
_ADDRESS = re.compile(r'"subtype" ?: ?"KERN_\w+ at 0x([0-9a-f]{1,16})')
_BETWEEN = re.compile(r"[\s,]*")
_DECODER = json.JSONDecoder()
_NO_IMAGES = "The crash report is cut short before its list of libraries, so the frames name none."
_DAMAGED = "The crash report's threads are cut short or damaged, and are left out."
_SAYS_NOTHING = re.compile(r"abort\(\) called|dyld\d? ?(?:mode|config|: in dlopen|: launch)|\(terminated at launch")
_MOST_REASONS = 6

# Windows translates the labels of an entry.
_CODE_LABELS = (
    "Exception [Cc]ode", "Ausnahmecode", "Code d[’']exception", "Code de l[’']exception", "Código de excepción",
    "Código de exceção", "Codice eccezione", "Код исключения", "异常代码", "例外コード", "예외 코드",
)  # fmt: skip
_CODE_CUES = "Exception Ausnahmecode Code excepción exceção eccezione исключения 异常代码 例外コード 코드"
_OFFSET = re.compile(
    r"(?i:offset|Décalage|Desplazamiento|Deslocamento|Смещение|偏移|オフセット|오프셋)[^:：]{0,40}[:：]\s*(?:0x)?([0-9a-f]{8,16})\b"
)
_MODULE = re.compile(r"(?i)[:：]\s*([^:：,，、\n]{1,200}?\.(?:dll|pyd|exe)|unknown|StackHash)(?![\w.])")
_NO_MODULE = re.compile(r"unknown|StackHash")
_FIELD = re.compile(r"(?:P(\d{1,2}): *|Sig\[(\d)\]\.Value=)(.*)")
_HEX = re.compile(r"[0-9a-fA-F]{8,16}$")


def _gathered(first: str, block: Block) -> str:
    """Join the lines of the report. One that is longer than the limit arrives in parts."""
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
    """Return the value that starts there and its end. The value is None at the end of a list or of the paste."""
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
        distance=int(frame.get("symbolLocation", 0)),
    )


def _with_threads(evidence: Evidence, text: str) -> Evidence:
    images = enumerate(_members(text, "usedImages"))
    libraries = {at: str(name) for at, image in images if (name := image.get("path") or image.get("name"))}
    faulting = re.search(r'"faultingThread" ?: ?(\d{1,9})', text)
    trace = Trace(Layout(Start.FAULT, Holds.THREADS), {"thread": faulting[1]} if faulting else {})
    for number, thread in enumerate(_members(text, "threads")):
        name = thread.get("name") or thread.get("queue")
        frames = [_frame(frame, libraries) for frame in thread.get("frames", ())]
        trace.add_thread(number, str(name) if name else None, frames, bool(thread.get("triggered")))
    evidence = trace.onto(evidence)
    if not evidence.frames:
        return replace(evidence, notes=(*evidence.notes, _DAMAGED))
    return evidence if libraries else replace(evidence, notes=(*evidence.notes, _NO_IMAGES))


@opens("EXC", r'(?:"exception" ?: ?\{.{0,300}?)?"type" ?: ?"(EXC_\w+)".*')
def _ips_report(match: re.Match[str], block: Block) -> Piece:
    """Read an `.ips` file, or the "Full Report" below the text form.

    Trackers cut a long paste short, so each field is decoded by itself, and each list as far as it goes.
    """
    text = _gathered(match[0], block)
    said, address = _SIGNAL.search(text, 0, 1000), _ADDRESS.search(text, 0, 1000)
    signal = signals.named(said[1] if said else match[1])
    evidence = Evidence(signal=signal, fault_address=int(address[1], 16) if address else None, platform="macos")
    try:
        reasons = [reason for reason in _reasons(text) if not _SAYS_NOTHING.match(reason)]
        message = "\n".join(reasons[:_MOST_REASONS]) or None
        evidence = _with_threads(replace(evidence, message=message, kind=kind_in_words(message, None)), text)
    except (AttributeError, TypeError, ValueError, OverflowError):
        evidence = replace(evidence, notes=(_DAMAGED,))
    return Piece(Role.DUMP, evidence)


def _windows_fault(code: str, module: str | None, offset: str | None) -> Evidence | None:
    evidence = signals.windows_death(int(code, 16))
    if not evidence or not module or _NO_MODULE.match(module):
        return evidence
    fault = native(library=module, offset=int(offset, 16) if offset else None)
    return replace(evidence, threads=(Thread(crashed=True, frames=(fault,)),))


@opens(_CODE_CUES, rf"(?:{'|'.join(_CODE_LABELS)}) ?[:：]\s*(?:0x)?([0-9a-fA-F]{{8}})\b(.*)")
def _windows_event(match: re.Match[str], block: Block) -> Piece | None:
    """Read the event 1000. Its fields are found by their order, which is the same in each language."""
    before = "\n".join([*reversed(list(itertools.islice(block.preceding(), 4))), block.margin[-600:]])
    after = "\n".join([match[2], *itertools.islice(block.following(6), 6)])
    module = next(reversed(_MODULE.findall(before)), None)
    if module and (path := re.search(rf"[A-Za-z]:\\[^:\n]{{0,500}}?(?<=\\){re.escape(module)}", after)):
        module = path[0]
    offset = _OFFSET.search(after) or _OFFSET.search(before)
    evidence = _windows_fault(match[1], module, offset[1] if offset else None)
    return Piece(Role.DUMP, evidence) if evidence else None


@opens("APPCRASH BEX", r"(?:Event Name: *|EventType=)(APPCRASH|BEX(?:64)?)$")
def _windows_error_report(match: re.Match[str], block: Block) -> Piece | None:
    """Read the event 1001 that follows a crash, and the file `Report.wer`."""
    fields: dict[int, str] = {}
    for line in block.following(50):
        if field := _FIELD.match(line):
            fields.setdefault(int(field[1]) if field[1] else int(field[2]) + 1, field[3])
    code, offset = (fields.get(number, "") for number in ((7, 8) if match[1] == "APPCRASH" else (8, 7)))
    evidence = _windows_fault(code, fields.get(4), offset if _HEX.match(offset) else None) if _HEX.match(code) else None
    return Piece(Role.DUMP, evidence) if evidence else None


OPENERS = (_ips_report, _windows_event, _windows_error_report)
