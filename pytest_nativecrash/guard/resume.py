"""In a guard's child after a crash: catches up with the journal, reports the crash, and goes on from there."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

import pytest

from ..child.continuation import Continuation
from ..child.recorder import Recorder
from ..compat.adapters import adapters_of
from ..compat.hooks import Proceed, intercept, outermost
from ..compat.options import override
from ..compat.reporting import Mute, backdate_session
from ..compat.serialize import unpack_report
from ..ipc.death import Death
from ..ipc.journal import Planned, read_events
from ..outcome.history import History
from ..outcome.replay import replay
from ..outcome.stand_ins import (
    NOT_RUN,
    STAND_IN,
    collection_report,
    ended_early,
    log_error,
    log_reports,
    report_stray_death,
    stand_in_reports,
)
from ..system.stdlib import gc
from .matching import lost, put_in_order, renamed_and_done, with_occurrence

__tracebackhide__ = True

_NAMES_SHOWN = 20


class Resumption:
    def __init__(self, config: pytest.Config, recorder: Recorder) -> None:
        self._config, self._recorder, self._spec = config, recorder, recorder.spec
        self._history = history = History(read_events(recorder.shared)[0])
        self._is_cancelled = recorder.shared.oversight.winds_up
        self._mute = Mute(config)
        self._done: set[pytest.Item] = set()
        self._caught_up = False
        self._due: Death | None = None
        config.pluginmanager.register(Continuation(config, history.basetemp, history.pinned_options, takes_over=True))
        if self._spec.stop_reason:
            override(config, "alone")
            intercept(config, {"pytest_collection": self._collect_nothing, "pytest_runtestloop": self._run_nothing})

    def is_done(self, item: pytest.Item) -> bool:
        self._catch_up(item.session, can_run=True)
        return item in self._done

    def take_death(self, item: pytest.Item) -> Death | None:
        due, self._due = self._due, None
        return due

    def death_in_collection(self, nodeid: str) -> Death | None:
        return self._history.collection_deaths.get(nodeid)

    @outermost
    def pytest_sessionstart(self) -> Generator[None]:
        self._mute.turn(on=True)
        yield
        backdate_session(self._config, self._spec.restarted_from or 0)
        if self._history.planned is None:  # No child has said yet what it collected.
            self._mute.turn(on=False)

    @outermost
    def pytest_collection(self, session: pytest.Session) -> Generator[None, object, object]:
        result = yield
        if self._history.planned is None:
            self._recorder.note(Planned([item.nodeid for item in session.items]))
        else:
            put_in_order(session.items, self._history.planned)
        return result

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        result = yield
        self._catch_up(session, can_run=False)  # This child may have collected nothing.
        return result

    @outermost
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None]:
        self._catch_up(session, can_run=False)  # It may have been stopped before its first test.
        return (yield)

    def _collect_nothing(self, _: Proceed, arguments: dict[str, Any]) -> bool:
        arguments["session"].testscollected = len(self._history.planned or ())
        return True

    def _run_nothing(self, _: Proceed, arguments: dict[str, Any]) -> bool:
        session, left = arguments["session"], self._history.tests_left
        self._catch_up(session, can_run=False)
        if self._is_cancelled or left > 0:
            raise session.Interrupted(f"{self._spec.stop_reason}" + (f"; tests not run: {left}" if left > 0 else ""))
        return True

    def _catch_up(self, session: pytest.Session, can_run: bool) -> None:
        if self._caught_up:
            return
        self._caught_up = True
        config, history, items = self._config, self._history, session.items
        self._replay({item.nodeid: item for item in items})
        for adapter in adapters_of(config):
            adapter.ran_elsewhere(history.begun)
        self._mute.turn(on=False)
        if self._spec.stop_reason:
            self._report_collection()
        nodeids = [item.nodeid for item in items]
        by_key = dict(zip(with_occurrence(nodeids), items, strict=True))
        begun = with_occurrence(history.begun)
        self._done = {by_key[key] for key in begun if key in by_key}
        if history.planned is not None and nodeids != history.planned:
            self._done.update(renamed_and_done(items, history.planned, history.begun))
        dead_item = by_key.get(begun[-1]) if history.pending and begun and can_run else None
        if history.pending and dead_item:
            # At once: a replayed failure may have asked the session to stop.
            self._due = history.pending
            self._done.remove(dead_item)
            following = next((item for item in items if item not in self._done and item is not dead_item), None)
            config.hook.pytest_runtest_protocol(item=dead_item, nextitem=following)
            self._done.add(dead_item)
        elif history.pending:
            log_reports(config, stand_in_reports(config, history.pending))
        for death in history.other_deaths:
            report_stray_death(config, death)
        if can_run:
            self._report_lost(lost(history.planned or [], nodeids, history.begun))
        elif history.tests_left > 0 and (history.begun or history.other_deaths) and not self._is_cancelled:
            reason = self._spec.stop_reason or "pytest did not get to the tests again after a crash"
            log_error(config, NOT_RUN, ended_early(reason, history.tests_left))

    def _replay(self, items: dict[str, pytest.Item]) -> None:
        collecting = gc.isenabled()
        gc.disable()  # Everything made here stays alive, so collections would be wasted.
        try:
            with self._recorder.paused():
                replay(self._config, self._history.results, items)
        finally:
            if collecting:
                gc.enable()

    def _report_collection(self) -> None:
        config = self._config
        reports = {}
        for packed in self._history.collect_reports:
            report = unpack_report(config, packed)
            reports[report.nodeid] = report
        for nodeid, death in self._history.collection_deaths.items():
            if nodeid not in reports:
                reports[nodeid] = collection_report(config, death)
        for report in reports.values():
            config.hook.pytest_collectreport(report=report)

    def _report_lost(self, nodeids: list[str]) -> None:
        if nodeids:
            lines = [f"After a crash, these ids were no longer collected, so they did not run ({len(nodeids)}):"]
            lines += [f"  {nodeid}" for nodeid in nodeids[:_NAMES_SHOWN]]
            lines.append("Test ids must be the same in each process: no times, addresses or random values.")
            with self._recorder.paused():  # Each child finds this out anew.
                log_error(self._config, STAND_IN.format("collection-changed"), "\n".join(lines))
