"""teamcity-messages, which PyCharm uses too, keeps the two sides of a failed comparison beside the report."""

from __future__ import annotations

import importlib
import sys
from types import SimpleNamespace
from typing import Any

import pytest

from ...system.debug_log import ignoring
from .base import Adapter

_COMPARISON = "_teamcity_assertion_failure"


class TeamCity(Adapter):
    def __init__(self, config: pytest.Config) -> None:
        super().__init__(config)
        self._reporter = teamcity_reporter(config)
        self._last_saved: object = None

    def is_needed(self) -> bool:
        return self._reporter is not None

    def save(self, item: pytest.Item, report: pytest.TestReport) -> Any:
        """Also when there was no comparison, or the failure would be shown with an earlier test's."""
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
    """By this attribute, since PyCharm passes its own copy of the plugin, under no fixed name."""
    return getattr(config, "_teamcityReporting", None)


def _difference(*arguments: object) -> Any:
    return sys.modules["teamcity.diff_tools"].EqualsAssertionError(*arguments)


def _store() -> Any:
    return importlib.import_module("teamcity.jb_local_exc_store")
