"""Adapters for the plugins that tell others about the tests: Allure, pytest-json-report, TeamCity and VS Code."""

from __future__ import annotations

import importlib
import stat
import sys
from types import SimpleNamespace
from typing import Any

import pytest

from ...backend import backend
from ...process.debug_log import ignoring
from ...process.stdlib import os
from ..hooks import intercept, skip
from .base import Adapter

_COMPARISON = "_teamcity_assertion_failure"

_HELD_OPEN = pytest.StashKey[int]()


class Allure(Adapter):
    """Allure writes a result from the process that runs the test's hooks, with times that it takes by itself."""

    def __init__(self, config: pytest.Config) -> None:
        super().__init__(config)
        self._listener: Any = config.pluginmanager.get_plugin("allure_listener")

    def is_needed(self) -> bool:
        return self._listener is not None

    def save(self, item: pytest.Item, report: pytest.TestReport) -> None:
        """Close the result of a failed attempt. Allure does so in a hook that an isolated child skips."""
        if str(report.outcome) == "rerun" and (uuid := self._listener._cache.get(item.nodeid)):
            logger = self._listener.allure_logger
            if getattr(logger.get_test(uuid), "status", None):  # Otherwise the attempt ran in another process.
                logger.close_test(self._listener._cache.pop(item.nodeid))

    def after_crash_report(self, report: pytest.TestReport) -> None:
        if result := self._listener.allure_logger.get_test(None):
            result.start = min(result.start, round(report.start * 1000))


class JsonReport(Adapter):
    """pytest-json-report puts a test's output, log and metadata on its reports, so it stays on where the test runs."""

    def is_needed(self) -> bool:
        return hasattr(self.config, "_json_report")

    def leave_reporting_to_parent(self) -> None:
        self.config.option.json_report_file = None
        intercept(self.config, {"pytest_json_modifyreport": skip})


class TeamCity(Adapter):
    """teamcity-messages, which PyCharm uses too, keeps the two sides of a failed comparison beside the report."""

    def __init__(self, config: pytest.Config) -> None:
        super().__init__(config)
        self._reporter = teamcity_reporter(config)
        self._last_saved: object = None

    def is_needed(self) -> bool:
        return self._reporter is not None

    def save(self, item: pytest.Item, report: pytest.TestReport) -> Any:
        """Send both sides of a failed comparison, or that there was none, lest an earlier test's be shown."""
        if not report.failed:
            return None
        of_assert = of_unittest = None
        with ignoring(Exception):  # Formatting runs the user's code.
            if comparison := getattr(getattr(self._reporter, "current_test_item", None), _COMPARISON, None):
                operator, left, right = comparison
                error = _difference(right, left)
                of_assert = operator, error.actual, error.expected
            error = _store().get_exception()
            _store().store_exception(error)  # Reading has removed it.
            if error and error is not self._last_saved:
                self._last_saved = error
                of_unittest = error.expected, error.actual, error.msg
        return of_assert, of_unittest

    def restore(self, state: Any) -> None:
        of_assert, of_unittest = state
        self._reporter.current_test_item = SimpleNamespace(**{_COMPARISON: of_assert})
        with ignoring(ImportError):
            _store().store_exception(of_unittest and _difference(*of_unittest))


def teamcity_reporter(config: pytest.Config) -> Any:
    """Find the reporter by this attribute, since PyCharm passes its own copy of the plugin under no fixed name."""
    return getattr(config, "_teamcityReporting", None)


def _difference(*arguments: object) -> Any:
    return sys.modules["teamcity.diff_tools"].EqualsAssertionError(*arguments)


def _store() -> Any:
    return importlib.import_module("teamcity.jb_local_exc_store")


def keep_editor_listening(config: pytest.Config) -> None:
    """Keep VS Code's FIFO open in the process that outlives the children. The editor stops at the first end of file."""
    path = os.environ.get("TEST_RUN_PIPE")
    if (
        path
        and backend.can_poll_pipes
        and config.pluginmanager.has_plugin("vscode_pytest")
        and _HELD_OPEN not in config.stash
    ):
        with ignoring(OSError):
            if stat.S_ISFIFO(os.stat(path).st_mode):
                config.stash[_HELD_OPEN] = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
                config.add_cleanup(lambda: os.close(config.stash[_HELD_OPEN]))
