"""Reports and warnings as plain data, to be rebuilt in another process."""

from __future__ import annotations

import warnings
from typing import Any, NamedTuple

import pytest

from ..system.debug_log import ignoring
from ..system.stdlib import pickle

_SCALARS = (str, int, float, bool, bytes, type(None))
_PLAIN_ATTRIBUTES = len(vars(pytest.TestReport("", ("", 0, ""), {}, "passed", None, "call")))


class _Foreign(NamedTuple):
    """An object of the user's. It may not load in another process; its text always does."""

    pickled: bytes | None
    text: str


def pack_report(config: pytest.Config, report: pytest.TestReport | pytest.CollectReport) -> Any:
    if (
        type(report) is pytest.TestReport
        and report.outcome == "passed"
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
    data.pop("node", None)  # xdist's live connection to a worker
    return pack_value(data)


def unpack_report(config: pytest.Config, packed: Any) -> Any:
    if type(packed) is tuple:
        nodeid, location, keywords, when, duration, start, stop = packed
        keywords = dict.fromkeys(keywords.split("\0"), 1)
        return pytest.TestReport(nodeid, location, keywords, "passed", None, when, (), duration, start, stop)
    data = unpack_value(packed)
    report = config.hook.pytest_report_from_serializable(config=config, data=data)
    if "_subtest.context" in data:  # pytest has taken the `repr` of each argument a second time.
        object.__setattr__(report.context, "kwargs", data["_subtest.context"]["kwargs"])
    return report


def is_subtest(report: object) -> bool:
    return type(report) is not pytest.TestReport and type(report).__name__.lower() == "subtestreport"


def has_passed(packed: Any) -> bool:
    return type(packed) is tuple or packed["outcome"] == "passed"


def phase_of(packed: Any) -> str | None:
    """None for a subtest's report."""
    if type(packed) is tuple:
        return str(packed[3])
    return None if "_subtest.context" in packed else str(packed["when"])


def field_of(packed: Any, name: str) -> Any:
    """A list-valued field such as `sections`, without rebuilding the report."""
    return [] if type(packed) is tuple else packed.get(name, [])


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


def unpack_value(value: Any) -> Any:
    kind = type(value)
    if kind in (list, tuple):
        return kind(map(unpack_value, value))
    if kind is dict:
        return {key: unpack_value(member) for key, member in value.items()}
    if kind is not _Foreign:
        return value
    with ignoring(Exception):
        return pickle.loads(value.pickled)
    return value.text
