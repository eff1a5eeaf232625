"""Runs in a guard's child after a crash. It catches up with the journal, reports the crash, and goes on from there."""

from __future__ import annotations

from collections import Counter
from collections.abc import Generator
from functools import partial
from typing import TYPE_CHECKING, Any

import pytest

from ...child.lifecycle import Continuation
from ...child.parameters import ADVICE, Unmatched, parameters_of, restore_parameters
from ...child.recorder import Recorder
from ...integration.adapters import adapters_of
from ...integration.hooks import Proceed, intercept, outermost
from ...integration.listeners import heard_already, note_heard_collections
from ...integration.options import override
from ...integration.reporting import Mute, backdate_session, write_line
from ...integration.serialize import nodeid_of, unpack_report
from ...integration.temp_folders import adopt_basetemp
from ...outcome.history import History
from ...outcome.replay import DeadTest, Replay, by_test
from ...outcome.results import results_of
from ...outcome.stand_ins import (
    NOT_RUN,
    STAND_IN,
    collection_report,
    ended_early,
    log_error,
    log_reports,
    report_stray_death,
    stand_in_reports,
)
from ...process.journal import Death, Imported, ParametersChanged, Planned, read_events
from ...process.stdlib import gc
from ...settings import SETTINGS
from .matching import Remaining, put_in_order

if TYPE_CHECKING:
    from .fork_server import ForkServer, ServerCandidate

__tracebackhide__ = True

_NAMES_SHOWN = 20


class Resumption:
    def __init__(self, config: pytest.Config, recorder: Recorder) -> None:
        self._config, self._recorder, self._spec = config, recorder, recorder.spec
        events, self._journal_read = read_events(recorder.shared)
        self._history = history = History(events)
        self._is_cancelled = recorder.shared.watcher.winds_up
        self._mute = Mute(config)
        self._remaining: Remaining | None = None
        #: How many of the begun tests have been marked as done there.
        self._marked = 0
        self._candidate: ServerCandidate | None = None
        self._server: ForkServer | None = None
        self._unmatched: list[Unmatched] = []
        #: How often pytest's loop has come to each test.
        self._visits: Counter[pytest.Item] = Counter()
        self._has_taken_over = False
        self._due: DeadTest | None = None
        config.pluginmanager.register(Continuation(config, history.basetemp, history.pinned_options, takes_over=True))
        note_heard_collections(config, history.collect_reports)
        results_of(config).collected_before = set(map(nodeid_of, history.collect_reports))
        if self._spec.stop_reason:
            override(config, "alone")
            intercept(config, {"pytest_collection": self._collect_nothing, "pytest_runtestloop": self._run_nothing})
        elif self._spec.may_serve:
            from .fork_server import ServerCandidate

            self._candidate = ServerCandidate(config, recorder, history)

    def is_done(self, item: pytest.Item) -> bool:
        """Tell whether to pass over a test. A fork server walks the loop too, so a worker starts at its own test."""
        session = item.session
        self._visits[item] += 1
        if self._remaining is None and self._candidate:
            self._server = self._candidate.decide()
        remaining = self._remaining or self._catch_up(session)
        while not self._has_taken_over:
            # A replayed failure may have asked the session to stop, and the crash must be reported before it does.
            is_stopping = session.shouldfail or session.shouldstop
            is_pending = self._history.pending is not None and item is remaining.last
            if self._visits[item] <= remaining.done[item] - is_pending and not is_stopping:
                return True
            if self._server and not self._server.fork_worker():
                self._read_on()
                self._catch_up(session)
            else:
                self._take_over(session, item)
        return self._visits[item] <= remaining.done[item]

    def take_death(self, item: pytest.Item) -> DeadTest | None:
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
            self._recorder.note(Planned([item.nodeid for item in session.items], parameters_of(session.items)))
        else:
            put_in_order(session.items, self._history.planned)
            self._unmatched = restore_parameters(session.items, self._history.parameters)
        return result

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        result = yield
        self._take_over(session, None)  # No test may have been left for this child.
        return result

    @outermost
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None]:
        self._take_over(session, None)  # It may have been stopped before its first test.
        return (yield)

    def _collect_nothing(self, _: Proceed, arguments: dict[str, Any]) -> bool:
        arguments["session"].testscollected = len(self._history.planned or ())
        return True

    def _run_nothing(self, _: Proceed, arguments: dict[str, Any]) -> bool:
        session, left = arguments["session"], self._history.tests_left
        self._take_over(session, None)
        if self._is_cancelled or left > 0:
            raise session.Interrupted(f"{self._spec.stop_reason}" + (f"; tests not run: {left}" if left > 0 else ""))
        return True

    def _read_on(self) -> None:
        """Add what the last worker did to the history."""
        history, known_basetemp = self._history, self._history.basetemp
        events, self._journal_read = read_events(self._recorder.shared, self._journal_read)
        for event in events:
            history.add(event)
        if history.basetemp and history.basetemp != known_basetemp:
            adopt_basetemp(self._config, history.basetemp, unlock=True)

    def _catch_up(self, session: pytest.Session) -> Remaining:
        """Replay the journal's unseen events and mark those tests as done."""
        history = self._history
        remaining = self._remaining = self._remaining or Remaining(session.items, history.planned, history.begun)
        begun, self._marked = history.begun[self._marked :], len(history.begun)
        remaining.mark_done(begun)
        # The reports of a test that has not ended wait for its protocol, which the worker goes through.
        ended, history.results = by_test(history.results)
        replay = Replay(self._config, remaining.by_id)
        collecting = gc.isenabled()
        gc.disable()  # Everything made here stays alive, so collections would be wasted.
        try:
            with self._recorder.paused(), heard_already(self._config):
                for events in ended:
                    replay.log_and_echo(events)
        finally:
            if collecting:
                gc.enable()
        for adapter in adapters_of(self._config):
            adapter.ran_elsewhere(begun)
        return remaining

    def _take_over(self, session: pytest.Session, item: pytest.Item | None) -> None:
        """Report what the last process could not. `item` is where pytest's loop stands, if it runs any test."""
        if self._has_taken_over:
            return
        self._has_taken_over = True
        config, history = self._config, self._history
        remaining = self._remaining or self._catch_up(session)
        self._mute.turn(on=False)
        for adapter in adapters_of(config):
            adapter.after_death()
        self._note_imports()
        if self._spec.stop_reason:
            self._report_collection()
        if self._candidate and self._candidate.news and config.getoption("verbose", 0) > 0:
            write_line(config, self._candidate.news)
        if history.pending and item and remaining.last:
            self._reenact(history.pending, remaining.last, item, remaining)
        else:
            self._replay_unended(remaining)
            if history.pending:
                log_reports(config, stand_in_reports(config, history.pending))
        for death in history.other_deaths:
            report_stray_death(config, death)
        if item or (session.items and remaining.done >= Counter(session.items)):
            self._report_lost(remaining.lost)
            self._report_unmatched()
        elif history.tests_left > 0 and (history.begun or history.other_deaths) and not self._is_cancelled:
            reason = self._spec.stop_reason or "pytest did not get to the tests again after a crash"
            log_error(config, NOT_RUN, ended_early(reason, history.tests_left))

    def _reenact(self, death: Death, dead_item: pytest.Item, item: pytest.Item, remaining: Remaining) -> None:
        self._due = DeadTest(death, partial(self._replay_unended, remaining))
        if dead_item is item and self._visits[item] == remaining.done[item]:
            remaining.done[item] -= 1
        else:  # The loop does not stand at it.
            done, visits = remaining.done.pop(dead_item), self._visits[dead_item]
            self._config.hook.pytest_runtest_protocol(item=dead_item, nextitem=None)
            remaining.done[dead_item], self._visits[dead_item] = done, visits

    def _replay_unended(self, remaining: Remaining) -> None:
        events, self._history.results = self._history.results, []
        with self._recorder.paused(), heard_already(self._config):
            Replay(self._config, remaining.by_id).log(events)

    def _note_imports(self) -> None:
        """Note the server's test files as this worker's, since diagnosis asks which files a process has imported."""
        if self._server and self._config.stash[SETTINGS].diagnose:
            for file in self._history.files:
                self._recorder.note(Imported(file))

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

    def _report_unmatched(self) -> None:
        """Report the functions whose cases have changed their order, unless all or none of those cases have run."""
        begun = set(self._history.begun)
        split = [group.nodeids for group in self._unmatched if 0 < len(begun & {*group.nodeids}) < len(group.nodeids)]
        if found := [nodeid for group in split for nodeid in group]:
            self._recorder.note(ParametersChanged(found))
        if nodeids := list(dict.fromkeys([*self._history.unmatched, *found])):
            lines = [
                f"After a crash, these tests had other parameters, so some may run twice or never ({len(nodeids)}):"
            ]
            lines += [f"  {nodeid}" for nodeid in nodeids[:_NAMES_SHOWN]]
            with self._recorder.paused():  # Each child reports all of them anew, as one error.
                log_error(self._config, STAND_IN.format("parameters-changed"), "\n".join([*lines, ADVICE]))
