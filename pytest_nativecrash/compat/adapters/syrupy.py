"""syrupy writes at the end of the session, and takes what this process did not assert for unused."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

import pytest

from .base import Adapter


class Syrupy(Adapter):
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
        """This process cannot know which snapshots the others have used."""
        vars(self.config.option).update(disable_unused_snapshots=True, warn_unused_snapshots=True)
        self._session.remove_unused_snapshots = lambda **_: None  # Older releases have no option against deleting.

    def after_worker_died(self, node: Any, is_local: bool) -> None:
        self.leave_reporting_to_parent()

    def _finish_sparing(self) -> object:
        """syrupy spares the snapshots of skipped tests."""
        selected = self._session._selected_items
        skipped = sys.modules[type(self._session).__module__].ItemStatus.SKIPPED
        selected.update(dict.fromkeys(self._ran_elsewhere & selected.keys(), skipped))
        return self._finish()
