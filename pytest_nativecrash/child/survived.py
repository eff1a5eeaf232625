"""Adds to a report the crashes that its process survived: native errors raised as exceptions, and subprocesses."""

from __future__ import annotations

from collections.abc import Generator
from typing import TYPE_CHECKING

import pytest

from ..compat.hooks import outermost
from ..compat.invocation import invocation_of
from ..settings import SETTINGS
from ..system.debug_log import ignoring
from ..system.stdlib import time
from .recorder import Recorder, recorder_of

if TYPE_CHECKING:
    from ..model import Crash

__tracebackhide__ = True


class Survived:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config

    @outermost
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        crashes = self._raised(call, report.nodeid, report.when) if report.outcome == "failed" else []
        recorder = recorder_of(self._config)
        if recorder and recorder.is_in_own_process:
            crashes += self._of_subprocesses(recorder, report)
            recorder.note_made(report)
        self._attach(report, crashes)
        return report

    @outermost
    def pytest_make_collect_report(self) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if report.failed and (call := getattr(report, "call", None)):
            self._attach(report, self._raised(call, report.nodeid, "collect"))
        return report

    def _attach(self, report: pytest.TestReport | pytest.CollectReport, crashes: list[Crash]) -> None:
        if crashes:
            from ..outcome.failure import attach

            attach(self._config, report, crashes)

    def _raised(self, call: pytest.CallInfo[None], nodeid: str, phase: str) -> list[Crash]:
        settings = self._config.stash[SETTINGS]
        if call.excinfo and (recorder_of(self._config) or settings.guard or settings.json_path):
            # The test has failed anyway, and no more than an addition to its report is at stake.
            with ignoring(Exception):
                from ..outcome.raised import native_error

                crash = native_error(call.excinfo.value, nodeid, phase, invocation_of(self._config))
                return [crash] if crash else []
        return []

    def _of_subprocesses(self, recorder: Recorder, report: pytest.TestReport) -> list[Crash]:
        shared, progress = recorder.shared, recorder.progress
        while shared.oversight.inspecting:
            time.sleep(0.005)
        if progress.inbox_read >= max(shared.oversight.inbox_size, progress.inbox_posted):
            return []
        from ..outcome.output import SCANNED_BYTES
        from ..outcome.records import subprocess_records

        observations, progress.inbox_read = shared.inbox.read(progress.inbox_read)
        output = report.capstderr[-SCANNED_BYTES:].split("\n")
        return subprocess_records(shared, observations, invocation_of(self._config), output)
