"""Reads JSON reports and JUnit XML.

A JUnit file's own records are taken where it carries them. All other text of its testcases is read as a log.
"""

from __future__ import annotations

import contextlib
import dataclasses
import re
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import UnionType
from xml.parsers import expat

from ..model import Advice, Context, Crash, Environment, Experiment, Frame, Thread
from ..report import COMPLETE_PROPERTY, RECORD_PROPERTY
from ..report import files as document
from ..report.lines import printable
from ..report.packing import unpack
from .logs import BadInput, read_log

#: JSON is parsed whole.
LARGEST = 64 << 20

_RECORDS = Crash, Thread, Frame, Advice, Experiment, Environment, Context
_HINTS = {record.__name__: typing.get_type_hints(record) for record in _RECORDS}
_HEX_FIELDS = ("fault_address", "offset")
_HEX = re.compile(r"(?:0x[0-9a-fA-F]{1,16})?")

_BODIES = ("failure", "error", "rerunFailure", "rerunError", "flakyFailure", "flakyError", "skipped")
_OUTPUTS = ("system-out", "system-err")
#: A longer text is read in parts of this size.
_PART = 8 << 20
_CHUNK = 1 << 16
#: Expat holds a tag whole, and scans it again from its start each time that it is given more.
LONGEST_TAG = 16 << 20
DEEPEST = 100
_FEED = 1 << 20
_SIGNATURE = re.compile(r"^Signature: (.*)", re.MULTILINE)


def read_report(chunks: Iterable[str], on_unfinished: Callable[[], None]) -> list[Crash]:
    parts, size = [], 0
    for chunk in chunks:
        parts.append(chunk)
        if (size := size + len(chunk)) > LARGEST:
            raise BadInput(f"a JSON report may have at most {LARGEST >> 20} MB")
    try:
        crashes, complete = document.parse("".join(parts))
    except (ValueError, RecursionError) as error:
        raise BadInput(str(error)) from None
    for number, crash in enumerate(crashes, 1):
        if wrong := _wrong_field(crash):
            raise BadInput(f'crash {number} of the report has a malformed "{wrong}"')
    if not complete:
        on_unfinished()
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


def read_junit(chunks: Iterable[str], on_unfinished: Callable[[], None]) -> Iterator[Crash]:
    reader = _Reader(on_unfinished)
    # The text is decoded already, whatever its declaration says.
    parser = expat.ParserCreate("utf-8")
    parser.buffer_text = True
    parser.StartDoctypeDeclHandler = _refuse_doctype
    parser.StartElementHandler = reader.start
    parser.EndElementHandler = reader.end
    parser.CharacterDataHandler = reader.text
    if hasattr(parser, "SetReparseDeferralEnabled"):
        # Otherwise a newer Expat may lag behind for reasons of its own, and seem to be in a long tag.
        parser.SetReparseDeferralEnabled(False)
    fed = 0
    try:
        for data in _feeds(chunks):
            if not fed:
                data = data.lstrip()
            fed += len(data)
            parser.Parse(data)
            if fed - parser.CurrentByteIndex > LONGEST_TAG:
                raise BadInput(f"an XML tag or comment may have at most {LONGEST_TAG >> 20} MB, with its attributes")
            yield from reader.take_found()
        parser.Parse("", True)
    except expat.ExpatError as error:
        yield from reader.take_found()
        raise BadInput(f"not valid XML: {error}") from None
    yield from reader.take_found()


def _feeds(chunks: Iterable[str]) -> Iterator[bytes]:
    data = bytearray()
    for chunk in chunks:
        data += chunk.encode()
        if len(data) >= _FEED:
            yield bytes(data)
            data.clear()
    yield bytes(data)


def _refuse_doctype(*declaration: object) -> None:
    raise BadInput("XML with a DOCTYPE is refused, since its entities can expand without bound")


class _Reader:
    def __init__(self, on_unfinished: Callable[[], None]) -> None:
        self._on_unfinished = on_unfinished
        #: A record waits in its packed form, so that a small file cannot fill the memory before the caller stops it.
        self._found: list[Crash | str] = []
        #: The tests and signatures of the current suite's records, whose printed reports need no reading.
        self._recorded_tests: set[str] = set()
        self._recorded_signatures: set[str] = set()
        self._depth = 0
        self._nodeid: str | None = None
        self._message = ""
        self._parts: list[str] | None = None
        self._size = 0
        self._in_bodies: set[str] = set()
        self._has_own_report = False

    def take_found(self) -> Iterator[Crash]:
        found, self._found = self._found, []
        return (unpack(each) if isinstance(each, str) else each for each in found)

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        if not self._depth and tag not in ("testsuites", "testsuite", "testcase"):
            raise BadInput(f"not JUnit XML: it starts with <{tag[:40]}>")
        self._depth += 1
        if self._depth > DEEPEST:
            raise BadInput(f"XML may be nested at most {DEEPEST} elements deep")
        if tag == "testcase":
            self._nodeid = _nodeid(attributes)
        elif tag == "property" and attributes.get("name") == RECORD_PROPERTY:
            self._add_record(attributes.get("value", ""))
        elif tag == "property" and (attributes.get("name"), attributes.get("value")) == (COMPLETE_PROPERTY, "false"):
            self._on_unfinished()
        elif tag in _BODIES + _OUTPUTS:
            self._parts, self._size, self._message = [], 0, attributes.get("message", "")

    def text(self, data: str) -> None:
        if self._parts is not None:
            self._parts.append(data)
            self._size += len(data)
            if self._size > _PART:
                whole, _, rest = "".join(self._parts).rpartition("\n")
                self._read(whole or rest, is_body=False)
                self._parts, self._size = [rest] if whole else [], 0

    def end(self, tag: str) -> None:
        self._depth -= 1
        if tag == "testcase":
            self._nodeid, self._has_own_report, self._in_bodies = None, False, set()
        elif tag == "testsuite":
            self._recorded_tests, self._recorded_signatures = set(), set()
        elif tag in _BODIES + _OUTPUTS and self._parts is not None:
            text, self._parts = "".join(self._parts).strip() or self._message, None
            if tag != "skipped" or _SIGNATURE.search(text):  # The reason for a skip may well speak of a crash.
                self._read(text, is_body=tag in _BODIES)

    def _add_record(self, value: str) -> None:
        """Take a packed record. If it is damaged, the printed report in its testcase is read instead."""
        with contextlib.suppress(ValueError):
            crash = unpack(value)
            if not _wrong_field(crash):
                self._found.append(value)
                self._recorded_tests.add(_dotted(crash.nodeid or ""))
                self._recorded_signatures.add(printable(crash.signature))

    def _read(self, text: str, is_body: bool) -> None:
        printed = set(_SIGNATURE.findall(text))
        if printed <= self._recorded_signatures and (printed or _dotted(self._nodeid or "?") in self._recorded_tests):
            self._has_own_report = True
            return
        # A test's output tells again what its failure has told.
        if self._has_own_report and not is_body:
            return
        for crash in read_log((text[at : at + _CHUNK] for at in range(0, len(text), _CHUNK)), self._nodeid):
            if is_body:
                self._in_bodies.add(crash.kind)
                self._has_own_report |= _SIGNATURE.search(text) is not None
            elif crash.kind in self._in_bodies:
                continue
            if crash.signature not in printed & self._recorded_signatures:
                self._found.append(crash)


def _dotted(nodeid: str) -> str:
    """Reduce a node id to what JUnit's classname and name keep of it."""
    return re.sub(r"\.py(?=::|$)|::|/", ".", nodeid).replace("..", ".").rstrip(".")


def _nodeid(attributes: dict[str, str]) -> str | None:
    """Rebuild `tests/test_a.py::TestB::test_c` from the classname `tests.test_a.TestB` and the name `test_c`."""
    name, parts = attributes.get("name", ""), attributes.get("classname", "").split(".")
    if parts == [""]:
        return name or None
    module = len(parts)
    while module > 1 and parts[module - 1][:1].isupper():
        module -= 1
    return "::".join(["/".join(parts[:module]) + ".py", *parts[module:], name])
