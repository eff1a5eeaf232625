"""Diagnosis from inside a running pytest session, just before a failure is reported."""

from __future__ import annotations

import pytest

from ..child.borrowed_limits import stop_borrowed_limits
from ..child.recorder import recorder_of
from ..compat.capture import capture_suspended
from ..compat.invocation import invocation_of
from ..ipc.cancel import Cancellation
from ..ipc.death import Death
from ..ipc.journal import read_events
from ..model import Crash
from ..outcome.history import what_came_before
from ..report.safety import printable
from ..system.debug_log import ignoring
from ..system.stdlib import faulthandler, os
from .diagnostician import Diagnostician


def diagnose_in_session(config: pytest.Config, crash: Crash, death: Death | None) -> Crash:
    recorder = recorder_of(config)
    if recorder is None or recorder.spec.run_folder is None:  # an experiment itself, or a remote worker
        return crash
    if recorder.progress.interrupted or recorder.shared.oversight.winds_up:
        return crash
    if death is None or death.isolation:
        # It happened in this process, or in a child that began as its copy.
        events, _ = read_events(recorder.shared, recorder.journal_start)
        earlier, files = what_came_before(events, in_test=crash.phase != "collect")
        death = death or Death(crash, isolation=recorder.spec.isolation)
        death = death._replace(earlier=earlier + death.earlier, files=files)
    # The experiments' time is not the test's.
    limit = recorder.progress.limit
    recorder.set_limit(0)
    faulthandler.cancel_dump_traceback_later()
    if recorder.item and hasattr(config.hook, "pytest_timeout_cancel_timer"):
        config.hook.pytest_timeout_cancel_timer(item=recorder.item)
    stop_borrowed_limits(config)

    def say(text: str) -> None:
        # Not by the terminal reporter, which shows nothing in an xdist worker.
        with capture_suspended(config), ignoring(OSError):
            os.write(2, printable(f"{'' if said else os.linesep}{text}\n").encode())
        said.append(text)

    said: list[str] = []
    cancellation = Cancellation(recorder.progress)
    diagnostician = Diagnostician(config, invocation_of(config), recorder.spec.run_folder, say, cancellation)
    was_delegated, recorder.progress.delegated = recorder.progress.delegated, True
    diagnosed = diagnostician.diagnose(death._replace(crash=crash))
    recorder.progress.delegated = was_delegated
    if cancellation.signal and recorder.item:
        recorder.item.session.shouldstop = f"cancelled by {cancellation.signal.name}"
    recorder.set_limit(limit)
    return diagnosed
