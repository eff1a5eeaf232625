"""In a watched process that runs a whole session: keeps the board current outside the tests."""

from __future__ import annotations

import sys
from typing import Any

import pytest

from ..capture.board import COLLECT, EXIT, LONGEST_NODEID, SESSION, Status
from ..capture.programs import on_exec
from ..capture.stdlib import atexit, open, os
from . import journal, private
from .adapters.junit import drop_unfinished_cases
from .invocation import invocation_of
from .options import pinned_options
from .packing import pack_report
from .private import Proceed
from .recorder import Recorder

__tracebackhide__ = True


class Lifecycle:
    def __init__(self, config: pytest.Config, recorder: Recorder) -> None:
        self._config, self._recorder = config, recorder
        self._pid = os.getpid()
        recorder.set_limit(recorder.timeout)
        config.add_cleanup(self._finish)
        self._stop_noting_exec = on_exec(self._note_exec)
        private.intercept(
            config,
            {
                "pytest_cmdline_main": self._main,
                "pytest_sessionstart": self._start_session,
                "pytest_make_collect_report": self._collect,
                "pytest_collectreport": self._log_collect_report,
                "pytest_runtestloop": self._loop,
                "pytest_keyboard_interrupt": self._interrupt,
                "pytest_sessionfinish": self._finish_session,
            },
        )

    @property
    def _status(self) -> Status:
        return self._recorder.status

    def _note_exec(self, replaced: bool) -> None:
        """A conftest may start pytest again in its own place. A test that does so has ended the run."""
        order = self._recorder.order
        if order.role == "guard" and order.restarted_from is None and self._status.phase < SESSION:
            self._status.replaced = replaced

    def _main(self, proceed: Proceed, _: object) -> Any:
        exit_status = proceed()
        if isinstance(exit_status, int) and os.getpid() == self._pid:
            self._note_exit_status(exit_status)
            self._status.exits_with_status = self._recorder.order.owns_process
        return exit_status

    def _start_session(self, proceed: Proceed, _: object) -> Any:
        recorder = self._recorder
        recorder.arming.reclaim()
        recorder.keep_log_records()
        private.allow_folders_of_others(self._config)
        private.on_basetemp_made(self._config, lambda path: recorder.journal.add(journal.BASETEMP, path))
        recorder.journal.add(journal.PINNED, pinned_options(self._config))
        recorder.journal.add(journal.INVOCATION, invocation_of(self._config))
        result = proceed()
        self._enter(COLLECT, b"", 0)
        return result

    def _collect(self, proceed: Proceed, arguments: dict[str, Any]) -> Any:
        collector = arguments["collector"]
        outer = self._status.nodeid
        # The session's own collection spans many imports.
        limit = 0 if isinstance(collector, pytest.Session) else self._recorder.timeout
        self._enter(COLLECT, collector.nodeid.encode("utf-8", "replace")[:LONGEST_NODEID], limit)
        try:
            report = proceed()
        finally:
            self._enter(COLLECT, outer, 0)
        if isinstance(collector, pytest.File) and not report.failed:
            self._recorder.journal.add(journal.IMPORTED, collector.nodeid)
        return report

    def _log_collect_report(self, proceed: Proceed, arguments: dict[str, Any]) -> Any:
        if not arguments["report"].passed:
            self._recorder.journal.add(journal.COLLECTED, pack_report(self._config, arguments["report"]))
        return proceed()

    def _loop(self, proceed: Proceed, arguments: dict[str, Any]) -> Any:
        recorder = self._recorder
        if recorder.order.role == "guard" and recorder.order.restarted_from is None:
            recorder.journal.add(journal.ORDER, [item.nodeid for item in arguments["session"].items])
        self._stop_noting_exec()
        self._enter(SESSION, b"", 0)
        recorder.arming.catch_exit()
        return proceed()

    def _interrupt(self, proceed: Proceed, _: object) -> Any:
        self._status.interrupted = True
        return proceed()

    def _finish_session(self, proceed: Proceed, arguments: dict[str, Any]) -> Any:
        self._enter(EXIT, b"", self._recorder.timeout)
        self._status.interactive = False
        drop_unfinished_cases(private.junit_log(self._config))
        result = proceed()
        self._note_exit_status(arguments["session"].exitstatus)
        self._status.reported = True
        self._recorder.set_limit(self._recorder.timeout)
        return result

    def _note_exit_status(self, exit_status: int) -> None:
        # A worker's status travels in xdist's own messages.
        self._status.exit_status = 0 if self._recorder.order.role == "worker" else exit_status & 0xFF

    def _finish(self) -> None:
        if os.getpid() != self._pid:  # A test's forked process has run on to here.
            return
        owned = self._recorder.order.owns_process
        Recorder.is_running = False
        self._recorder.arming.arm()  # pytest has just disabled faulthandler.
        self._recorder.arming.wait_if_dying()
        # A worker now waits until xdist's controller lets it go.
        self._enter(EXIT, b"", self._recorder.timeout if owned and self._recorder.order.role != "worker" else 0)
        self._status.interactive = not owned  # What Ctrl-C means is now for the caller to say.
        self._status.finished = True
        atexit.register(self._shut_down)

    def _shut_down(self) -> None:
        """There is no capture any more, so the last words of a destructor go by way of the watcher."""
        if os.getpid() == self._pid and self._recorder.order.contact and not Recorder.is_running:
            self._recorder.set_limit(self._recorder.timeout)
            try:
                sys.stderr.flush()
                with open(self._recorder.board.path("stderr"), "wb") as file:
                    self._status.relays_stderr = True
                    os.dup2(file.fileno(), 2)
            except (OSError, ValueError):
                pass

    def _enter(self, phase: int, nodeid: bytes, limit: float) -> None:
        self._status.phase, self._status.nodeid, self._status.others_output = phase, nodeid, 0
        self._recorder.set_limit(limit)
