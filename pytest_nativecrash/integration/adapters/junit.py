"""Works with pytest's JUnit XML log: keeps its properties over a restart, and adds crashes to it."""

from __future__ import annotations

import xml.etree.ElementTree as ET
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import pytest
from _pytest import junitxml

from .base import Adapter

if TYPE_CHECKING:
    from ...model import Crash


class JunitProperties(Adapter):
    """Carries what `record_testsuite_property` and `record_xml_attribute` write to the log, and to no report."""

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


def new_log(config: pytest.Config) -> Any:
    """Make a log that only builds testcases, in a process that has no session."""
    log_class: Any = junitxml.LogXML
    return log_class("", config.known_args_namespace.junitprefix, family=config.getini("junit_family"))


def junit_names(config: pytest.Config, nodeid: str) -> tuple[str, str]:
    """Return the classname and the name that pytest gives to a test."""
    *parents, name = junitxml.mangle_test_address(nodeid)
    return ".".join(filter(None, [config.known_args_namespace.junitprefix, *parents])), name


def xml_safe(text: str) -> str:
    return junitxml.bin_xml_escape(text)


def drop_unfinished_cases(log: Any) -> None:
    """Drop the nameless testcase that pytest makes for an interrupted test, since it reads as a pass."""
    if log:
        unnamed = [case for case in log.node_reporters.values() if "name" not in case.attrs and not case.nodes]
        for case in unnamed:
            log.node_reporters_ordered.remove(case)


def add_to_skipped(case: ET.Element, text: str) -> None:
    """Give a testcase's `skipped` element a text, which pytest leaves out for an xfail."""
    for skipped in case.findall("skipped")[-1:]:
        earlier = skipped.text if skipped.get("type") == "pytest.xfail" else None
        skipped.text = "\n\n".join(filter(None, [earlier, xml_safe(text)]))


def add_records(log: Any, crashes: Iterable[Crash]) -> None:
    from ...report.packing import Packer

    log.global_properties += Packer().properties(crashes)


def write_atomically(config: pytest.Config) -> None:
    """Make pytest move its finished file into place. It would empty the file first, and only then build the text."""
    from ...report.atomic import replacing

    log = junit_log(config)

    def write() -> None:
        path = log.logfile
        try:
            with replacing(path) as log.logfile:
                log.pytest_sessionfinish()
        finally:
            log.logfile = path

    for implementation in config.hook.pytest_sessionfinish.get_hookimpls():
        if implementation.plugin is log and not implementation.argnames:
            implementation.function = write  # type: ignore[misc]
