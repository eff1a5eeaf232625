"""Joins what was seen of a process with what it printed before it died."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..evidence import NO_FRAMES, Evidence
from ..model import Thread, crashed_frames
from .blame import culprit_of
from .dying import last_words
from .frames import frame_label
from .roles import is_sanitizer

# An error message does not explain these signals: it was printed by something that carried on.
_UNANNOUNCED = ("SIGSEGV", "SIGBUS", "SIGFPE", "SIGKILL", "SIGTERM", "SIGXCPU")
_EXPLAINS_A_FAULT = (None, "sanitizer", "stack-overflow")


def with_printed(seen: Evidence, printed: Sequence[Evidence]) -> Evidence:
    """What was seen wins. The last printed crash fills the gaps, if it fits the way the process died."""
    seen = replace(seen, clashes=seen.clashes + tuple(pair for trace in printed for pair in trace.clashes))
    if seen.kind in ("timeout", "killed", "out-of-memory"):
        return seen
    fitting = [trace for trace in printed if trace.fatal and _fits(trace, seen)]
    if not fitting and seen.signal in (None, "SIGABRT") and _may_be_sanitizers_end(seen):
        # UBSan's and TSan's reports read the same whether or not the process then goes on.
        fitting = [trace for trace in printed if trace.kind == "sanitizer"]
    if not fitting:
        return seen
    # faulthandler's banner may follow the message or trace that says more.
    told = next((trace for trace in reversed(fitting[-2:]) if trace.kind or trace.has_native_frames), fitting[-1])
    signal = seen.signal or told.signal
    kind = told.kind or seen.kind
    joined = replace(
        seen,
        # A handler that exits does not make a fault an exit.
        kind=None if signal and kind == "exit" else kind,
        signal=signal,
        message=told.message or seen.message,
        error_type=told.error_type,
        fault_address=told.fault_address if seen.fault_address is None else seen.fault_address,
    )
    if told.kind == "sanitizer" and _has_same_culprit(seen, told):
        return replace(joined, threads=(*seen.threads, *_of_the_past(told)))
    # Otherwise a sanitizer's trace is of the bad access, and the live stack only of its exit.
    use_told = (not seen.has_native_frames or told.kind == "sanitizer") if told.has_native_frames else not seen.frames
    if use_told and told.frames:
        joined = replace(joined, threads=_with_python_frames(told, seen), stack_source="output")
    elif told.kind == "sanitizer":
        joined = replace(joined, notes=joined.notes + (() if seen.has_native_frames else told.notes))
    if use_told and told.has_native_frames:
        printed_instead = "The native frames are only those that the process printed, because"
        joined = replace(joined, notes=tuple(note.replace(NO_FRAMES, printed_instead) for note in joined.notes))
    return joined


def with_last_words(seen: Evidence, stderr: str) -> Evidence:
    """A library may print its message in no format that is known, and abort at once."""
    return seen if seen.message else replace(seen, message=last_words(seen, stderr))


def with_python_stacks(seen: Evidence, dumped: tuple[Thread, ...]) -> Evidence:
    """`dumped` is what faulthandler wrote, for a process whose Python frames could not be read from outside."""
    if seen.has_python or not dumped:
        return seen
    if not seen.frames:
        return replace(seen, threads=dumped, stack_source="output")
    python = crashed_frames(dumped)
    own = (replace(thread, frames=thread.frames + python) if thread.crashed else thread for thread in seen.threads)
    return replace(seen, threads=(*own, *(thread for thread in dumped if not thread.crashed)))


def _may_be_sanitizers_end(seen: Evidence) -> bool:
    """With a stack, the sanitizer must be on it: the test may have aborted by itself, later."""
    return not seen.has_native_frames or any(map(is_sanitizer, seen.frames))


def _fits(trace: Evidence, seen: Evidence) -> bool:
    if seen.signal in _UNANNOUNCED:
        return trace.kind in _EXPLAINS_A_FAULT and trace.signal in (None, seen.signal)
    return True


def _with_python_frames(told: Evidence, seen: Evidence) -> tuple[Thread, ...]:
    native = tuple(frame for frame in told.frames if frame.language == "native")
    python = tuple(frame for frame in seen.frames if frame.language == "python")
    if not python:
        return told.threads + tuple(replace(thread, crashed=False) for thread in seen.threads)
    live = (replace(thread, frames=native + python) if thread.crashed else thread for thread in seen.threads)
    return (*live, *_of_the_past(told))


def _of_the_past(told: Evidence) -> list[Thread]:
    """A sanitizer's other stacks, such as where a block was freed."""
    return [thread for thread in told.threads if told.kind == "sanitizer" and not thread.crashed]


def _has_same_culprit(seen: Evidence, told: Evidence) -> bool:
    live, printed = culprit_of(seen.frames), culprit_of(told.frames)
    return bool(live and printed and frame_label(live) == frame_label(printed))
