"""Writes JUnit XML from the journal's reports, for the guard, which has no pytest session to do that."""

from __future__ import annotations

import datetime
import functools
import platform
import xml.etree.ElementTree as ET
from collections.abc import Iterable, Sequence
from html import escape
from typing import TYPE_CHECKING, Any

import pytest

from ..integration.adapters.junit import add_to_skipped, drop_unfinished_cases, junit_names, new_log, xml_safe
from ..integration.serialize import duration_of, field_of, has_passed, nodeid_of, unpack_report
from ..process.stdlib import time

if TYPE_CHECKING:
    from ..model import Crash

_COUNTED_TAGS = {"errors": "error", "failures": "failure", "skipped": "skipped", "tests": "testcase"}


class JunitWriter:
    """Makes each testcase as a piece of text, so that a file can be saved again and again at little cost."""

    def __init__(self, config: pytest.Config) -> None:
        self._config, self._started = config, time.time()
        self._root = str(config.invocation_params.dir)
        self._classname = functools.cache(lambda parent: _quoted(junit_names(config, f"{parent}::name")[0]))

    def test(self, reports: Sequence[Any]) -> str:
        """Write the testcase for the packed reports of one finished test."""
        nodeid = nodeid_of(reports[0])
        path, bracket, parameters = nodeid.partition("[")
        parent, _, name = path.rpartition("::")
        if not (parent and all(map(has_passed, reports))):
            return self.cases(reports)
        # Nearly all tests pass, and pytest's own log would take several times as long over each.
        seconds = sum(map(duration_of, reports))
        name = _quoted(name + bracket + parameters)
        return f'<testcase classname={self._classname(parent)} name={name} time="{seconds:.3f}" />'

    def cases(self, reports: Iterable[Any]) -> str:
        """Write the testcases for any packed reports, as pytest would."""
        log, skipped = new_log(self._config), []
        for packed in reports:
            report = unpack_report(self._config, packed, loads_objects=False)
            if report.skipped and field_of(packed, "native_crashes"):
                skipped.append((log.node_reporter(report), crashes_in(packed)))
            is_collection = isinstance(report, pytest.CollectReport)
            (log.pytest_collectreport if is_collection else log.pytest_runtest_logreport)(report)
        drop_unfinished_cases(log)
        for case, crashes in skipped:
            add_to_skipped(case.to_xml(), self._body(crashes))
        return "".join(ET.tostring(case.to_xml(), "unicode") for case in log.node_reporters_ordered)

    def death(self, nodeid: str, crashes: Sequence[Crash], tag: str) -> str:
        """Write the testcase for a death that no process has reported. The tag "skipped" is for a known one."""
        from ..report.headline import headline
        from .known import xfail_reason

        message = xfail_reason(crashes[0]) if tag == "skipped" else headline(crashes[0])
        return self.problem(nodeid, message, self._body(crashes), tag)

    def problem(self, nodeid: str, message: str, body: str | None = None, tag: str = "error") -> str:
        classname, name = junit_names(self._config, nodeid)
        case = ET.Element("testcase", classname=xml_safe(classname), name=xml_safe(name), time="0.000")
        ET.SubElement(case, tag, message=xml_safe(message)).text = xml_safe(body or message)
        return ET.tostring(case, "unicode")

    def document(self, cases: Iterable[str], properties: Sequence[tuple[str, str]]) -> str:
        body = "".join(cases)
        attributes = {
            "name": self._config.getini("junit_suite_name"),
            **_counts(body),
            "time": f"{time.time() - self._started:.3f}",
            "timestamp": datetime.datetime.fromtimestamp(self._started).astimezone().isoformat(),
            "hostname": platform.node(),
        }
        head = " ".join(f"{name}={_quoted(str(value))}" for name, value in attributes.items())
        suite = f"<testsuite {head}>{_properties(properties)}{body}</testsuite>"
        return f'<?xml version="1.0" encoding="utf-8"?><testsuites name="pytest tests">{suite}</testsuites>'

    def _body(self, crashes: Sequence[Crash]) -> str:
        from ..report import text

        return text.body(crashes, False, self._root)


def extended(path: str, cases: Iterable[str], properties: Sequence[tuple[str, str]]) -> str:
    """Return the text of a file that pytest has written, with more testcases and properties."""
    root, body = ET.parse(path).getroot(), "".join(cases)
    suite = next(root.iter("testsuite"))
    suite.extend(ET.fromstring(f"<cases>{body}</cases>"))
    for name, count in _counts(body).items():
        suite.set(name, str(int(suite.get(name, "0")) + count))
    if properties and suite.find("properties") is None:
        suite.insert(0, ET.Element("properties"))
    for parent in suite.findall("properties")[:1]:
        parent.extend(ET.Element("property", name=name, value=value) for name, value in properties)
    return '<?xml version="1.0" encoding="utf-8"?>' + ET.tostring(root, "unicode")


def crashes_in(packed: Any) -> list[Crash]:
    from ..model import Crash

    return [Crash.from_json(data) for data in field_of(packed, "native_crashes")]


def _counts(cases: str) -> dict[str, int]:
    # All text is escaped, so each `<` starts a tag.
    return {name: cases.count(f"<{tag} ") for name, tag in _COUNTED_TAGS.items()}


def _properties(properties: Sequence[tuple[str, str]]) -> str:
    elements = "".join(f'<property name="{name}" value="{value}" />' for name, value in properties)
    return f"<properties>{elements}</properties>" if elements else ""


def _quoted(text: str) -> str:
    if text.isprintable():
        return f'"{escape(text)}"'
    return '"' + escape(xml_safe(text)).translate({ord(space): f"&#{ord(space)};" for space in "\t\n\r"}) + '"'
