"""The list of known crashes: reads its TOML, matches crashes against it, and writes new entries."""

from __future__ import annotations

import difflib
import json
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from ..model import Crash, Frame
from .frames import base_name, frame_label
from .masking import MASK

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib  # pytest brings this.

_CRITERIA = ("signature", "culprit", "message")
_KEYS = (*_CRITERIA, "tests", "reason")
#: The node id under which a crash at shutdown is reported, and by which an entry names it.
SHUTDOWN = "pytest-nativecrash::shutdown"
#: When more cases of one function have crashed, a new entry names them all with `[*]`.
_CASES_NAMED = 10
_SURROGATE = re.compile("[\ud800-\udfff]")
_CONTROL = re.compile("[\x00-\x1f]")


@dataclass(frozen=True)
class Entry:
    #: Its place in the list, from 1.
    number: int
    signature: str | None = None
    culprit: str | None = None
    message: str | None = None
    #: Patterns for node ids. With none, the entry holds for every test.
    tests: tuple[str, ...] = ()
    reason: str | None = None

    def __str__(self) -> str:
        criteria = [f"{key} {value!r}" for key in _CRITERIA if (value := getattr(self, key))]
        return f"entry {self.number}, {', '.join(criteria)}" + (f" ({self.reason})" if self.reason else "")

    def matches(self, crash: Crash) -> bool:
        return can_be_known(crash) and self.describes(crash) and self.is_for(listed_id(crash))

    def describes(self, crash: Crash) -> bool:
        """Tell whether the crash fits, whatever its test."""
        if self.signature and not _is_same_signature(_plain(self.signature), _plain(crash.signature)):
            return False
        if self.message and _plain(self.message) not in _plain(crash.message or ""):
            return False
        return not self.culprit or (crash.culprit is not None and _is_part_of(self.culprit, crash.culprit))

    def is_for(self, nodeid: str) -> bool:
        return not self.tests or any(fits(pattern, nodeid) for pattern in self.tests)


def can_be_known(crash: Crash) -> bool:
    """Refuse a crash that keeps all tests from running, since a run that has tested nothing must not be green."""
    is_from_log = crash.phase is None and crash.process is None
    return bool(crash.nodeid) or crash.phase == "exit" or is_from_log


def listed_id(crash: Crash) -> str:
    return SHUTDOWN if crash.phase == "exit" else crash.nodeid or ""


def fits(pattern: str, nodeid: str) -> bool:
    """Match a node id. Its file may have been typed as a Windows path, or with `./` before it."""
    file, separator, rest = pattern.partition("::")
    as_pytest_writes_it = file.replace("\\", "/").removeprefix("./") + separator + rest
    return any(_holds_in_order(each.split("*"), nodeid) for each in {pattern, as_pytest_writes_it})


def _holds_in_order(parts: Sequence[str], text: str) -> bool:
    """Tell whether the text is those parts with anything between them. Unlike a regex, this never backtracks."""
    if len(parts) == 1:
        return text == parts[0]
    position = len(parts[0])
    for part in parts[1:-1]:
        if (position := text.find(part, position)) < 0:
            return False
        position += len(part)
    return text.startswith(parts[0]) and text[position:].endswith(parts[-1])


def _is_part_of(part: str, culprit: Frame) -> bool:
    part, library = part.replace("\\", "/"), (culprit.library or "").replace("\\", "/")
    # Folders count only if the entry names one, or a project's name would match all that is installed under it.
    library = library if "/" in part else base_name(library)
    return any(part in name for name in (culprit.function or "", frame_label(culprit), library))


def _is_same_signature(one: str, other: str) -> bool:
    """Let a mask stand for any text, since one machine may know a secret that another does not."""
    for masked, full in ((one, other), (other, one)):
        says_more_than_kind = re.search(r"\w", masked.partition("|")[2])
        if MASK in masked and says_more_than_kind and _holds_in_order(masked.split(MASK), full):
            return True
    return one == other


def _plain(text: str) -> str:
    """Even out white space, which people retype and editors convert, and what TOML cannot hold."""
    return " ".join(_SURROGATE.sub("\ufffd", text).split())


def marked(crash: Crash, entries: Sequence[Entry], list_name: str) -> Crash:
    """Return the crash with `known` set, or with a note if an entry has it for other tests only."""
    if entry := next((entry for entry in entries if entry.matches(crash)), None):
        return replace(crash, known=entry.reason or f"entry {entry.number} of {list_name}")
    if entry := next((entry for entry in entries if entry.describes(crash)), None):
        why = f"its `tests` do not match {listed_id(crash)}" if can_be_known(crash) else "no test could run"
        return replace(crash, notes=(*crash.notes, f"Entry {entry.number} of {list_name} has this crash, but {why}."))
    return crash


def parse_list(data: bytes) -> list[Entry]:
    """Read the list, or raise ValueError with the line or the key that is wrong."""
    try:
        # Windows editors put a byte order mark first, and PowerShell's `>` writes UTF-16.
        document = tomllib.loads(data.decode(json.detect_encoding(data)))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not UTF-8; save the file in that encoding") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        is_escape = re.search("(?i)unescaped|hex value|Unicode scalar", str(error))
        hint = "; put a text with backslashes in single quotes" if is_escape else ""
        raise ValueError(f"not valid TOML: {error}{hint}") from None
    tables = document.pop("crash", [])
    if document:
        raise ValueError(f"unknown key {next(iter(document))!r}; each entry starts with the line [[crash]]")
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise ValueError("each entry starts with the line [[crash]], in double brackets")
    entries = []
    for number, table in enumerate(tables, 1):
        try:
            entries.append(_entry(number, table))
        except ValueError as error:
            raise ValueError(f"entry {number}: {error}") from None
    return entries


def _entry(number: int, table: dict[str, object]) -> Entry:
    for key in table:
        if key not in _KEYS:
            guess = "".join(f"; did you mean {near!r}?" for near in difflib.get_close_matches(key.lower(), _KEYS, 1))
            raise ValueError(f"unknown key {key!r}" + (guess or f"; the keys are {', '.join(_KEYS)}"))
    if not table.keys() & _CRITERIA:
        raise ValueError("it would match every crash; give it a signature, a culprit or a message")
    criteria = {key: _criterion(key, table[key]) for key in _CRITERIA if key in table}
    tests: tuple[str, ...] = ()
    if "tests" in table:
        listed = table["tests"] if isinstance(table["tests"], list) else [table["tests"]]
        tests = tuple(_criterion("tests", pattern) for pattern in listed)
        if not tests:
            raise ValueError("'tests' is empty; leave it out to cover every test")
        if any(map(_CONTROL.search, (pattern.partition("::")[0] for pattern in tests))):
            raise ValueError("a backslash in 'tests' has made a control character; write the path with / instead")
    reason = _plain(_text("reason", table.get("reason", "")))
    return Entry(number, tests=tests, reason=reason or None, **criteria)


def _text(key: str, value: object) -> str:
    if not isinstance(value, str):
        raise ValueError(f"{key!r} must be a text in quotes, not {value!r}")
    return value.strip()


def _criterion(key: str, value: object) -> str:
    if text := _text(key, value):
        return text
    raise ValueError(f"{key!r} is empty; fill it in or leave it out")


def new_entry(crashes: Sequence[Crash]) -> str:
    """Write the entry for the crashes of one signature. Its blank first line ends a last line that was left open."""
    lines = ["", "[[crash]]", f"signature = {_quoted(_plain(crashes[0].signature))}"]
    nodeids = dict.fromkeys(map(listed_id, crashes))
    # A log may name no test, or only a test's function.
    if all(re.search(r"::|\.\w+$", nodeid.partition("[")[0]) or crashes[0].phase == "collect" for nodeid in nodeids):
        lines += ["tests = [", *(f"    {_quoted(pattern)}," for pattern in _patterns(nodeids)), "]"]
    return "\n".join([*lines, 'reason = ""', ""])


def _patterns(nodeids: Iterable[str]) -> list[str]:
    by_function: dict[str, list[str]] = {}
    for nodeid in (_SURROGATE.sub("*", nodeid) for nodeid in nodeids):
        file, separator, rest = nodeid.partition("::")
        by_function.setdefault(file + separator + rest.partition("[")[0], []).append(nodeid)
    groups = ([f"{function}[*]"] if len(ids) > _CASES_NAMED else ids for function, ids in by_function.items())
    return sorted(pattern for group in groups for pattern in group)


def _quoted(text: str) -> str:
    """Write a TOML string in ASCII, which any console's encoding keeps, and without the `##[` that CI runners obey."""

    def escape(match: re.Match[str]) -> str:
        code = ord(match[0])
        return "\\" + match[0] if match[0] in '"\\' else f"\\u{code:04X}" if code <= 0xFFFF else f"\\U{code:08X}"

    return '"' + re.sub(r'["\\]|[^ -~]|#(?=#)', escape, text) + '"'
