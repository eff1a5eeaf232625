"""Decides for each test what is done with it: run here, run in a child, reported as dead, or passed over."""

from __future__ import annotations

from collections.abc import Generator
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

import pytest

from ..child.additions import Additions, add_forked_death
from ..child.recorder import Recorder, recorder_of
from ..child.time_limits import borrow_limits
from ..integration.adapters import adapters_of
from ..integration.adapters.reporters import keep_editor_listening
from ..integration.check import check_private_api
from ..integration.forked import on_forked_death
from ..integration.hooks import Proceed, intercept
from ..integration.listeners import warn_of_unknown_names
from ..outcome.results import results_of
from ..process import debug_log
from ..process.journal import Death
from ..process.stdlib import os
from ..settings import SETTINGS

if TYPE_CHECKING:
    from ..child.selection import Selection
    from ..outcome.replay import DeadTest
    from .isolate.parent import Isolator

__tracebackhide__ = True

_DISPATCHER = pytest.StashKey["Dispatcher"]()


class Past(Protocol):
    """What other processes of this run have found out."""

    def is_done(self, item: pytest.Item) -> bool: ...

    def take_death(self, item: pytest.Item) -> DeadTest | None: ...

    def death_in_collection(self, nodeid: str) -> Death | None: ...


class Dispatcher:
    def __init__(self, config: pytest.Config) -> None:
        check_private_api(config)
        self._config, self._settings = config, config.stash[SETTINGS]
        self._past: Past | None = None
        self._selection: Selection | None = None
        self._isolator: Isolator | None = None
        self._has_isolated_tests = False
        #: While a test is in hand, any call of the protocol is our own.
        self._is_busy = False
        self._pid = os.getpid()
        debug_log.writers.append(trace := config.trace.get("nativecrash"))
        config.add_cleanup(lambda: debug_log.writers.remove(trace))
        results_of(config)
        config.pluginmanager.register(Additions(config))
        config.pluginmanager.register(self)
        intercept(config, {"pytest_runtest_protocol": self._protocol})

    def continue_from(self, past: Past) -> None:
        self._past = past
        self._config.pluginmanager.register(past)
        intercept(self._config, {"pytest_make_collect_report": self._collect_unless_fatal})

    def select(self, selection: Selection) -> None:
        self._selection = selection
        self._config.pluginmanager.register(selection)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        check_private_api(self._config)
        borrow_limits(self._config)
        adapters_of(self._config)  # Some listen to the first test's hooks.
        on_forked_death(self._config, partial(add_forked_death, self._config))
        warn_of_unknown_names(self._config)
        self._has_isolated_tests = any(map(self._isolates, session.items))
        if recorder := recorder_of(self._config):
            recorder.listen_to_tests()
        if self._has_isolated_tests and not self._selection:
            from ..outcome.replay import keep_transcript

            keep_transcript(self._config)
            keep_editor_listening(self._config)
        try:
            return (yield)
        finally:
            if self._isolator and self._is_in_own_process:
                self._isolator.children.end()

    @property
    def _is_in_own_process(self) -> bool:
        """Tell whether this is still our process. A test's own fork may have run on into pytest."""
        recorder = recorder_of(self._config)
        return recorder.is_in_own_process if recorder else os.getpid() == self._pid

    def _isolates(self, item: pytest.Item) -> bool:
        return bool(self._settings.isolate_all or item.get_closest_marker("isolate"))

    def _protocol(self, proceed: Proceed, arguments: dict[str, Any]) -> Any:
        item, recorder = arguments["item"], recorder_of(self._config)
        if self._is_busy or not self._is_in_own_process:
            return proceed()
        if self._past and self._past.is_done(item):
            return True
        self._is_busy = True
        try:
            self._dispatch(item, arguments["nextitem"], proceed, recorder)
        finally:
            self._is_busy = False
        return True

    def _dispatch(
        self, item: pytest.Item, nextitem: pytest.Item | None, proceed: Proceed, recorder: Recorder | None
    ) -> None:
        if recorder and self._selection:
            self._selection.run(recorder, item, nextitem)
            return
        if self._has_isolated_tests and self._isolator is None:
            from .isolate.parent import Isolator

            self._isolator = Isolator(item.session, self._isolates, runs_all=self._past is None)
        dead = self._past.take_death(item) if self._past else None
        isolated = self._isolator is not None and self._isolates(item)
        if self._isolator and not isolated:
            self._isolator.children.end()
        if recorder:
            recorder.begin(item, resumed=dead is not None, runs_here=not isolated)
        try:
            if self._isolator and isolated:
                self._isolator.run(item, nextitem, dead)
            elif dead and recorder:
                from ..outcome.reenact import Reenactment

                for adapter in adapters_of(self._config):
                    adapter.ran_elsewhere([item.nodeid])
                death, replay_reports = dead
                Reenactment(item, death.attempt, death, recorder.count_from, replay_reports=replay_reports).play(
                    nextitem
                )
            else:
                proceed()
        except KeyboardInterrupt:
            if recorder:
                recorder.progress.interrupted = True
            raise
        finally:
            if recorder:
                recorder.end()
        goes_on = nextitem and not (item.session.shouldfail or item.session.shouldstop)
        if recorder and recorder.needs_replacing and goes_on and recorder.is_in_own_process:
            recorder.retire()

    def _collect_unless_fatal(self, proceed: Proceed, arguments: dict[str, Any]) -> Any:
        death = self._past.death_in_collection(arguments["collector"].nodeid) if self._past else None
        if death is None:
            return proceed()
        from ..outcome.stand_ins import collection_report

        return collection_report(self._config, death)


def dispatcher_of(config: pytest.Config) -> Dispatcher:
    if _DISPATCHER not in config.stash:
        config.stash[_DISPATCHER] = Dispatcher(config)
    return config.stash[_DISPATCHER]
