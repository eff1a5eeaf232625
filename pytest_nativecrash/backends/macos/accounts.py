"""Joins the native stacks of a death with faulthandler's Python stacks, or says why there are none."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from ...analysis.kind import KIND_OF_SIGNAL
from ...analysis.merge import Source, merge
from ...evidence import NO_FRAMES, Evidence
from ...logs import read_python_stacks
from ...model import Crash, Frame, Thread, crashed_frames
from ...process.shared_state import SharedState
from ...process.stdlib import time
from ..cpython import merge as stacks
from ..cpython.threads import PythonFrame
from .handlers import latest_attempt
from .ips import REPORTED_SIGNALS, Death, find_report

_DUMP_BYTES = 1 << 18


def at_death(evidence: Evidence, shared: SharedState) -> Evidence:
    """Add the Python stacks to what a tool has read, or else the notes that lead to the system's report."""
    if evidence.threads:
        dump = shared.tail("faulthandler", _DUMP_BYTES).decode("utf-8", "replace").split("\n")
        python = read_python_stacks(dump, stuck=evidence.kind is not None)  # A fault has no kind yet.
        return replace(evidence, threads=_joined(evidence.threads, python))
    attempt = latest_attempt(shared)
    if attempt is None or evidence.kind:
        return evidence
    missing = f"{NO_FRAMES} {attempt.obstacle or 'the process died without running our handler'}."
    if evidence.signal == "SIGKILL" and attempt.signal:  # The system kills a process whose debugger has died.
        return replace(evidence, signal=attempt.signal, notes=(*evidence.notes, missing))
    if evidence.signal in REPORTED_SIGNALS:
        return replace(evidence, notes=(*evidence.notes, missing, Death(attempt.pid, time.time()).note))
    return evidence


def with_report(crash: Crash, on_wait: Callable[[str], object]) -> Evidence | None:
    """Return the evidence of a crash with the stacks from the system's report, if it needs one and that has come."""
    deaths = [Death.from_note(note) for note in crash.notes]
    death = next(filter(None, deaths), None)
    # A sanitizer has printed the stack of the bad access, and the report would show only its exit.
    if death is None or crash.kind == "sanitizer" or not (report := find_report(death, on_wait)):
        return None
    index = deaths.index(death)
    known = Evidence(
        # The frames may tell more than the signal did.
        kind=None if crash.kind == KIND_OF_SIGNAL.get(crash.signal or "") else crash.kind,
        signal=crash.signal,
        message=crash.message,
        # This leaves out the two notes that `at_death` has added.
        notes=crash.notes[: max(index - 1, 0)] + crash.notes[index + 1 :],
        command=crash.command,
    )
    return merge(known, replace(report, threads=_joined(report.threads, crash.threads)), Source.READER)


def _joined(native: Sequence[Thread], python: Sequence[Thread]) -> tuple[Thread, ...]:
    """Pair the crashed threads, and the main threads. The others stay apart, since their ids are of different kinds.

    In `native` the crashed thread comes first, and the others are in the order of their creation.
    """
    crashed, *others = native
    threads = [_with_python(crashed, crashed_frames(tuple(python)))]
    left = [thread for thread in python if not thread.crashed]
    # faulthandler lists the main thread last, and only its stack does not start in `threading`.
    if left and others and _is_main(others[0]) and not _starts_in_threading(left[-1]):
        threads.append(_with_python(others.pop(0), left.pop().frames))
    return (*threads, *others, *left)


def _with_python(thread: Thread, dumped: Sequence[Frame]) -> Thread:
    """Put all Python frames at the innermost interpreter loop, since faulthandler does not tell the loops apart."""
    python = [PythonFrame(frame, is_entry=False) for frame in dumped if frame.language == "python"]
    return replace(thread, frames=stacks.merge(list(thread.frames), python))


def _is_main(thread: Thread) -> bool:
    return any(frame.function in ("Py_RunMain", "Py_BytesMain", "Py_Main") for frame in thread.frames)


def _starts_in_threading(thread: Thread) -> bool:
    return not thread.frames or thread.frames[-1].function == "_bootstrap"
