"""In a watched process: keeps the board and the journal current, test by test."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import pytest

from ..capture.arming import Arming, arm
from ..capture.board import CALL, LONGEST_NODEID, SETUP, TEARDOWN, Board, Status
from ..capture.descriptor import Descriptor
from ..capture.programs import on_subprocess_end
from ..capture.stdlib import os, time
from . import journal, private
from .adapters import Adapters
from .order import Order
from .packing import pack_report, pack_warning
from .private import Proceed

__tracebackhide__ = True

_LOGGED_BIT = {"setup": 1 << SETUP, "call": 1 << CALL, "teardown": 1 << TEARDOWN}


class Recorder:
    #: True while a watched session runs in this process, so that a nested `pytest.main()` starts no guard.
    is_running = False

    def __init__(
        self, config: pytest.Config, order: Order, timeout: float, adapters: Adapters, board: Board | None
    ) -> None:
        self._config, self.timeout, self._adapters = config, timeout, adapters
        self._unlogged: dict[str, pytest.TestReport] = {}
        self.item: pytest.Item | None = None
        self._paused = self._after_subtest = False
        self.follow(order, board)
        Recorder.is_running = True
        on_subprocess_end(self._note_others_output)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._leave_board_to_parent)
        private.intercept(
            config,
            {
                "pytest_runtest_setup": self._setup,
                "pytest_runtest_call": self._call,
                "pytest_runtest_teardown": self._teardown,
                "pytest_runtest_logreport": self._log_report,
                "pytest_warning_recorded": self._record_warning,
                "pytest_enter_pdb": self._enter_pdb,
                "pytest_leave_pdb": self._leave_pdb,
            },
        )

    def follow(self, order: Order, board: Board | None) -> None:
        """Also how a forked child turns from its parent's board to its own."""
        self.order = order
        self.board = board or Board(order.board)
        self.status = self.board.status
        self.journal = journal.Journal(self.board)
        #: Where the events of this process begin.
        self.journal_start = os.fstat(self.journal.file.number).st_size
        self.arming: Arming = arm(self.board, order.contact, join=order.wait_for_gdb or order.role == "worker")
        self._log_copy: Descriptor | None = None
        # Other children report through their parent alone.
        self._reports_itself = order.role in ("guard", "worker")
        if not self._reports_itself:
            private.intercept(
                self._config, dict.fromkeys(("pytest_runtest_logstart", "pytest_runtest_logfinish"), _skip)
            )

    def _leave_board_to_parent(self) -> None:
        self.status = Status()

    def _note_others_output(self) -> None:
        if Recorder.is_running:
            self.status.others_output = self.board.size("stderr")

    def keep_output(self) -> None:
        flags = os.O_RDWR | os.O_CREAT | getattr(os, "O_BINARY", 0)
        self.status.captures = private.capture_into(self._config, lambda name: os.open(self.board.path(name), flags))

    def keep_log_records(self) -> None:
        private.copy_log_records(self._config, self._copy_log_record)

    def begin(self, item: pytest.Item, resumed: bool, runs_here: bool, limit: float | None = None) -> None:
        if not self.journal.file.is_intact():
            self.journal.file.reopen()
            self.arming.check()
        if self._log_copy:
            if self.board.size("log"):
                os.truncate(self.board.path("log"), 0)
            self._log_copy.close()
            self._log_copy = None
        nodeid = item.nodeid
        if resumed:
            self.journal.add(journal.RESUME)
        else:
            self.journal.add(journal.BEGIN, nodeid, runs_here)
        self.item = item
        status = self.status
        status.nodeid = nodeid.encode("utf-8", "replace")[:LONGEST_NODEID]
        status.phase, status.attempt, status.logged = SETUP, 0, 0
        status.reenacting, status.idle, status.interactive = resumed, False, False
        self.set_limit((limit or self.timeout) if runs_here else 0)

    def end(self) -> None:
        self.status.idle = True
        if self.status.limit:
            self.set_limit(0)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """For reports that are in the journal already."""
        self._paused = True
        try:
            yield
        finally:
            self._paused = False

    def note_made(self, report: pytest.TestReport) -> None:
        self._unlogged[report.when] = report

    def set_limit(self, seconds: float) -> None:
        # In this order, the watcher never sees the new limit with the old start.
        self.status.started = time.monotonic()
        self.status.limit = seconds
        self.arming.set_limit(seconds)

    def _setup(self, proceed: Proceed, _: object) -> Any:
        status = self.status
        status.phase, status.logged, status.reenacting = SETUP, 0, False
        status.attempt += 1
        status.others_output = 0
        self._unlogged.clear()
        return proceed()

    def _call(self, proceed: Proceed, _: object) -> Any:
        self.status.phase, self.status.others_output = CALL, 0
        return proceed()

    def _teardown(self, proceed: Proceed, _: object) -> Any:
        for report in self._unlogged.values():
            self.journal.add(journal.MADE, pack_report(self._config, report))
        self.status.phase, self.status.others_output = TEARDOWN, 0
        return proceed()

    def _log_report(self, proceed: Proceed, arguments: dict[str, Any]) -> Any:
        if self._paused:
            return proceed()
        report = arguments["report"]
        when = report.when
        if when == "teardown" and self.item is not None:
            for name, state in self._adapters.save(self.item):
                self.journal.add(journal.STATE, name, state)
        is_subtest = type(report) is not pytest.TestReport and private.is_subtest(report)
        if self._after_subtest and not is_subtest:
            self.journal.add(journal.STATE, *self._adapters.save_subtests(report))
        self._after_subtest = is_subtest
        # Before the other plugins see it: one of them may crash, and the terminal changes some outcomes.
        self.journal.add(journal.REPORT, pack_report(self._config, report))
        if not is_subtest:
            self.status.logged |= _LOGGED_BIT.get(when, 0)
        self._unlogged.pop(when, None)
        return proceed() if self._reports_itself else []

    def _record_warning(self, proceed: Proceed, arguments: dict[str, Any]) -> Any:
        # Warnings of other moments come again by themselves in a new child.
        if arguments["when"] == "runtest" and not self._paused:
            self.journal.add(journal.WARNING, pack_warning(arguments))
        return proceed() if self._reports_itself else []

    def _copy_log_record(self, text: str) -> None:
        with contextlib.suppress(OSError):
            self._log_copy = self._log_copy or self.board.appender("log")
            self._log_copy.write(text.encode("utf-8", "replace") + b"\n")

    def _enter_pdb(self, proceed: Proceed, _: object) -> Any:
        self.set_limit(0)
        self.status.interactive = True
        return proceed()

    def _leave_pdb(self, proceed: Proceed, _: object) -> Any:
        self.status.interactive = False
        return proceed()


def _skip(*_: object) -> list[object]:
    return []
