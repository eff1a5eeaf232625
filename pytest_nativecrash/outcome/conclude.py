"""Makes the record of a child's death from its exit status and from what it shared with its watcher."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..analysis.hangs import is_blocked_at_exit
from ..analysis.merge import Source, merge, merge_printed
from ..backend import backend
from ..evidence import NO_FRAMES, Evidence
from ..integration.serialize import field_of, has_passed, phase_of
from ..logs import read_python_stacks, read_traces
from ..model import STUCK_KINDS, Crash
from ..process.invocation import Invocation
from ..process.journal import (
    Began,
    Configured,
    Death,
    Event,
    HeldBack,
    LeftThread,
    Logged,
    MarkedXfail,
    read_whereabouts,
)
from ..process.observation import Observation, observe
from ..process.shared_state import SharedState
from ..process.status import Phase
from ..process.stdlib import os, signal, time
from .history import what_came_before
from .messages import with_message
from .output import SCANNED_BYTES, dump_of, last_errors, last_log_records, last_output, printed_lines
from .places import in_doctest
from .records import observed_record, subprocess_records

_FLUSH_FAILED = 120  # Python's own exit status when it cannot flush at shutdown
_TSAN_STATUS = 66
_TSAN_OPTION = re.compile(r"\bexitcode=(\d+)")
_TSAN_COUNT = re.compile(rb"ThreadSanitizer: reported (\d+) warnings")
_TSAN_WARNING = "WARNING: ThreadSanitizer: "
_SILENT_KINDS = (
    "segfault",
    "stack-overflow",
    "bus-error",
    "arithmetic-error",
    "illegal-instruction",
    "timeout",
    "killed",
)


def conclude(
    shared: SharedState, returncode: int, events: Sequence[Event], invocation: Invocation, only_test: str | None
) -> Death | None:
    """Return the child's death, or None if it ended as it should. `events` are those that this child wrote.

    In a child that is started for `only_test`, start-up is part of that test's setup and shutdown of its teardown.
    """
    progress = shared.progress
    observation: Observation | None = next(iter(shared.observed.read()[0]), None)
    if _ended_well(shared, returncode, observation):
        return None
    races = None if observation else _races_told_at_exit(shared, returncode)
    if races is not None and _are_reported(races, shared, events):
        return None
    seen = Evidence(kind="sanitizer", message=f"ThreadSanitizer: reported {races} warnings") if races else Evidence()
    observation = observation or observe(shared, seen)
    of_subprocesses, _ = shared.inbox.read(progress.inbox_read)
    evidence = _evidence(shared, returncode, observation, of_subprocesses)
    if evidence is None:
        return None
    invocation = next((event.invocation for event in reversed(events) if isinstance(event, Configured)), invocation)
    if progress.write_error:  # The journal's last test is not the one that died.
        events = []

    phase, nodeid = observation.phase, observation.nodeid
    if only_test:
        phase, nodeid = min(max(phase, Phase.SETUP), Phase.TEARDOWN), only_test
    of_test = _of_last_test(events) if phase.in_test else []
    if of_test and isinstance(of_test[0], Began):
        nodeid = of_test[0].nodeid  # The status has room for only so much of it.
    reports = [event.report for event in of_test if isinstance(event, Logged | HeldBack)]
    if phase.in_test and progress.has_logged(phase):
        phase = _next_phase(phase, reports)
    sections = [section for report in reports[-2:] for section in field_of(report, "sections")]

    whereabouts = read_whereabouts(shared)
    evidence = _with_blocking_threads(in_doctest(evidence, whereabouts.doctest), whereabouts.threads)
    evidence = replace(evidence, subtest=whereabouts.subtest, subtest_parameters=whereabouts.subtest_parameters)
    crash = observed_record(observation._replace(evidence=evidence, phase=phase, nodeid=nodeid), "test", invocation)
    notes = crash.notes + _what_is_missing(crash, shared, evidence)
    return Death(
        replace(crash, notes=notes, output=last_output(shared, observation, sections, crash)),
        tuple(subprocess_records(shared, of_subprocesses, invocation)),
        max(progress.attempt, 1),
        frozenset(done.name.lower() for done in Phase if progress.has_logged(done)),
        tuple(event.report for event in of_test[-3:] if isinstance(event, HeldBack)),
        time.monotonic() - progress.started if progress.started else 0.0,
        *what_came_before(events, phase.in_test),
        invocation=invocation,
        xfail=next((event.mark for event in reversed(of_test) if isinstance(event, MarkedXfail)), None),
    )


def _races_told_at_exit(shared: SharedState, returncode: int) -> int | None:
    """Return ThreadSanitizer's count of warnings if it has replaced the exit status, or 0 if the count is lost."""
    chosen = _TSAN_OPTION.findall(os.environ.get("TSAN_OPTIONS", ""))
    if not shared.progress.means_to_exit or returncode != (int(chosen[-1]) if chosen else _TSAN_STATUS):
        return None
    count = _TSAN_COUNT.search(shared.tail("stderr", SCANNED_BYTES))
    return int(count[1]) if count else 0


def _are_reported(races: int, shared: SharedState, events: Sequence[Event]) -> bool:
    """Tell whether each of ThreadSanitizer's warnings has come out with a test's report."""
    if _TSAN_WARNING.encode() in shared.tail("stderr", SCANNED_BYTES):
        return False
    # A test's last report holds the output of all its phases.
    last = [event.report for event in events if isinstance(event, Logged) and phase_of(event.report) == "teardown"]
    return sum(text.count(_TSAN_WARNING) for report in last for _, text in field_of(report, "sections")) >= (races or 1)


def _with_blocking_threads(evidence: Evidence, left: Sequence[LeftThread]) -> Evidence:
    """Name the non-daemon threads that kept Python from exiting, each with the test that started it."""
    running = {thread.id for thread in evidence.threads} - {None}
    blocking = [
        f"{thread.name!r}, started {f'by {thread.nodeid}' if thread.nodeid else 'outside any test'}"
        for thread in left
        if running.intersection(thread.ids)
    ]
    if not (blocking and evidence.kind in STUCK_KINDS and is_blocked_at_exit(evidence.frames)):
        return evidence
    lines = [f"a non-daemon thread blocks the exit: {blocking[0]}", *(f"so does {other}" for other in blocking[1:])]
    lines[0] = "; ".join(filter(None, (evidence.message, lines[0])))
    return replace(evidence, message="\n".join(lines))


def _of_last_test(events: Sequence[Event]) -> Sequence[Event]:
    begins = (index for index in reversed(range(len(events))) if isinstance(events[index], Began))
    return events[next(begins, 0) :]


def _evidence(
    shared: SharedState, returncode: int, observation: Observation, of_subprocesses: list[Observation]
) -> Evidence | None:
    """Merge what was seen with what was printed. Return None if that shows no death after all."""
    progress = shared.progress
    evidence = replace(observation.evidence, forked_from_threads=shared.watcher.forked_from_threads)
    evidence = backend.decode_exit(evidence, returncode, shared)
    own_start = max([progress.others_output, *(other.stderr_size for other in of_subprocesses)])
    try:
        lines, dump = printed_lines(shared, observation, own_start), dump_of(shared, observation)
        if _was_handled(dump, evidence):
            dump = []
        if any(_is_of_another(trace, observation.phase) for trace in list(read_traces(lines))[-1:]):
            lines = []
        printed = list(read_traces(lines + dump))
        # The caller of `pytest.main()` is free to choose the exit status.
        callers_choice = progress.has_finished and not progress.exits_with_status and returncode >= 0
        if callers_choice and not evidence.threads and not any(map(_is_native_death, printed)):
            return None
        evidence = merge_printed(evidence, printed)
        dumped = read_python_stacks(dump, stuck=evidence.kind in STUCK_KINDS)
        evidence = merge(evidence, Evidence(threads=dumped), Source.PYTHON_DUMP)
        return with_message(evidence, last_errors(shared, observation, own_start), last_log_records(shared))
    except Exception as error:  # A fault of ours must not cost the crash.
        return replace(evidence, notes=(*evidence.notes, f"Reading the process's output failed: {error!r}"))


def _was_handled(dump: list[str], evidence: Evidence) -> bool:
    """Tell whether the dump is of an exception that a Windows program has handled, and that did not end it."""
    is_exception = dump[0].startswith("Windows fatal exception")
    return is_exception and all(trace.message != evidence.message for trace in read_traces(dump))


def _is_of_another(trace: Evidence, phase: Phase) -> bool:
    """Tell whether a trace is of another process: a shell's last line, or the dump of a Python without pytest."""
    if trace.signal and not trace.threads:
        return True
    in_pytest = any("_pytest" in (frame.file or "") for thread in trace.threads for frame in thread.frames)
    return bool(trace.signal) and trace.has_python and phase not in (Phase.SESSION, Phase.EXIT) and not in_pytest


def _is_native_death(trace: Evidence) -> bool:
    return trace.fatal and trace.has_native_frames


def _ended_well(shared: SharedState, returncode: int, observation: Observation | None) -> bool:
    if observation or not shared.progress.has_finished:
        return False
    if returncode == -signal.SIGINT:  # Python's way to end after a KeyboardInterrupt
        return True
    return returncode in (shared.progress.exit_status, _FLUSH_FAILED)


def _next_phase(logged: Phase, reports: Sequence[Any]) -> Phase:
    """Return the phase for a crash just after `logged` was reported. A teardown's report can be taken back."""
    setups = [report for report in reports if phase_of(report) == "setup"]
    return Phase.CALL if logged == Phase.SETUP and setups and has_passed(setups[-1]) else Phase.TEARDOWN


def _what_is_missing(crash: Crash, shared: SharedState, evidence: Evidence) -> tuple[str, ...]:
    notes = []
    if not any(frame.language == "native" for frame in crash.frames) and not crash.notes:
        if crash.signal == "SIGKILL":
            notes.append("There is no stack because SIGKILL gives no warning.")
        else:
            notes.append(f"{NO_FRAMES} {backend.why_no_frames}.")
    is_captured = shared.progress.captures or shared.progress.relays_stderr or evidence.recovered.stderr_file
    if not crash.message and crash.kind not in _SILENT_KINDS and not is_captured:
        notes.append("There is no message because the process's output was not captured; run with --capture=fd.")
    return tuple(notes)
