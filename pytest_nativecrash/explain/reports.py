"""A report written by `--native-crash-json` or `explain --json`.

JUnit XML: this plugin's reports in failure bodies, and any other text as a log.
"""

from __future__ import annotations

import dataclasses
import re
import typing
from collections.abc import Iterable, Iterator, Mapping
from types import UnionType
from xml.parsers import expat

from ..model import Advice, Crash, Environment, Experiment, Frame, Thread
from ..report import files as document
from .logs import BadInput, read_log

#: JSON is parsed whole.
LARGEST = 64 << 20

_RECORDS = Crash, Thread, Frame, Advice, Experiment, Environment
_HINTS = {record.__name__: typing.get_type_hints(record) for record in _RECORDS}
_HEX_FIELDS = ("fault_address", "offset")
_HEX = re.compile(r"(?:0x[0-9a-fA-F]{1,16})?")

_BODIES = ("failure", "error", "rerunFailure", "rerunError", "flakyFailure", "flakyError")
_OUTPUTS = ("system-out", "system-err")
#: A longer text is read in parts of this size.
_PART = 8 << 20
_CHUNK = 1 << 16
#: Expat holds a tag whole, and scans it again from its start each time that it is given more.
LONGEST_TAG = 16 << 20
DEEPEST = 100
_FEED = 1 << 20
_SIGNATURE = re.compile(r"^Signature: ", re.MULTILINE)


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


def read_junit(chunks: Iterable[str]) -> Iterator[Crash]:
    reader = _Reader()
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
            yield from reader.found
            reader.found.clear()
        parser.Parse("", True)
    except expat.ExpatError as error:
        yield from reader.found
        raise BadInput(f"not valid XML: {error}") from None
    yield from reader.found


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
    def __init__(self) -> None:
        self.found: list[Crash] = []
        self._depth = 0
        self._nodeid: str | None = None
        self._message = ""
        self._parts: list[str] | None = None
        self._size = 0
        self._in_bodies: set[str] = set()
        self._has_own_report = False

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        if not self._depth and tag not in ("testsuites", "testsuite", "testcase"):
            raise BadInput(f"not JUnit XML: it starts with <{tag[:40]}>")
        self._depth += 1
        if self._depth > DEEPEST:
            raise BadInput(f"XML may be nested at most {DEEPEST} elements deep")
        if tag == "testcase":
            self._nodeid = _nodeid(attributes)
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
        elif tag in _BODIES + _OUTPUTS and self._parts is not None:
            self._read("".join(self._parts).strip() or self._message, is_body=tag in _BODIES)
            self._parts = None

    def _read(self, text: str, is_body: bool) -> None:
        # A test's output tells again what its failure has told.
        if self._has_own_report and not is_body:
            return
        for crash in read_log((text[at : at + _CHUNK] for at in range(0, len(text), _CHUNK)), self._nodeid):
            if is_body:
                self._in_bodies.add(crash.kind)
                self._has_own_report |= _SIGNATURE.search(text) is not None
            elif crash.kind in self._in_bodies:
                continue
            self.found.append(crash)


def _nodeid(attributes: dict[str, str]) -> str | None:
    """Undoes pytest's `tests/test_a.py::TestB::test_c` → `tests.test_a.TestB` and `test_c`."""
    name, parts = attributes.get("name", ""), attributes.get("classname", "").split(".")
    if parts == [""]:
        return name or None
    module = len(parts)
    while module > 1 and parts[module - 1][:1].isupper():
        module -= 1
    return "::".join(["/".join(parts[:module]) + ".py", *parts[module:], name])
