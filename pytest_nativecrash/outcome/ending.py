"""Tells how a child has ended, whoever started it."""

from __future__ import annotations

from dataclasses import replace

from ..backend import backend
from ..process.checks import log_path
from ..process.invocation import Invocation
from ..process.journal import Began, Death, read_events
from ..process.shared_state import SharedState
from ..process.status import Stage
from ..process.stdlib import os


def death_of(
    shared: SharedState,
    pid: int,
    returncode: int,
    invocation: Invocation,
    only_test: str | None = None,
    journal_start: int = 0,
) -> Death | None:
    """Return None if the child ended as it should. `journal_start` is where its own events begin."""
    if not os.path.exists(log_path(shared.folder, pid)):
        return _death_of(shared, pid, returncode, invocation, only_test, journal_start)
    from .findings import post_last_findings, with_findings

    findings = post_last_findings(shared, pid)
    death = _death_of(shared, pid, returncode, invocation, only_test, journal_start)
    return death and with_findings(death, findings, invocation)


def _death_of(
    shared: SharedState, pid: int, returncode: int, invocation: Invocation, only_test: str | None, journal_start: int
) -> Death | None:
    progress = shared.progress
    as_announced = progress.has_finished and returncode == progress.exit_status and not shared.observed
    if as_announced or progress.stage == Stage.REPLACED:
        return None
    if progress.stage == Stage.RETIRED and returncode == 0 and not shared.observed:
        _end_dependants(pid, shared)
        return None
    from .conclude import conclude
    from .history import as_journaled

    events, end = read_events(shared, journal_start)
    shared.journal.cut(end)  # A torn event would hide those that are added later.
    if progress.stage == Stage.REENACTING and events and isinstance(events[-1], Began):
        progress.stage = Stage.WORKING  # It had gone on to the next test, and not yet said so in its status.
    death = conclude(shared, returncode, events, invocation, only_test)
    if death is None:
        return None
    _end_dependants(pid, shared)
    if backend.can_trace and not (shared.observed or progress.expected_death or death.crash.signal == "SIGKILL"):
        shared.watcher.traces = True  # It has died unseen, so the rest of the run is traced.
    resident = death.crash.resident_bytes or shared.watcher.resident_bytes or None
    death = death._replace(crash=replace(death.crash, resident_bytes=resident))
    return death if progress.write_error else as_journaled(death, events)


def _end_dependants(pid: int, shared: SharedState) -> None:
    """Kill the child's servers and workers, which nobody is left to stop, unless its watcher has done so."""
    if not shared.observed:
        backend.end_tree(pid, shared.folder)
