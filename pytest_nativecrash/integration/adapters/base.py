"""The moments at which an adapter is called. Each adapter overrides only those that its plugin needs."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import pytest


class Adapter:
    def __init__(self, config: pytest.Config) -> None:
        self.config = config

    def is_needed(self) -> bool:
        """Tell whether the plugin is in use. This is asked once, when the session has started."""
        raise NotImplementedError

    def save(self, item: pytest.Item, report: pytest.TestReport) -> Any:
        """Return state for the `restore` of the process that takes over, or None. This is called before each report."""

    def restore(self, state: Any) -> None:
        """Take back what `save` has returned in another process. The calls come in the order of the reports."""

    def hand_over(self) -> Any:
        """Return the state that a spawned child's `restore` needs before its first test, or None."""

    def ran_elsewhere(self, nodeids: Iterable[str]) -> None:
        """Note tests that belong to the run, but that this process has not run."""

    def after_death(self) -> None:
        """Prepare to go on after another process has died or retired."""

    def after_crash_report(self, report: pytest.TestReport) -> None:
        """Amend what the plugin has made of a dead test's report, before that report is logged."""

    def before_fork(self) -> None:
        """Prepare the parent for a fork."""

    def after_fork(self) -> None:
        """Prepare a forked child for its tests."""

    def after_child(self) -> None:
        """Update the parent after a child has ended."""

    def leave_reporting_to_parent(self) -> None:
        """Keep a new interpreter that runs only some of the tests from writing the plugin's reports."""

    def after_worker_died(self, node: Any, is_local: bool) -> None:
        """Update xdist's controller after a worker has died."""
