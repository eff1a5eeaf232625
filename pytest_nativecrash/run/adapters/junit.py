"""`record_testsuite_property` and `record_xml_attribute` write to pytest's XML log, not to a report."""

from __future__ import annotations

import functools
from typing import Any

import pytest

from .. import private


class Properties:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._seen = 0

    @functools.cached_property
    def _log(self) -> Any:
        return private.junit_log(self._config)

    def mark_all_seen(self) -> None:
        self._seen = len(self._log.global_properties) if self._log else 0

    def new_since_last(self, item: pytest.Item) -> tuple[Any, ...] | None:
        log = self._log
        if log is None:
            return None
        properties = log.global_properties[self._seen :]
        self._seen += len(properties)
        attributes = {}
        if "record_xml_attribute" in getattr(item, "fixturenames", ()):
            attributes = dict(log.node_reporter(item.nodeid).attrs)
        return (properties, item.nodeid, attributes) if properties or attributes else None

    def restore(self, state: tuple[Any, ...]) -> None:
        properties, nodeid, attributes = state
        if log := self._log:
            # A session fixture records its properties again in each process.
            log.global_properties[:] = dict.fromkeys([*log.global_properties, *properties])
            if attributes:
                log.node_reporter(nodeid).attrs.update(attributes)


def drop_unfinished_cases(log: Any) -> None:
    """pytest writes a testcase with no name for a test that was interrupted, and it reads as a pass."""
    if log:
        unnamed = [case for case in log.node_reporters.values() if "name" not in case.attrs and not case.nodes]
        for case in unnamed:
            log.node_reporters_ordered.remove(case)
