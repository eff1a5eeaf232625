"""Tells this process's plugins about reports and warnings that were made in another."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import pytest

from ..compat.adapters import adapters_of
from ..compat.serialize import unpack_report, unpack_warning
from ..ipc.journal import Event, Logged, PluginState, Warned


def replay(
    config: pytest.Config, events: Iterable[Event], items: Mapping[str, pytest.Item], started: bool = False
) -> None:
    """`started` says that the first test's start has been logged already."""
    # A conftest hears only of the tests below it. Finding out which is slow, and the same for a whole file.
    hooks_by_file: dict[str, Any] = {}

    def hooks_for(nodeid: str) -> Any:
        file = nodeid.partition("::")[0]
        if file not in hooks_by_file:
            hooks_by_file[file] = items[nodeid].ihook if nodeid in items else config.hook
        return hooks_by_file[file]

    for event in events:
        if isinstance(event, Logged):
            report = unpack_report(config, event.report)
            nodeid = report.nodeid
            hooks = hooks_for(nodeid)
            if report.when == "setup" and not started:
                hooks.pytest_runtest_logstart(nodeid=nodeid, location=report.location)
            started = False
            hooks.pytest_runtest_logreport(report=report)
            if report.when == "teardown":
                hooks.pytest_runtest_logfinish(nodeid=nodeid, location=report.location)
        elif isinstance(event, Warned):
            arguments = unpack_warning(event.warning)
            hooks_for(arguments["nodeid"]).pytest_warning_recorded.call_historic(kwargs=arguments)
        elif isinstance(event, PluginState):
            for adapter in adapters_of(config):
                if type(adapter).__name__ == event.adapter:
                    adapter.restore(event.state)
