"""In a guard's child after a crash: catches up with the journal, reports the crash, and goes on from there."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Any

import pytest

from ..capture.stdlib import gc
from . import journal, private
from .death import Death
from .failure import (
    NOT_RUN,
    STAND_IN,
    attach,
    closed,
    ended_early,
    error_report,
    fail_session_if_due,
    log_reports,
    report_stray_death,
    stand_in_reports,
)
from .history import History
from .mute import Mute
from .order import Order
from .packing import unpack_report
from .private import Proceed
from .replay import replay
from .second_process import continue_run, override

if TYPE_CHECKING:
    from .recorder import Recorder
    from .runner import Runner

__tracebackhide__ = True

_NAMES_SHOWN = 20


class Resumption:
    def __init__(self, runner: Runner, order: Order, recorder: Recorder) -> None:
        self._runner, self._order, self._recorder = runner, order, recorder
        self._config = config = runner.config
        self._history = History(journal.read_events(recorder.board.path("journal")))
        self._mute = Mute(config)
        self._done: set[pytest.Item] = set()
        self._caught_up = False
        self._due: Death | None = None
        continue_run(config, self._history.basetemp, self._history.pinned_options, takes_over=True)
        if order.stop_reason:
            override(config, "alone")
        private.intercept(
            config,
            {
                "pytest_sessionstart": self._start_session,
                "pytest_collection": self._collect,
                "pytest_runtestloop": self._loop,
                "pytest_sessionfinish": self._finish_session,
            },
        )

    def is_done(self, item: pytest.Item) -> bool:
        if not self._caught_up:
            self._catch_up(item.session, can_run=True)
        return item in self._done

    def take_death(self, item: pytest.Item) -> Death | None:
        due, self._due = self._due, None
        return due

    def death_in_collection(self, nodeid: str) -> Death | None:
        return self._history.collection_deaths.get(nodeid)

    def _start_session(self, proceed: Proceed, _: object) -> Any:
        self._mute.on()
        result = proceed()
        private.backdate_session(self._config, self._order.restarted_from or 0)
        if self._history.order is None:  # No child has said yet what it collected.
            self._mute.off()
        return result

    def _collect(self, proceed: Proceed, arguments: dict[str, Any]) -> Any:
        session, order = arguments["session"], self._history.order
        if self._order.stop_reason:
            session.testscollected = len(order or ())
            return True
        result = proceed()
        if order is None:
            self._recorder.journal.add(journal.ORDER, [item.nodeid for item in session.items])
        elif [item.nodeid for item in session.items] != order:
            positions = {key: position for position, key in enumerate(_with_occurrence(order))}
            keys = dict(zip(session.items, _with_occurrence([item.nodeid for item in session.items]), strict=True))
            session.items.sort(key=lambda item: positions.get(keys[item], len(positions)))
        return result

    def _loop(self, proceed: Proceed, arguments: dict[str, Any]) -> Any:
        session, reason = arguments["session"], self._order.stop_reason
        if not reason:
            return proceed()
        self._catch_up(session, can_run=False)
        left = self._history.tests_left
        if self._order.cancelled or left > 0:
            raise session.Interrupted(reason + (f"; tests not run: {left}" if left > 0 else ""))
        return True

    def _finish_session(self, proceed: Proceed, arguments: dict[str, Any]) -> Any:
        session = arguments["session"]
        if not self._caught_up:  # This child collected nothing, or was stopped before its first test.
            self._catch_up(session, can_run=False)
            fail_session_if_due(session, arguments)
        return proceed()

    def _catch_up(self, session: pytest.Session, can_run: bool) -> None:
        self._caught_up = True
        config, history, items = self._config, self._history, session.items
        self._replay({item.nodeid: item for item in items})
        self._runner.adapters.ran_elsewhere(history.begun)
        self._mute.off()
        if self._order.stop_reason:
            self._report_collection()
        nodeids = [item.nodeid for item in items]
        by_key = dict(zip(_with_occurrence(nodeids), items, strict=True))
        begun = _with_occurrence(history.begun)
        self._done = {by_key[key] for key in begun if key in by_key}
        if history.order is not None and nodeids != history.order:
            self._done.update(_renamed_and_done(items, history.order, history.begun))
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
            self._report_lost(_lost(history.order or [], nodeids, history.begun))
        elif history.tests_left > 0 and (history.begun or history.other_deaths) and not self._order.cancelled:
            reason = self._order.stop_reason or "pytest did not get to the tests again after a crash"
            log_reports(config, closed(error_report(NOT_RUN, "setup", ended_early(reason, history.tests_left))))

    def _replay(self, items: dict[str, pytest.Item]) -> None:
        collecting = gc.isenabled()
        gc.disable()  # Everything made here stays alive, so collections would be wasted.
        try:
            with self._recorder.paused():
                replay(self._config, self._history.results, items, self._runner.adapters)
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
                reports[nodeid] = pytest.CollectReport(nodeid, "failed", "", [])
                attach(config, reports[nodeid], [death.crash], death)
        for report in reports.values():
            config.hook.pytest_collectreport(report=report)

    def _report_lost(self, nodeids: list[str]) -> None:
        if nodeids:
            lines = [f"After a crash, these ids were no longer collected, so they did not run ({len(nodeids)}):"]
            lines += [f"  {nodeid}" for nodeid in nodeids[:_NAMES_SHOWN]]
            lines.append("Test ids must be the same in each process: no times, addresses or random values.")
            report = error_report(STAND_IN.format("collection-changed"), "setup", "\n".join(lines))
            with self._recorder.paused():  # Each child finds this out anew.
                log_reports(self._config, closed(report))


def _renamed_and_done(items: list[pytest.Item], first_collected: list[str], begun: list[str]) -> list[pytest.Item]:
    """Of the tests with a new id, each function runs only as many as it has lost. Or a crash would never end."""
    now, first = {item.nodeid for item in items}, set(first_collected)
    vanished = Counter(_function(nodeid) for nodeid in first_collected if nodeid not in now)
    ran = Counter(_function(nodeid) for nodeid in begun if nodeid not in now)
    seen: Counter[str] = Counter()
    done = []
    for item in items:
        if item.nodeid not in first:
            function = _function(item.nodeid)
            seen[function] += 1
            if not ran[function] < seen[function] <= vanished[function]:
                done.append(item)
    return done


def _function(nodeid: str) -> str:
    return nodeid.partition("[")[0]


def _lost(first_collected: list[str], now_collected: list[str], begun: list[str]) -> list[str]:
    if first_collected == now_collected:
        return []
    return list((Counter(first_collected) - (Counter(now_collected) | Counter(begun))).elements())


def _with_occurrence(nodeids: list[str]) -> list[tuple[str, int]]:
    """The same node id can be collected twice."""
    seen: dict[str, int] = {}
    keys = []
    for nodeid in nodeids:
        count = seen[nodeid] = seen.get(nodeid, 0) + 1
        keys.append((nodeid, count))
    return keys
