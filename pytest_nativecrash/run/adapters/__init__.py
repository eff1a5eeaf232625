"""Other plugins keep state in the process, which a crash or a child would lose. One file here for each."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import pytest

from .. import private
from . import coverage, junit, syrupy


class Adapters:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._junit = junit.Properties(config)

    def save(self, item: pytest.Item) -> Iterator[tuple[str, Any]]:
        """After each test. What is yielded is given to `restore` in the process that takes over."""
        coverage.flush()
        syrupy.flush(self._config)
        if state := self._junit.new_since_last(item):
            yield "junit", state

    def save_subtests(self, report: pytest.TestReport) -> tuple[str, Any]:
        """Before the report of a test that had some."""
        test = getattr(report, "id", report.nodeid)
        return "subtests", {test: private.failed_subtests(self._config).get(test, 0)}

    def restore(self, name: str, state: Any) -> None:
        if name == "junit":
            self._junit.restore(state)
        elif name == "subtests":
            private.failed_subtests(self._config).update(state)

    def ran_elsewhere(self, nodeids: Iterable[str]) -> None:
        syrupy.keep_snapshots_of(self._config, nodeids)

    def before_fork(self) -> None:
        coverage.share_data_file()
        syrupy.flush(self._config)

    def after_fork(self) -> None:
        self._junit.mark_all_seen()

    def after_child(self) -> None:
        coverage.reload()
