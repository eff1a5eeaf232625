"""Adds to a test's report the crashes that its process has survived.

These are sanitizers' reports, native errors that were raised as exceptions, and the deaths of subprocesses. One hook
wrapper adds them all, since each wrapper costs time in every phase of every test.
"""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import replace
from typing import TYPE_CHECKING

import pytest

from ..integration.fixtures import add_teardown, report_of_teardown
from ..integration.hooks import outermost
from ..integration.options import invocation_of
from ..process.channel import FinishReading, ask
from ..process.debug_log import ignoring
from ..process.stdlib import signal
from ..settings import SETTINGS
from .recorder import Recorder, recorder_of
from .restart_on import note_replacement, why_restart
from .whereabouts import WhereaboutsKeeper

if TYPE_CHECKING:
    from ..model import Crash

__tracebackhide__ = True


# Output with none of these is not given to the parsers.
_SIGNS = (": runtime error: ", "Sanitizer: ")


class Additions:
    def __init__(self, config: pytest.Config) -> None:
        self._config, settings = config, config.stash[SETTINGS]
        #: If this is false, only the reports of isolated tests get additions.
        self._are_for_all = bool(settings.guard or settings.json_path)
        config.pluginmanager.register(WhereaboutsKeeper(config))

    @outermost
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        config, recorder = self._config, recorder_of(self._config)
        if not (recorder or self._are_for_all):
            return report
        if report.sections:
            add_sanitizer_reports(config, report)
        if call.excinfo and report.failed:
            add_native_error(config, report, call.excinfo.value, report.when)
        if recorder:
            if recorder.may_have_subprocess_crashes:
                add_subprocess_crashes(config, report, recorder)
            recorder.note_made(report, call.excinfo.value if call.excinfo else None)
        if recorder and call.excinfo and (cause := why_restart(config, call.excinfo.value)):
            recorder.needs_replacing = True
            note_replacement(report, cause)
        if recorder and recorder.needs_replacing and report.when == "teardown":
            # No later test will tear the rest down. An error in there is not one that this test's xfail excuses.
            add_teardown(report, report_of_teardown(item, None))
        return report

    @outermost
    def pytest_make_collect_report(self) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        error = getattr(getattr(report, "call", None), "excinfo", None)
        if report.failed and error and (recorder_of(self._config) or self._are_for_all):
            add_native_error(self._config, report, error.value, "collect")
        return report


def add_sanitizer_reports(config: pytest.Config, report: pytest.TestReport) -> None:
    mode = config.stash[SETTINGS].sanitizers
    stderr = dict(report.sections).get(f"Captured stderr {report.when}", "")
    if mode == "off" or not any(sign in stderr for sign in _SIGNS):
        return
    from ..outcome.failure import attach
    from ..outcome.sanitizers import fail_for, survived_reports

    if crashes := survived_reports(stderr, report, invocation_of(config)):
        if mode == "fail":
            fail_for(crashes[0], report)
        attach(config, report, crashes)


def add_native_error(
    config: pytest.Config, report: pytest.TestReport | pytest.CollectReport, error: BaseException, phase: str
) -> None:
    crash = None
    # The test has failed anyway, and no more than an addition to its report is at stake.
    with ignoring(Exception):
        from ..outcome.raised import native_error

        crash = native_error(error, report.nodeid, phase, invocation_of(config))
    if crash:
        from ..outcome.failure import attach

        attach(config, report, [crash])


def add_subprocess_crashes(config: pytest.Config, report: pytest.TestReport, recorder: Recorder) -> None:
    if crashes := _take_subprocess_crashes(config, report, recorder):
        from ..outcome.failure import attach

        attach(config, report, crashes)


def add_forked_death(config: pytest.Config, report: pytest.TestReport, signal_number: int) -> None:
    """Make the death of a process in which pytest-forked ran a test into that test's own crash."""
    recorder = recorder_of(config)
    crashes = _take_subprocess_crashes(config, report, recorder) if recorder else []
    if not crashes:
        return
    from ..outcome.failure import attach

    # The others are crashes of that process's subprocesses, as is the last one if the process died unseen.
    *others, last = crashes
    name = next((known.name for known in signal.Signals if known == signal_number), None)
    if last.signal == name and not last.command:
        functions = {frame.function for frame in last.frames}
        phase = next((when for when in ("setup", "teardown") if f"pytest_runtest_{when}" in functions), "call")
        # pytest-forked has put "???" there, which the XML shows as an error in the setup.
        report.when = phase  # type: ignore[assignment]
        crashes = [replace(last, process="test", phase=phase), *others]
    attach(config, report, crashes)


def _take_subprocess_crashes(config: pytest.Config, report: pytest.TestReport, recorder: Recorder) -> list[Crash]:
    shared, progress = recorder.shared, recorder.progress
    if shared.watcher.inspecting:
        ask(recorder.spec.contact, FinishReading())
    if not recorder.may_have_subprocess_crashes or not recorder.is_in_own_process:
        return []
    from ..outcome.output import SCANNED_BYTES
    from ..outcome.records import subprocess_records

    progress.has_posted = False  # This comes before the reading, since another thread may post meanwhile.
    observations, progress.inbox_read = shared.inbox.read(progress.inbox_read)
    output = report.capstderr[-SCANNED_BYTES:].split("\n")
    return subprocess_records(shared, observations, invocation_of(config), output)
