"""Adds to a report the crashes that its process survived: native errors raised as exceptions, and subprocesses."""

from __future__ import annotations

import pytest

from ...compat.invocation import invocation_of
from ...system.debug_log import ignoring
from ...system.stdlib import time
from ..recorder import Recorder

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
    shared, progress = recorder.shared, recorder.progress
    while shared.oversight.inspecting:
        time.sleep(0.005)
    if progress.inbox_read >= max(shared.oversight.inbox_size, progress.inbox_posted) or not recorder.is_in_own_process:
        return
    from ...outcome.failure import attach
    from ...outcome.output import SCANNED_BYTES
    from ...outcome.records import subprocess_records

    observations, progress.inbox_read = shared.inbox.read(progress.inbox_read)
    output = report.capstderr[-SCANNED_BYTES:].split("\n")
    if crashes := subprocess_records(shared, observations, invocation_of(config), output):
        attach(config, report, crashes)
