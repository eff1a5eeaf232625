"""Packs reports, warnings and exceptions into plain data, from which another process rebuilds them."""

from __future__ import annotations

import functools
import sys
import warnings
from traceback import walk_tb
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import pytest

from ..process.debug_log import ignoring
from ..process.stdlib import pickle

_SCALARS = (str, int, float, bool, bytes, type(None))
_ERRORS = pytest.StashKey[WeakKeyDictionary[pytest.TestReport, Any]]()
_FRAMES_OF_AN_ERROR = 20
_PLAIN_ATTRIBUTES = len(vars(pytest.TestReport("", ("", 0, ""), {}, "passed", None, "call")))


class _Foreign(NamedTuple):
    """An object of the user's. It may not load in another process; its text always does."""

    pickled: bytes | None
    text: str


def pack_report(config: pytest.Config, report: pytest.TestReport | pytest.CollectReport) -> Any:
    if (
        type(report) is pytest.TestReport
        and report.outcome == "passed"
        and type(report.location) is tuple
        and len(vars(report)) == _PLAIN_ATTRIBUTES
        and not (report.sections or report.user_properties or report.longrepr)
    ):
        # Nearly all reports are like this, and their cost is most of the guard's.
        keywords = "\0".join(report.keywords)
        return (
            report.nodeid,
            report.location,
            keywords,
            report.when,
            report.duration,
            report.start,
            report.stop,
        )
    data = dict(config.hook.pytest_report_to_serializable(config=config, report=report))
    data.pop("node", None)  # This is xdist's live connection to a worker.
    return pack_value(data)


def unpack_report(config: pytest.Config, packed: Any, loads_objects: bool = True) -> Any:
    """Rebuild a report. Without `loads_objects` the user's objects stay text, and no code of the user's runs."""
    if type(packed) is tuple:
        nodeid, location, keywords = _shared_fields(*packed[:3])
        when, duration, start, stop = packed[3:]
        return pytest.TestReport(nodeid, location, keywords.copy(), "passed", None, when, (), duration, start, stop)
    data = unpack_value(packed, loads_objects)
    report = config.hook.pytest_report_from_serializable(config=config, data=data)
    if "_subtest.context" in data:  # pytest has taken the `repr` of each argument a second time.
        object.__setattr__(report.context, "kwargs", data["_subtest.context"]["kwargs"])
    return report


@functools.lru_cache(maxsize=8)
def _shared_fields(nodeid: str, location: Any, keywords: str) -> tuple[str, Any, dict[str, Any]]:
    """Give a test's three reports the same strings, as pytest does. It keeps all reports until the run ends."""
    return nodeid, location, dict.fromkeys(map(sys.intern, keywords.split("\0")), 1)


def is_subtest(report: object) -> bool:
    return type(report) is not pytest.TestReport and type(report).__name__.lower() == "subtestreport"


def nodeid_of(packed: Any) -> str:
    return str(packed[0] if type(packed) is tuple else packed["nodeid"])


def outcome_of(packed: Any) -> str:
    return "passed" if type(packed) is tuple else str(packed["outcome"])


def duration_of(packed: Any) -> float:
    return float(packed[4] if type(packed) is tuple else packed["duration"])


def has_passed(packed: Any) -> bool:
    return outcome_of(packed) == "passed"


def phase_of(packed: Any) -> str | None:
    """Give the phase of a packed report, or None for a subtest's."""
    if type(packed) is tuple:
        return str(packed[3])
    return None if "_subtest.context" in packed else str(packed["when"])


def field_of(packed: Any, name: str) -> Any:
    """Read a list such as `sections` from a packed report, without rebuilding it."""
    return [] if type(packed) is tuple else packed.get(name, [])


def pack_error(error: BaseException) -> Any:
    """Describe an exception without pickling it: its values may be large, or crash the process that loads them."""
    kinds = tuple((kind.__module__, kind.__qualname__) for kind in type(error).__mro__)
    text = ""
    with ignoring(Exception):
        text = str(error)
    arguments = error.args if all(map(_is_plain, error.args)) else (text,)
    attributes = {name: value for name, value in vars(error).items() if _is_plain(value)}
    stack = [(frame.f_code.co_name, frame.f_code.co_filename, line) for frame, line in walk_tb(error.__traceback__)]
    return kinds, text, arguments, attributes, stack[-_FRAMES_OF_AN_ERROR:]


def errors_of(config: pytest.Config) -> WeakKeyDictionary[pytest.TestReport, Any]:
    """Give the packed exception behind each report. On the report itself it would reach other plugins' files."""
    return config.stash.setdefault(_ERRORS, WeakKeyDictionary())


def plain_marks(item: pytest.Item) -> list[tuple[str, Any, Any]]:
    """List the name and the plain arguments of each mark. The others could be loaded only by importing their file."""
    return [
        (mark.name, [*filter(_is_plain, mark.args)], {k: v for k, v in mark.kwargs.items() if _is_plain(v)})
        for mark in item.iter_markers()
        if mark.name != "parametrize"
    ]


def _is_plain(value: Any) -> bool:
    members = value if type(value) in (list, tuple) else [value]
    return all(type(member) in _SCALARS for member in members)


def pack_warning(warning: warnings.WarningMessage, nodeid: str, location: object) -> Any:
    details = warning.message, warning.category, warning.category.__name__, warning.filename, warning.lineno
    return pack_value(((*details, str(warning.message), warning.line), nodeid, location))


def unpack_warning(packed: Any) -> dict[str, Any]:
    (message, category, category_name, filename, lineno, text, line), nodeid, location = unpack_value(packed)
    if not isinstance(category, type):
        category = type(category_name, (Warning,), {})
    if not isinstance(message, Warning) or str(message) != text:
        message = Warning(text)
    warning = warnings.WarningMessage(message, category, filename, lineno, line=line)
    return {"warning_message": warning, "when": "runtest", "nodeid": nodeid, "location": location}


def pack_value(value: Any, depth: int = 0) -> Any:
    kind = type(value)
    if kind in _SCALARS:
        return value
    if depth < 32:  # A container may hold itself.
        if kind in (list, tuple):
            return kind(pack_value(member, depth + 1) for member in value)
        if kind is dict and all(type(key) in _SCALARS for key in value):
            return {key: pack_value(member, depth + 1) for key, member in value.items()}
    pickled, text = None, object.__repr__(value)
    with ignoring(Exception):
        pickled = pickle.dumps(value)
    with ignoring(Exception):
        text = str(value)
    return _Foreign(pickled, text)


def unpack_value(value: Any, loads_objects: bool = True) -> Any:
    kind = type(value)
    if kind in (list, tuple):
        return kind(unpack_value(member, loads_objects) for member in value)
    if kind is dict:
        return {key: unpack_value(member, loads_objects) for key, member in value.items()}
    if kind is not _Foreign:
        return value
    if loads_objects:
        with ignoring(Exception):
            return pickle.loads(value.pickled)
    return value.text
