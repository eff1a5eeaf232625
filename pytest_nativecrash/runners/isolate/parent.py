"""Has a child run an isolated test, and reports in the parent what happened there."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import pytest

from ...child.recorder import recorder_of
from ...integration.adapters import adapters_of
from ...integration.fixtures import add_teardown, has_anything_set_up, report_of_teardown
from ...integration.hooks import protocol_of
from ...integration.serialize import field_of
from ...outcome.history import last_teardown, take_back_teardown
from ...outcome.refusal import fail_in_setup
from ...outcome.replay import DeadTest, Replay
from ...process import journal
from ...process.cancel import Cancellation
from ...process.journal import Event
from ...process.spec import Isolation, Turn
from ...process.status import Phase
from .children import CannotStart, Children
from .plan import Plan, plan_for
from .turns import Turns, concerns_next_test

__tracebackhide__ = True


class Isolator:
    def __init__(self, session: pytest.Session, isolates: Callable[[pytest.Item], bool], runs_all: bool) -> None:
        """`runs_all` says that this process passes over none of the session's tests."""
        config = session.config
        self._config, self._recorder = config, recorder_of(config)
        self._turns = Turns(session, isolates, runs_all)
        self._cancellation = Cancellation(self._recorder.progress if self._recorder else None)
        self.children = Children(config, self._cancellation)
        self._items: dict[str, pytest.Item] = {}
        self._replay = Replay(config, self._items)
        protocol_of(config)  # Each forked child would have to make it.
        if not all(map(isolates, session.items)):
            self.children.prepare_for_fixtures()

    def run(self, item: pytest.Item, nextitem: pytest.Item | None, dead: DeadTest | None) -> None:
        """Run and report the test. `dead` is given if an earlier parent of this test has died in it."""
        try:
            plan = plan_for(item)
        except ValueError as error:
            fail_in_setup(item, nextitem, f"@pytest.mark.isolate: {error}")
            return
        for adapter in adapters_of(self._config):
            adapter.ran_elsewhere([item.nodeid])
        dead = dead or self._attempt(item, nextitem, plan, 0)
        while dead and _report_death(item, nextitem, plan.isolation, dead) and not self._cancellation.signal:
            dead = self._attempt(item, nextitem, plan, dead.death.attempt)
        # The tests that a child has run ahead of us are reported first.
        if self._cancellation.signal and not self.children.taken_turn:
            raise KeyboardInterrupt(f"cancelled by {self._cancellation.signal.name}")

    def _attempt(
        self, item: pytest.Item, nextitem: pytest.Item | None, plan: Plan, attempts_done: int
    ) -> DeadTest | None:
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        taken = self.children.taken_turn
        turn = taken if taken and taken.nodeid == item.nodeid else self._turns.turn_of(item, plan, nextitem)
        ahead = partial(self._turns.ahead_of, item, plan)
        # This is worked out now, since a child that has started early is at work meanwhile.
        early = self._turns.early_start(nextitem) if nextitem and not turn.following else None
        try:
            events, death = self.children.run(item, plan.group, turn, ahead, attempts_done)
        except CannotStart as error:
            fail_in_setup(item, nextitem, str(error))
            return None
        self._items[item.nodeid] = item
        if death:
            return DeadTest(take_back_teardown(events, death), partial(self._replay.log, events, started=True))
        if is_whole := last_teardown(events) is not None:
            if early and not any(map(concerns_next_test, events)):
                self._start_early(*early)
            self._replay.log_and_echo(events, nextitem, started=True, finish=partial(self._finish, item, nextitem))
        else:
            self._replay.log(events, started=True)
        _obey_stops(item.session, events)
        if not is_whole and not self._cancellation.signal:
            fail_in_setup(item, nextitem, self._why_not_run(events))
        return None

    def _start_early(self, item: pytest.Item, plan: Plan, turn: Turn) -> None:
        """Start the next test's child, so that it works while this process reports the last test."""
        if not (self._cancellation.signal or has_anything_set_up(item.session)):
            self.children.start(item, plan.group, turn, partial(self._turns.ahead_of, item, plan))

    def _finish(self, item: pytest.Item, nextitem: pytest.Item | None, report: pytest.TestReport) -> None:
        """Add to the teardown's report what outlives the test: a shared child's fixtures, and this process's own."""
        is_stopping = item.session.shouldfail or item.session.shouldstop
        if is_stopping and (failure := self.children.dismiss()):
            add_teardown(report, failure)
        if has_anything_set_up(item.session):
            if self._recorder:
                self._recorder.progress.enter(Phase.TEARDOWN)
                self._recorder.set_limit(self._recorder.timeout)
            add_teardown(report, report_of_teardown(item, None if is_stopping else nextitem))

    def _why_not_run(self, events: list[Event]) -> str:
        shared = self.children.shared
        if errno := shared.progress.write_error:
            return f"The outcome of this isolated test is unknown: its {journal.no_room(shared, errno)}."
        if any(isinstance(event, journal.Began) for event in events):
            return "This isolated test began, and its process ended without a report."
        errors = [str(field_of(event.report, "longrepr")) for event in events if isinstance(event, journal.Collected)]
        hint = "Its id must be the same in each process, and its conftest must load there."
        return "\n".join(["The new interpreter did not run this isolated test.", *(errors or [hint])])


def _report_death(item: pytest.Item, nextitem: pytest.Item | None, isolation: Isolation, dead: DeadTest) -> bool:
    """Report the death as the test's failure, and tell whether a rerun plugin asks for another attempt."""
    from ...outcome.reenact import AnotherAttempt, Reenactment

    death = dead.death

    def leave_it_to_a_child(_: int) -> None:
        raise AnotherAttempt("")

    expected = isolation.is_expected(death.crash)
    if isolation.expect and not expected:
        note = f"The test was expected to die of {isolation.expectation}, in its call."
        death = death._replace(crash=replace(death.crash, notes=(note, *death.crash.notes)))
    try:
        Reenactment(item, death.attempt, death, leave_it_to_a_child, expected, False, dead.replay_reports).play(
            nextitem
        )
    except AnotherAttempt:
        return True
    return False


def _obey_stops(session: pytest.Session, events: list[Event]) -> None:
    for event in events:
        match event:
            case journal.StopAsked("exit", reason, exit_status):
                pytest.exit(reason, exit_status)
            case journal.StopAsked("interrupt", reason):
                raise KeyboardInterrupt(reason)
            case journal.StopAsked(flag, reason):
                setattr(session, flag, reason)
