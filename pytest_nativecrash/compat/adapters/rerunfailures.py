"""pytest-rerunfailures listens for xdist's workers whenever xdist is installed, also in a run that has none."""

from __future__ import annotations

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
    listening = getattr(getattr(config, "failures_db", None), "sock", None)
    return [listening.fileno()] if listening else []
