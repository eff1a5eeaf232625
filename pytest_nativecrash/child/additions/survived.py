"""Adds to a report the crashes that its process survived: native errors raised as exceptions, and subprocesses."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import pytest

from ...compat.invocation import invocation_of
from ...ipc.status import wait_for_watcher
from ...system.debug_log import ignoring
from ...system.stdlib import signal
from ..recorder import Recorder, recorder_of

if TYPE_CHECKING:
    from ...model import Crash

__tracebackhide__ = True


def add_native_error(
    config: pytest.Config, report: pytest.TestReport | pytest.CollectReport, error: BaseException, phase: str
) -> None:
    crash = None
    # The test has failed anyway, and no more than an addition to its report is at stake.
    with ignoring(Exception):
        from ...outcome.raised import native_error

        crash = native_error(error, report.nodeid, phase, invocation_of(config))
    if crash:
        from ...outcome.failure import attach

        attach(config, report, [crash])


def add_subprocess_crashes(config: pytest.Config, report: pytest.TestReport, recorder: Recorder) -> None:
    if crashes := _take_subprocess_crashes(config, report, recorder):
        from ...outcome.failure import attach

        attach(config, report, crashes)


def add_forked_death(config: pytest.Config, report: pytest.TestReport, signal_number: int) -> None:
    """Make the death of a process in which pytest-forked ran a test into that test's own crash."""
    recorder = recorder_of(config)
    crashes = _take_subprocess_crashes(config, report, recorder) if recorder else []
    if not crashes:
        return
    from ...outcome.failure import attach

    # The others are of that process's own subprocesses, as is the last one if the process died unseen.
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
    if shared.oversight.inspecting:
        wait_for_watcher(lambda: not shared.oversight.inspecting)
    has_news = progress.has_posted or progress.inbox_read < shared.oversight.inbox_size
    if not has_news or not recorder.is_in_own_process:
        return []
    from ...outcome.output import SCANNED_BYTES
    from ...outcome.records import subprocess_records

    progress.has_posted = False  # This comes before the reading, since another thread may post meanwhile.
    observations, progress.inbox_read = shared.inbox.read(progress.inbox_read)
    output = report.capstderr[-SCANNED_BYTES:].split("\n")
    return subprocess_records(shared, observations, invocation_of(config), output)
