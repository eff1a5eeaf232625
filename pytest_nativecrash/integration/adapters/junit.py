"""pytest's XML log. `record_testsuite_property` and `record_xml_attribute` write to it, and not to a report."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import pytest
from _pytest import junitxml

from .base import Adapter


class JunitProperties(Adapter):
    def __init__(self, config: pytest.Config) -> None:
        super().__init__(config)
        self._log = junit_log(config)
        self._seen = 0

    def is_needed(self) -> bool:
        return self._log is not None

    def after_fork(self) -> None:
        self._seen = len(self._log.global_properties)

    def save(self, item: pytest.Item, report: pytest.TestReport) -> Any:
        if report.when != "teardown":
            return None
        properties = self._log.global_properties[self._seen :]
        self._seen += len(properties)
        attributes = {}
        if "record_xml_attribute" in getattr(item, "fixturenames", ()):
            attributes = dict(self._log.node_reporter(item.nodeid).attrs)
        return (properties, item.nodeid, attributes) if properties or attributes else None

    def restore(self, state: Any) -> None:
        properties, nodeid, attributes = state
        # A session fixture records its properties again in each process.
        self._log.global_properties[:] = dict.fromkeys([*self._log.global_properties, *properties])
        if attributes:
            self._log.node_reporter(nodeid).attrs.update(attributes)


def junit_log(config: pytest.Config) -> Any:
    return config.stash.get(junitxml.xml_key, None)


def drop_unfinished_cases(log: Any) -> None:
    """pytest writes a testcase with no name for a test that was interrupted, and it reads as a pass."""
    if log:
        unnamed = [case for case in log.node_reporters.values() if "name" not in case.attrs and not case.nodes]
        for case in unnamed:
            log.node_reporters_ordered.remove(case)


def write_junit(config: pytest.Config, path: str, reports: Iterable[pytest.TestReport]) -> None:
    """From a process that has no session."""
    prefix, name = config.known_args_namespace.junitprefix, config.getini("junit_suite_name")
    log_class: Any = junitxml.LogXML
    log = log_class(path, prefix, name, family=config.getini("junit_family"))
    log.pytest_sessionstart()
    for report in reports:
        log.pytest_runtest_logreport(report)
    drop_unfinished_cases(log)
    log.pytest_sessionfinish()
