"""Makes a spawned child collect and run only what its spec names, and write none of the user's reports."""

from __future__ import annotations

from collections.abc import Generator
from functools import partial

import pytest

from ..backend import backend
from ..integration.adapters import adapters_of
from ..integration.early import override_ini
from ..integration.hooks import outermost
from ..integration.hypothesis import follow_recorded_seed, shrink_in_forks
from ..integration.options import override
from ..integration.reporting import Mute, printing_nothing
from ..outcome.replay import Replay, echo_earlier_tests
from ..outcome.results import results_of
from ..process.spec import ChildSpec, Isolation
from ..process.stdlib import open, os
from .isolated import find_items, run_here, take_turns
from .lifecycle import Continuation
from .parameters import ADVICE, restore_parameters
from .recorder import Recorder

#: An experiment that finds this file beside its shared state shrinks its test's input, and writes the result there.
SHRUNK = "shrunk"


class Selection:
    def __init__(self, config: pytest.Config, spec: ChildSpec) -> None:
        self._config, self._spec, self._mute = config, spec, Mute(config)
        self._unmatched: set[str] = set()
        self._has_taken_turns = False
        self._work_of_other_threads: int | None = None
        self._collected: list[pytest.Item] = []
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
        collected = self._collected = list(items)
        yield
        if parameters := self._spec.parameters:
            # Values that hold a time or a pid are new in each interpreter, and that alone is no sign of another order.
            groups = restore_parameters([item for item in collected if item.nodeid in parameters], parameters)
            self._unmatched = {nodeid for group in groups if group.others_moved for nodeid in group.nodeids}
        items[:] = filter(None, find_items(collected, self._spec.nodeids))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if item.nodeid in self._unmatched:
            problem = "The new interpreter has this test's parameters in another order, and cannot tell which is meant."
            pytest.fail(f"{problem}\n{ADVICE}", pytrace=False)

    def run(self, recorder: Recorder, item: pytest.Item, nextitem: pytest.Item | None) -> None:
        """Run an experiment's test, or all tests that an isolating parent gives. pytest calls this for each item."""
        self._mute.turn(on=False)  # Live logs and the debugger write to the terminal.
        try:
            if self._spec.first_turn is None:  # In an experiment, the last test is the one that crashed.
                if not nextitem:
                    follow_recorded_seed(item)
                    if os.path.exists(path := os.path.join(self._spec.shared.folder, SHRUNK)):
                        shrink_in_forks(item, recorder.handlers.disarm, partial(_write, path))
                if item is item.session.items[0]:
                    self._work_of_other_threads = backend.work_of_other_threads()
                run_here(recorder, item, nextitem, (not nextitem and self._spec.isolation) or Isolation())
                if not nextitem and self._work_of_other_threads is not None:
                    is_unchanged = backend.work_of_other_threads() == self._work_of_other_threads
                    recorder.progress.was_single_threaded = is_unchanged
            elif not self._has_taken_turns:
                self._has_taken_turns = True
                echo_earlier_tests(self._spec.earlier_tests, self._collected)
                Replay(self._config, {}).log(self._spec.plugin_states)
                take_turns(recorder, item.session.items)
        finally:
            self._mute.turn(on=True)

    @outermost
    def pytest_sessionfinish(self) -> Generator[None]:
        """Silence `print`, which pytest-sugar, for one, uses for a part of its summary."""
        with printing_nothing():
            return (yield)


def _write(path: str, text: str) -> None:
    with open(path, "w", encoding="utf-8", errors="backslashreplace") as file:
        file.write(text)
