"""From a child's exit status, its board and its journal to the record of its death."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ..analysis import analyse
from ..analysis.printed import with_last_words, with_printed, with_python_stacks
from ..capture import CAN_HOLD
from ..capture.board import CALL, EXIT, PHASES, SETUP, TEARDOWN, Board, Status
from ..capture.sighting import Sighting, own_sighting, take_subprocess_sightings
from ..capture.stdlib import open, os, signal, time
from ..evidence import NO_FRAMES, Evidence
from ..model import Crash, Frame
from ..traces import read_python_stacks, read_traces
from . import journal
from .invocation import Invocation
from .journal import Event
from .marker import Isolation
from .output import dump_of, last_errors, last_output, printed_lines
from .packing import field_of, phase_of

_FLUSH_FAILED = 120  # Python's own exit status when it cannot flush at shutdown
_SILENT_KINDS = (
    "segfault",
    "stack-overflow",
    "bus-error",
    "arithmetic-error",
    "illegal-instruction",
    "timeout",
    "killed",
)


class Death(NamedTuple):
    """All that another process needs to report a crash through pytest's own hooks."""

    crash: Crash
    #: Crashes of its subprocesses that it did not live to report.
    subprocess_crashes: tuple[Crash, ...] = ()
    #: Which attempt of the test it was, counting reruns.
    attempt: int = 1
    #: The phases of that attempt whose reports are out already.
    logged: frozenset[str] = frozenset()
    #: Packed reports of that attempt that a rerun plugin was holding back.
    made: tuple[Any, ...] = ()
    duration: float = 0.0
    #: The tests that the process ran before this one, and the files that it imported.
    earlier: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    #: The marker's arguments, if it was an isolated test's process.
    isolation: Isolation | None = None
    invocation: Invocation | None = None

    @property
    def in_test(self) -> bool:
        return self.crash.phase in ("setup", "call", "teardown")


def conclude(
    board: Board,
    returncode: int,
    events: Sequence[Event],
    invocation: Invocation,
    only_test: str | None = None,
) -> Death | None:
    """None when the child ended as it should. `events` are those that this child wrote.

    In a child that is started for `only_test`, start-up is part of that test's setup and shutdown of its teardown.
    """
    status = board.status
    sighting = own_sighting(board)
    if _ended_well(status, returncode, sighting):
        return None
    sighting = sighting or Sighting(Evidence(), status.phase, board.nodeid)
    evidence = _as_seen(sighting.evidence, returncode, status)
    of_subprocesses = take_subprocess_sightings(board)
    own_start = max([status.others_output, *(other.stderr_size for other in of_subprocesses)])
    try:
        lines = printed_lines(board, sighting, own_start)
        if any(_is_of_another(trace, sighting.phase) for trace in list(read_traces(lines))[-1:]):
            lines = []
        printed = list(read_traces(lines + dump_of(board, sighting)))
        # The caller of `pytest.main()` is free to choose the exit status.
        callers_choice = status.finished and not status.exits_with_status and returncode >= 0
        if callers_choice and not evidence.threads and not any(map(_is_native_death, printed)):
            return None
        evidence = with_printed(evidence, printed)
        dumped = read_python_stacks(dump_of(board, sighting), stuck=evidence.kind in ("timeout", "killed"))
        evidence = with_last_words(with_python_stacks(evidence, dumped), last_errors(board, sighting, own_start))
    except Exception as error:  # A fault of ours must not cost the crash.
        evidence = replace(evidence, notes=(*evidence.notes, f"Reading the process's output failed: {error!r}"))

    invocation = next((event[1] for event in events if event[0] == journal.INVOCATION), invocation)
    if status.write_error:  # Its last test is not the one that died.
        events = []
    if only_test:
        phase = min(max(sighting.phase, SETUP), TEARDOWN)
        sighting = sighting._replace(phase=phase, nodeid=only_test)
    begins = [index for index, event in enumerate(events) if event[0] == journal.BEGIN]
    in_test = SETUP <= sighting.phase <= TEARDOWN
    of_test = events[begins[-1] if begins else 0 :] if in_test else []
    nodeid = of_test[0][1] if begins and in_test else sighting.nodeid
    reports = [event[1] for event in of_test if event[0] in (journal.REPORT, journal.MADE)]
    phase = _first_unreported(sighting.phase, status.logged, reports) if in_test else sighting.phase
    sections = [section for report in reports[-2:] for section in field_of(report, "sections")]

    crash = _crash(evidence, sighting._replace(phase=phase, nodeid=nodeid), "test", invocation)
    notes = crash.notes + _what_is_missing(crash, status)
    return Death(
        replace(crash, notes=notes, output=last_output(board, sighting, sections)),
        tuple(subprocess_crashes(board, of_subprocesses, invocation)),
        max(status.attempt, 1),
        frozenset(str(PHASES[done]) for done in (SETUP, CALL, TEARDOWN) if status.logged >> done & 1),
        tuple(event[1] for event in of_test[-3:] if event[0] == journal.MADE),
        time.monotonic() - status.started if status.started else 0.0,
        *what_came_before(events, in_test),
        invocation=invocation,
    )


def what_came_before(events: Sequence[Event], in_test: bool) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The tests that a process ran itself before the current one, and the test files that it imported."""
    begun = [event for event in events if event[0] in (journal.BEGIN, journal.RESUME)]
    tests = [event[1] for event in (begun[:-1] if in_test else begun) if event[0] == journal.BEGIN and event[2]]
    return tuple(tests), tuple(dict.fromkeys(event[1] for event in events if event[0] == journal.IMPORTED))


def subprocess_crashes(
    board: Board, sightings: Sequence[Sighting], invocation: Invocation, output: Sequence[str] = ()
) -> list[Crash]:
    """`output` is what the test has printed since it was last read."""
    crashes = []
    for sighting in sightings:
        lines = [*output, *printed_lines(board, sighting), *dump_of(board, sighting)]
        printed = list(read_traces(lines))
        # The subprocesses share one stream, so with several messages in it there is no telling whose is whose.
        if len({trace.message for trace in printed if trace.message}) > 1:
            printed = list(read_traces(sighting.dump.decode(errors="replace").splitlines()))
        crashes.append(_crash(with_printed(sighting.evidence, printed), sighting, "subprocess", invocation))
    return crashes


def with_sources(crash: Crash, folder: str) -> Crash:
    culprit, python_location = (with_source(frame, folder) for frame in (crash.culprit, crash.python_location))
    return replace(crash, culprit=culprit, python_location=python_location)


def with_source(frame: Frame | None, folder: str) -> Frame | None:
    if frame is None or not frame.file or not frame.line:
        return frame
    path = os.path.join(folder, frame.file)
    text = ""
    if os.path.isfile(path):
        with contextlib.suppress(OSError), open(path, encoding="utf-8", errors="replace") as file:
            text = next(itertools.islice(file, frame.line - 1, None), "").strip()
    return replace(frame, source=text[:200] or None)


def _crash(evidence: Evidence, sighting: Sighting, process: str, invocation: Invocation) -> Crash:
    crash = analyse(evidence, sighting.nodeid, invocation.rerun(sighting.nodeid))
    crash = replace(crash, phase=PHASES[sighting.phase], process=process, advice=crash.advice + sighting.advice)
    return with_sources(crash, invocation.folder)


def _is_of_another(trace: Evidence, phase: int) -> bool:
    """A death that the test's output tells of as past: a shell's last line, or the dump of a Python without pytest."""
    if trace.signal and not trace.threads:
        return True
    in_pytest = any("_pytest" in (frame.file or "") for thread in trace.threads for frame in thread.frames)
    return bool(trace.signal) and trace.has_python and phase != EXIT and not in_pytest


def _is_native_death(trace: Evidence) -> bool:
    return trace.fatal and any(frame.language == "native" for frame in trace.frames)


def _ended_well(status: Status, returncode: int, sighting: Sighting | None) -> bool:
    if not status.finished:
        return False
    if sighting:
        # A gdb that hung at its breakpoint in `_exit` leaves a SIGTRAP behind.
        return bool(status.lost_gdb and sighting.evidence.signal == "SIGTRAP")
    if returncode == -signal.SIGINT:  # Python's way to end after a KeyboardInterrupt
        return True
    return returncode in (status.exit_status, _FLUSH_FAILED)


def _as_seen(evidence: Evidence, returncode: int, status: Status) -> Evidence:
    evidence = replace(evidence, forked_from_threads=status.forked_from_threads)
    if evidence.kind in ("timeout", "killed"):
        return evidence
    if status.lost_gdb and evidence.signal == "SIGTRAP":  # at gdb's breakpoint in `_exit`
        return replace(evidence, kind="exit", signal=None)
    if returncode >= 0:
        return replace(evidence, exit_status=returncode)
    if evidence.signal or evidence.kind:  # We ended it, so this is not its own signal.
        return evidence
    name = next((known.name for known in signal.Signals if known == -returncode), f"SIG{-returncode}")
    evidence = replace(evidence, signal=name)
    if name == "SIGKILL" and CAN_HOLD:
        from ..capture.procfs import oom_kills

        if oom_kills() > status.oom_kills:
            return replace(evidence, kind="out-of-memory", message="the kernel killed a process for memory just then")
    return evidence


def _first_unreported(phase: int, logged: int, reports: Sequence[Any]) -> int:
    """A crash just after a phase was reported goes to the next. A teardown's report can be taken back."""
    if phase == TEARDOWN or not logged >> phase & 1:
        return phase
    setups = [report for report in reports if phase_of(report) == "setup"]
    passed = setups and (type(setups[-1]) is tuple or setups[-1]["outcome"] == "passed")
    return CALL if phase == SETUP and passed else TEARDOWN


def _what_is_missing(crash: Crash, status: Status) -> tuple[str, ...]:
    notes = []
    if not any(frame.language == "native" for frame in crash.frames) and not crash.notes:
        if crash.signal == "SIGKILL":
            notes.append("There is no stack because SIGKILL gives no warning.")
        elif status.lost_gdb:
            notes.append(f"{NO_FRAMES} gdb hung or died, and no handler of ours ran.")
        elif CAN_HOLD:
            notes.append(f"{NO_FRAMES} the process died without running our handler.")
        else:
            notes.append(f"{NO_FRAMES} they are read on Linux (x86-64, AArch64) only.")
    if not crash.message and crash.kind not in _SILENT_KINDS and not (status.captures or status.relays_stderr):
        notes.append("There is no message because the process's output was not captured; run with --capture=fd.")
    return tuple(notes)


def end_dependants(pid: int, board: Board) -> None:
    """A dead test's servers and workers have nobody left to stop them."""
    if CAN_HOLD and not board.has_sighting:  # With a sighting, the watcher has done it.
        from ..capture.procfs import kill_dependants

        kill_dependants(pid, board.folder)
