"""In the parent of an isolated test: has a child run it, and reports what happened there."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import pytest

from ..child.recorder import recorder_of
from ..compat.adapters import adapters_of
from ..compat.fixtures import has_anything_set_up, tear_down_for, would_tear_down_for
from ..compat.serialize import field_of, unpack_report
from ..ipc import journal
from ..ipc.cancel import Cancellation
from ..ipc.child_spec import Isolation, Turn
from ..ipc.death import Death
from ..ipc.journal import Event
from ..ipc.status import Phase
from ..outcome.history import last_teardown, take_back_teardown
from ..outcome.refusal import fail_in_setup
from ..outcome.replay import replay
from .children import CannotStart, Children
from .sharing import Plan, plan_for

__tracebackhide__ = True


class Isolator:
    def __init__(self, session: pytest.Session, isolates: Callable[[pytest.Item], bool]) -> None:
        config = session.config
        self._config, self._recorder, self._isolates = config, recorder_of(config), isolates
        self._cancellation = Cancellation(self._recorder.progress if self._recorder else None)
        self.children = Children(config, self._cancellation)
        if not all(map(isolates, session.items)):
            self.children.prepare_for_fixtures()

    def run(self, item: pytest.Item, nextitem: pytest.Item | None, death: Death | None) -> None:
        """`death` is one that an earlier parent of this test has died."""
        try:
            plan = plan_for(item)
        except ValueError as error:
            fail_in_setup(item, nextitem, f"@pytest.mark.isolate: {error}")
            return
        for adapter in adapters_of(self._config):
            adapter.ran_elsewhere([item.nodeid])
        death = death or self._attempt(item, nextitem, plan, 0)
        while death and _report_death(item, nextitem, plan.isolation, death) and not self._cancellation.signal:
            death = self._attempt(item, nextitem, plan, death.attempt)
        if self._cancellation.signal:
            raise KeyboardInterrupt(f"cancelled by {self._cancellation.signal.name}")

    def _attempt(self, item: pytest.Item, nextitem: pytest.Item | None, plan: Plan, attempts_done: int) -> Death | None:
        config, items = self._config, {item.nodeid: item}
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        turn = Turn(item.nodeid, plan.isolation, nextitem.nodeid if nextitem and self._joins(nextitem, plan) else None)
        try:
            events, death = self.children.run(item, plan.group, turn, attempts_done)
        except CannotStart as error:
            fail_in_setup(item, nextitem, str(error))
            return None
        if death:
            death = take_back_teardown(events, death)
        last = None if death else last_teardown(events)
        replay(config, events[: last[0]] if last else events, items, started=True)
        if death:
            return death
        if last:
            self._finish(item, nextitem, unpack_report(config, last[1]))
            replay(config, events[last[0] + 1 :], items)
        _obey_stops(item.session, events)
        if not last and not self._cancellation.signal:
            fail_in_setup(item, nextitem, self._why_not_run(events))
        return None

    def _joins(self, nextitem: pytest.Item, plan: Plan) -> bool:
        """Not if this process is about to tear down a fixture that the child has inherited."""
        if isinstance(plan.group.node, pytest.Item) or not self._isolates(nextitem) or would_tear_down_for(nextitem):
            return False
        try:
            return plan_for(nextitem).group == plan.group
        except ValueError:  # That is reported in its turn.
            return False

    def _finish(self, item: pytest.Item, nextitem: pytest.Item | None, report: pytest.TestReport) -> None:
        """The child has torn down what it set up. What the tests before it left is for this process to end."""
        if has_anything_set_up(item.session):
            if self._recorder:
                self._recorder.progress.enter(Phase.TEARDOWN)
                self._recorder.set_limit(self._recorder.timeout)
            following = None if item.session.shouldfail or item.session.shouldstop else nextitem
            call = pytest.CallInfo.from_call(
                lambda: tear_down_for(item, following), "teardown", reraise=(pytest.exit.Exception, KeyboardInterrupt)
            )
            own = pytest.TestReport.from_item_and_call(item, call)
            report.sections += own.sections
            if own.failed:
                report.longrepr = f"{report.longrepr}\n\n{own.longrepr}" if report.failed else own.longrepr
                report.outcome = "failed"
        item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)

    def _why_not_run(self, events: list[Event]) -> str:
        shared = self.children.shared
        if errno := shared.progress.write_error:
            return f"The outcome of this isolated test is unknown: its {journal.no_room(shared, errno)}."
        if any(isinstance(event, journal.Began) for event in events):
            return "This isolated test began, and its process ended without a report."
        errors = [str(field_of(event.report, "longrepr")) for event in events if isinstance(event, journal.Collected)]
        hint = "Its id must be the same in each process, and its conftest must load there."
        return "\n".join(["The new interpreter did not run this isolated test.", *(errors or [hint])])


def _report_death(item: pytest.Item, nextitem: pytest.Item | None, isolation: Isolation, death: Death) -> bool:
    """True when a rerun plugin asks for another attempt."""
    from ..outcome.report_crash import AnotherAttempt, Reenactment

    def leave_it_to_a_child(_: int) -> None:
        raise AnotherAttempt("")

    expected = isolation.is_expected(death.crash)
    if isolation.expect and not expected:
        note = f"The test was expected to die of {isolation.expectation}, in its call."
        death = death._replace(crash=replace(death.crash, notes=(note, *death.crash.notes)))
    try:
        Reenactment(item, death.attempt, death, leave_it_to_a_child, expected, logs_start=False).play(nextitem)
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
