"""Adapters for the plugins that judge a test or the run by state that no report carries."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

import pytest

from .base import Adapter


class Reruns(Adapter):
    """`--fail-on-flaky` reads the number of attempts from each item as the session ends."""

    def is_needed(self) -> bool:
        return bool(self.config.getoption("fail_on_flaky", False))

    def save(self, item: pytest.Item, report: pytest.TestReport) -> Any:
        attempts = getattr(item, "execution_count", 0)
        return (item.nodeid, attempts) if report.when == "teardown" and attempts > 1 else None

    def restore(self, state: Any) -> None:
        nodeid, attempts = state
        session: Any = self.config.pluginmanager.get_plugin("session")
        for item in session.items:
            if item.nodeid == nodeid:
                item.execution_count = attempts


def idle_sockets(config: pytest.Config) -> list[int]:
    """List the socket on which pytest-rerunfailures listens for xdist's workers, also in a run that has none."""
    listening = getattr(getattr(config, "failures_db", None), "sock", None)
    return [listening.fileno()] if listening else []


class Subtests(Adapter):
    """pytest fails a passing test by a count of its failed subtests."""

    def __init__(self, config: pytest.Config) -> None:
        super().__init__(config)
        key = getattr(sys.modules.get("_pytest.subtests"), "failed_subtests_key", None)
        self._failed: Any = config.stash.get(key, None) if key else None

    def is_needed(self) -> bool:
        return self._failed is not None

    def save(self, item: pytest.Item, report: pytest.TestReport) -> Any:
        if report.when != "call" or not self._failed:
            return None
        test = getattr(report, "id", report.nodeid)
        return {test: self._failed[test]} if self._failed.get(test) else None

    def restore(self, state: Any) -> None:
        self._failed.update(state)


class Syrupy(Adapter):
    """syrupy writes at the end of the session, and takes what this process did not assert for unused."""

    def __init__(self, config: pytest.Config) -> None:
        super().__init__(config)
        self._session: Any = getattr(config, "_syrupy", None)
        self._ran_elsewhere: set[str] = set()
        if self._session:
            self._finish, self._session.finish = self._session.finish, self._finish_sparing

    def is_needed(self) -> bool:
        return self._session is not None

    def save(self, item: pytest.Item, report: pytest.TestReport) -> None:
        if report.when == "teardown":
            self.before_fork()

    def before_fork(self) -> None:
        if self.config.option.update_snapshots:
            self._session.flush_snapshot_write_queue()

    def ran_elsewhere(self, nodeids: Iterable[str]) -> None:
        self._ran_elsewhere.update(nodeids)

    def leave_reporting_to_parent(self) -> None:
        """Keep this process from judging snapshots as unused, since it cannot know which the others have used."""
        vars(self.config.option).update(disable_unused_snapshots=True, warn_unused_snapshots=True)
        self._session.remove_unused_snapshots = lambda **_: None  # Older releases have no option against deleting.

    def after_worker_died(self, node: Any, is_local: bool) -> None:
        self.leave_reporting_to_parent()

    def _finish_sparing(self) -> object:
        """Finish the session as if the tests that ran elsewhere were skipped, since syrupy spares their snapshots."""
        selected = self._session._selected_items
        skipped = sys.modules[type(self._session).__module__].ItemStatus.SKIPPED
        selected.update(dict.fromkeys(self._ran_elsewhere & selected.keys(), skipped))
        return self._finish()
