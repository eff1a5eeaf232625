"""A test that passes is failed by a count of its failed subtests, which no report carries."""

from __future__ import annotations

import sys
from typing import Any

import pytest

from .base import Adapter


class Subtests(Adapter):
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
