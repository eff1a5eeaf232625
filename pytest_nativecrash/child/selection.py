"""In a spawned child: collects and runs only what the spec names, and writes none of the user's reports."""

from __future__ import annotations

from collections.abc import Generator

import pytest

from ..compat.adapters import adapters_of
from ..compat.hooks import outermost
from ..compat.options import override
from ..compat.reporting import Mute
from ..compat.startup import override_ini
from ..ipc.child_spec import ChildSpec
from ..outcome.results import results_of
from ..system.stdlib import os
from .continuation import Continuation


class Selection:
    def __init__(self, config: pytest.Config, spec: ChildSpec) -> None:
        self._config, self._spec, self._mute = config, spec, Mute(config)
        results_of(config).publishes = False
        override(config, "alone", "selected")
        if spec.role == "trial":
            scratch = os.path.join(spec.shared.folder, "scratch")
            override(config, "trial", **dict(spec.pinned_options), basetemp=scratch)
            override_ini(config, "cache_dir", scratch + "-cache")
        else:
            config.pluginmanager.register(Continuation(config, spec.basetemp, spec.pinned_options, takes_over=False))

    @outermost
    def pytest_sessionstart(self) -> Generator[None]:
        config = self._config
        self._mute.turn(on=True)
        if self._spec.files:
            config.args = [str(config.rootpath / file) for file in self._spec.files]
        yield
        for adapter in adapters_of(config):
            adapter.leave_reporting_to_parent()

    @outermost
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None]:
        collected = list(items)
        yield
        by_id = {item.nodeid: item for item in collected}
        # xdist before 3.9 adds a test's group to its id, in workers only.
        found = (by_id.get(nodeid) or by_id.get(nodeid.rpartition("@")[0]) for nodeid in self._spec.nodeids)
        items[:] = filter(None, found)

    @outermost
    def pytest_runtest_protocol(self) -> Generator[None, object, object]:
        """Live logs and the debugger write to the terminal."""
        self._mute.turn(on=False)
        try:
            return (yield)
        finally:
            self._mute.turn(on=True)
