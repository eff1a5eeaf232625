"""What an adapter can do. Each does only what its plugin needs."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import pytest


class Adapter:
    def __init__(self, config: pytest.Config) -> None:
        self.config = config

    def is_needed(self) -> bool:
        """Asked once, when the session has started."""
        raise NotImplementedError

    def save(self, item: pytest.Item, report: pytest.TestReport) -> Any:
        """Before each report. What it returns, unless None, is given to `restore` in the process that takes over."""

    def restore(self, state: Any) -> None:
        """In the order of the reports."""

    def hand_over(self) -> Any:
        """Return the state that a spawned child's `restore` needs before its first test, or None."""

    def ran_elsewhere(self, nodeids: Iterable[str]) -> None:
        """These tests belong to the run, and this process has not run them."""

    def after_death(self) -> None:
        """Called in the process that goes on after another has died or retired."""

    def after_crash_report(self, report: pytest.TestReport) -> None:
        """In the process that has made the report of a dead test, before it is logged."""

    def before_fork(self) -> None:
        """In the parent."""

    def after_fork(self) -> None:
        """In the child."""

    def after_child(self) -> None:
        """In the parent of a child that has ended."""

    def leave_reporting_to_parent(self) -> None:
        """In a new interpreter that runs only some of the tests."""

    def after_worker_died(self, node: Any, is_local: bool) -> None:
        """In xdist's controller."""
