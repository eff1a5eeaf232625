"""Diagnosis from inside a running pytest session, just before a failure is reported."""

from __future__ import annotations

import contextlib

import pytest

from ..capture.cancel import Cancellation
from ..capture.stdlib import faulthandler, os
from ..model import Crash
from ..report.safety import printable
from ..run import journal, private
from ..run.death import Death, what_came_before
from ..run.runner import runner_of
from . import Diagnostician


def diagnose_in_session(config: pytest.Config, crash: Crash, death: Death | None) -> Crash:
    runner = runner_of(config)
    recorder = runner.recorder
    if recorder is None or recorder.order.run_folder is None or recorder.status.interrupted:
        return crash  # an experiment itself, a remote worker, or a run that is being cancelled
    if death is None or death.isolation:
        # It happened in this process, or in a child that began as its copy.
        events = journal.read_events(recorder.board.path("journal"), recorder.journal_start)
        earlier, files = what_came_before(events, in_test=crash.phase != "collect")
        death = (death or Death(crash, isolation=recorder.order.isolation))._replace(earlier=earlier, files=files)
    # The experiments' time is not the test's.
    limit = recorder.status.limit
    recorder.set_limit(0)
    faulthandler.cancel_dump_traceback_later()
    if recorder.item and hasattr(config.hook, "pytest_timeout_cancel_timer"):
        config.hook.pytest_timeout_cancel_timer(item=recorder.item)

    def say(text: str) -> None:
        # Not by the terminal reporter, which shows nothing in an xdist worker.
        with private.capture_suspended(config), contextlib.suppress(OSError):
            os.write(2, printable(f"{'' if said else os.linesep}{text}\n").encode())
        said.append(text)

    said: list[str] = []
    cancellation = Cancellation(recorder.status)
    diagnostician = Diagnostician(config, runner.invocation, recorder.order.run_folder, say, cancellation)
    diagnosed = diagnostician.diagnose(death._replace(crash=crash))
    if cancellation.signal and recorder.item:
        recorder.item.session.shouldstop = f"cancelled by {cancellation.signal.name}"
    recorder.set_limit(limit)
    return diagnosed
