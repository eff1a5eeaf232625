"""In the parent of an isolated test: starts its child, watches it, and reports what happened there."""

from __future__ import annotations

from dataclasses import replace

import pytest

from ..child.ending import death_of
from ..child.isolated import run_in_forked_child
from ..child.launcher import Launcher
from ..child.recorder import recorder_of
from ..compat.adapters import adapters_of
from ..compat.capture import seek_to_end_of_log_file
from ..compat.fixtures import has_anything_set_up, tear_down_for
from ..compat.invocation import invocation_of
from ..compat.options import pinned_options
from ..compat.serialize import field_of, unpack_report
from ..compat.temp_folders import allow_folders_of_others, basetemp
from ..ipc import journal
from ..ipc.cancel import Cancellation
from ..ipc.child_spec import Isolation
from ..ipc.death import Death
from ..ipc.journal import Event
from ..ipc.status import Phase
from ..outcome.history import last_teardown, take_back_teardown
from ..outcome.replay import replay
from ..outcome.report_crash import AnotherAttempt, Reenactment, fail_in_setup
from ..settings import SETTINGS
from ..system.forking import fork_hazard
from ..system.process import Process
from ..system.threads import has_own_threads
from .marker import isolation_of

__tracebackhide__ = True


class Isolator:
    """Made before the first test, whose patches would reach pytest's temporary folders and our imports."""

    def __init__(self, config: pytest.Config) -> None:
        self._config, self._recorder = config, recorder_of(config)
        self._cancellation = Cancellation(self._recorder.progress if self._recorder else None)
        self._launcher = Launcher(
            config, self._cancellation, self._recorder.spec.run_folder if self._recorder else None
        )
        self._launcher.import_ahead()
        self._last_child: Process | None = None
        # Made here, or each child would make its own and remove those of the others.
        self._basetemp, self._pinned_options = basetemp(config), pinned_options(config)
        allow_folders_of_others(config)
        config.add_cleanup(self._launcher.close)
        config.add_cleanup(self.reap)

    def run(self, item: pytest.Item, nextitem: pytest.Item | None, death: Death | None) -> None:
        """`death` is one that an earlier parent of this test has died."""
        try:
            isolation = isolation_of(item)
        except ValueError as error:
            fail_in_setup(item, nextitem, f"@pytest.mark.isolate: {error}")
            return
        for adapter in adapters_of(self._config):
            adapter.ran_elsewhere([item.nodeid])
        death = death or self._attempt(item, nextitem, isolation, 0)
        while death and _report_death(item, nextitem, isolation, death) and not self._cancellation.signal:
            death = self._attempt(item, nextitem, isolation, death.attempt)
        if self._cancellation.signal:
            raise KeyboardInterrupt(f"cancelled by {self._cancellation.signal.name}")

    def reap(self) -> None:
        """Before a test runs in this process, which is not to find a child of ours."""
        if self._last_child:
            self._last_child.wait()
        self._last_child = None

    def _attempt(
        self, item: pytest.Item, nextitem: pytest.Item | None, isolation: Isolation, attempts_done: int
    ) -> Death | None:
        config, shared, items = self._config, self._launcher.shared, {item.nodeid: item}
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        pid, returncode = self._run_child(item, isolation, attempts_done)
        death = death_of(shared, pid, returncode, invocation_of(config), item.nodeid)
        events, _ = journal.read_events(shared)
        if death:
            death = take_back_teardown(events, death._replace(isolation=isolation))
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

    def _run_child(self, item: pytest.Item, isolation: Isolation, attempts_done: int) -> tuple[int, int]:
        config, launcher = self._config, self._launcher
        launcher.shared.clear()
        launcher.shared.journal.cut()
        spec = launcher.spec(
            "isolate",
            files=(str(item.path),),
            nodeids=(item.nodeid,),
            isolation=isolation,
            attempts_done=attempts_done,
            basetemp=self._basetemp,
            pinned_options=self._pinned_options,
        )
        forks = isolation.start == "fork" or (isolation.start == "auto" and not isolation.env and not fork_hazard())
        if self._recorder:
            may_prompt = config.stash[SETTINGS].gdb_mode == "prompt" or config.getoption("usepdb", False)
            self._recorder.progress.interactive = may_prompt
        with self._cancellation.listening():
            process = self._fork() if forks else launcher.spawn(spec, isolation.env)
            if process:
                self.reap()
                self._last_child = process
                returncode = launcher.watch(process)
        if process is None:
            run_in_forked_child(item, spec, launcher.shared)
        for adapter in adapters_of(config):
            adapter.after_child()
        if not forks:
            seek_to_end_of_log_file(config)
        return process.pid, returncode

    def _fork(self) -> Process | None:
        for adapter in adapters_of(self._config):
            adapter.before_fork()
        process = self._launcher.fork()
        if process:
            self._launcher.shared.oversight.forked_from_threads = has_own_threads()
        return process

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
        shared = self._launcher.shared
        if errno := shared.progress.write_error:
            return f"The outcome of this isolated test is unknown: its {journal.no_room(shared, errno)}."
        if any(isinstance(event, journal.Began) for event in events):
            return "This isolated test began, and its process ended without a report."
        errors = [str(field_of(event.report, "longrepr")) for event in events if isinstance(event, journal.Collected)]
        hint = "Its id must be the same in each process, and its conftest must load there."
        return "\n".join(["The new interpreter did not run this isolated test.", *(errors or [hint])])


def _report_death(item: pytest.Item, nextitem: pytest.Item | None, isolation: Isolation, death: Death) -> bool:
    """True when a rerun plugin asks for another attempt."""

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
