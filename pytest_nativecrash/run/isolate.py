"""In the parent of an isolated test: starts its child, watches it, and reports what happened there."""

from __future__ import annotations

import importlib
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pytest

from ..capture import CAN_HOLD
from ..capture.board import TEARDOWN, Board
from ..capture.cancel import Cancellation
from ..capture.process import Process
from ..capture.stdlib import os, shutil
from ..capture.watcher import Watcher
from . import journal, private
from .forking import fork, fork_hazard
from .history import last_teardown, take_back_teardown
from .isolated import FORKING_PLUGINS, run_in_forked_child
from .journal import Event
from .marker import Isolation, isolation_of
from .options import pinned_options
from .order import Order
from .packing import field_of, unpack_report
from .preflight import new_board, watch_options
from .private import Proceed
from .replay import replay

if TYPE_CHECKING:
    from .death import Death
    from .runner import Runner

__tracebackhide__ = True


class Isolator:
    def __init__(self, runner: Runner) -> None:
        self._runner, self._config = runner, runner.config
        self._board = new_board(runner.recorder.order.run_folder if runner.recorder else None)
        self._pid = os.getpid()
        # Made here, or each child would make its own and remove those of the others.
        self._basetemp = private.basetemp(self._config)
        preload = ("..capture.coroner", ".death", ".reenact", ".spawn")
        for name in preload if CAN_HOLD else preload[1:]:
            importlib.import_module(name, __package__)
        self._cancellation = Cancellation(runner.recorder.status if runner.recorder else None)
        self._watcher = Watcher.with_own_listener(watch_options(runner.settings), self._cancellation)
        self._last_child: Process | None = None
        self._config.add_cleanup(self._close)

    def run(self, proceed: Proceed, arguments: dict[str, Any], death: Death | None) -> None:
        """`death` is one that an earlier parent of this test has died."""
        item, nextitem = arguments["item"], arguments["nextitem"]
        try:
            isolation = isolation_of(item)
        except ValueError as error:
            self._refuse(item, nextitem, f"@pytest.mark.isolate: {error}")
            return
        self._runner.adapters.ran_elsewhere([item.nodeid])
        attempts_done = 0
        while True:
            death = death or self._attempt(proceed, arguments, isolation, attempts_done)
            if death is None or not self._report_death(proceed, arguments, isolation, death):
                break
            attempts_done, death = death.attempt, None
            if self._cancellation.signal:
                break
        if self._cancellation.signal:
            raise KeyboardInterrupt(f"cancelled by {self._cancellation.signal.name}")

    def reap(self) -> None:
        """Before a test runs in this process, which is not to find a child of ours."""
        if self._last_child:
            self._last_child.wait()
        self._last_child = None

    def _attempt(
        self, proceed: Proceed, arguments: dict[str, Any], isolation: Isolation, attempts_done: int
    ) -> Death | None:
        item, nextitem, board = arguments["item"], arguments["nextitem"], self._board
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        returncode, pid = self._run_child(proceed, arguments, isolation, attempts_done)
        events = journal.read_events(board.path("journal"))
        death = None
        if returncode or not board.status.finished or board.has_sighting:
            death = self._conclude(item, pid, returncode, events, isolation)
        if death:
            self._replay(item, events)
            return death
        last = last_teardown(events)
        self._replay(item, events[:last])
        if last is not None:
            self._finish(item, nextitem, unpack_report(self._config, events[last][1]))
            self._replay(item, events[last + 1 :])
        stops = [event for event in events if event[0] == journal.STOP]
        for _, how, reason, exit_status in stops:
            if how == "exit":
                pytest.exit(reason, exit_status)
            if how == "interrupt":
                raise KeyboardInterrupt(reason)
            setattr(item.session, how, reason)
        if last is None and not self._cancellation.signal:
            self._refuse(item, nextitem, _why_not_run(board, events))
        return None

    def _run_child(
        self, proceed: Proceed, arguments: dict[str, Any], isolation: Isolation, attempts_done: int
    ) -> tuple[int, int]:
        runner, board, item = self._runner, self._board, arguments["item"]
        board.clear(also=("journal",))
        order = Order(
            "isolate",
            board.address,
            self._watcher.contact,
            wait_for_gdb=runner.settings.gdb_mode == "attach",
            run_folder=runner.recorder.order.run_folder if runner.recorder else None,
            files=(str(item.path),),
            nodeids=(item.nodeid,),
            isolation=isolation,
            attempts_done=attempts_done,
            basetemp=self._basetemp,
            pinned_options=pinned_options(self._config),
        )
        forks = isolation.start == "fork" or (isolation.start == "auto" and not isolation.env and not fork_hazard())
        if runner.recorder:
            runner.recorder.status.interactive = runner.settings.gdb_mode == "prompt" or self._config.getoption(
                "usepdb", False
            )
        with self._cancellation.listening():
            process = self._fork() if forks else self._spawn(order, isolation)
            if process:
                self.reap()
                self._last_child = process
                returncode = self._watcher.watch(process, board)
        if process is None:
            self._watcher.disown()
            board.close()
            run_in_forked_child(runner, order, board, proceed, arguments)
        runner.adapters.after_child()
        if not forks:
            private.seek_to_end_of_log_file(self._config)
        return returncode, process.pid

    def _fork(self) -> Process | None:
        from ..capture.threads import has_own_threads

        self._runner.adapters.before_fork()
        process = fork()
        if process:
            self._board.status.forked_from_threads = has_own_threads()
        return process

    def _spawn(self, order: Order, isolation: Isolation) -> Process:
        from .spawn import spawn

        return spawn(self._config, order, isolation.env)

    def _conclude(
        self, item: pytest.Item, pid: int, returncode: int, events: list[Event], isolation: Isolation
    ) -> Death | None:
        from .death import conclude, end_dependants

        death = conclude(self._board, returncode, events, self._runner.invocation, item.nodeid)
        if death is None:
            return None
        end_dependants(pid, self._board)
        return take_back_teardown(events, death._replace(isolation=isolation))

    def _report_death(self, proceed: Proceed, arguments: dict[str, Any], isolation: Isolation, death: Death) -> bool:
        """True when a rerun plugin asks for another attempt."""
        from .reenact import AnotherAttempt, Reenactment

        def leave_it_to_a_child() -> None:
            raise AnotherAttempt("")

        expected = isolation.is_expected(death.crash)
        if isolation.expect and not expected:
            note = f"The test was expected to die of {isolation.expectation}, in its call."
            death = death._replace(crash=replace(death.crash, notes=(note, *death.crash.notes)))
        private.leave_out_modules(proceed, FORKING_PLUGINS)
        reenactment = Reenactment(
            arguments["item"], death.attempt, death, leave_it_to_a_child, expected, logs_start=False
        )
        try:
            reenactment.play(proceed, arguments["nextitem"])
        except AnotherAttempt:
            return True
        return False

    def _replay(self, item: pytest.Item, events: list[Event]) -> None:
        replay(self._config, events, {item.nodeid: item}, self._runner.adapters, started=True)

    def _finish(self, item: pytest.Item, nextitem: pytest.Item | None, report: pytest.TestReport) -> None:
        """The child has torn down what it set up. What the tests before it left is for this process to end."""
        if private.has_anything_set_up(item.session):
            if self._runner.recorder:
                self._runner.recorder.status.phase = TEARDOWN
                self._runner.recorder.set_limit(self._runner.settings.timeout)

            def tear_down() -> None:
                with private.capturing_teardown(item):
                    stopping = item.session.shouldfail or item.session.shouldstop
                    private.tear_down_for(item, None if stopping else nextitem)

            call = pytest.CallInfo.from_call(tear_down, "teardown", reraise=(pytest.exit.Exception, KeyboardInterrupt))
            own = pytest.TestReport.from_item_and_call(item, call)
            report.sections += own.sections
            if own.failed:
                report.longrepr = f"{report.longrepr}\n\n{own.longrepr}" if report.failed else own.longrepr
                report.outcome = "failed"
        item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)

    def _refuse(self, item: pytest.Item, nextitem: pytest.Item | None, message: str) -> None:
        from .reenact import fail_in_setup

        fail_in_setup(item, nextitem, message)

    def _close(self) -> None:
        if os.getpid() != self._pid:
            return
        self.reap()
        self._watcher.close()
        self._board.close()
        shutil.rmtree(self._board.folder, ignore_errors=True)


def _why_not_run(board: Board, events: list[Event]) -> str:
    if reason := journal.why_incomplete(board):
        return f"The outcome of this isolated test is unknown: its {reason}."
    if any(event[0] == journal.BEGIN for event in events):
        return "This isolated test began, and its process ended without a report."
    errors = [str(field_of(event[1], "longrepr")) for event in events if event[0] == journal.COLLECTED]
    hint = "Its id must be the same in each process, and its conftest must load there."
    return "\n".join(["The new interpreter did not run this isolated test.", *(errors or [hint])])
