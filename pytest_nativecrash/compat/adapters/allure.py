"""Allure writes a result from the process that runs the test's hooks, with times that it takes by itself."""

from __future__ import annotations

from typing import Any

import pytest

from .base import Adapter


class Allure(Adapter):
    def __init__(self, config: pytest.Config) -> None:
        super().__init__(config)
        self._listener: Any = config.pluginmanager.get_plugin("allure_listener")

    def is_needed(self) -> bool:
        return self._listener is not None

    def save(self, item: pytest.Item, report: pytest.TestReport) -> None:
        """Each attempt is a result. Allure closes it in `pytest_runtest_logfinish`, which an isolated child skips."""
        if str(report.outcome) == "rerun" and (uuid := self._listener._cache.pop(item.nodeid)):
            self._listener.allure_logger.close_test(uuid)

    def after_crash_report(self, report: pytest.TestReport) -> None:
        if result := self._listener.allure_logger.get_test(None):
            result.start = min(result.start, round(report.start * 1000))
