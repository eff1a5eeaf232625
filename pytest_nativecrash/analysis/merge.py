"""Joins the accounts of one death that different sources give.

A backend starts from what its watcher has seen, such as a signal or a timeout, and adds each further account with
`merge`. The table `PRECEDENCE` says which account wins where two differ.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..evidence import NO_FRAMES, Evidence
from ..model import STUCK_KINDS, Thread
from .blame import culprit_of
from .frames import frame_label
from .roles import is_sanitizer

_NOTHING = Evidence()
_MEMORY_SIGNALS = ("SIGSEGV", "SIGBUS")
_MEMORY_KINDS = ("segfault", "bus-error", "stack-overflow")
# An error message does not explain these signals: it was printed by something that carried on.
_UNANNOUNCED_SIGNALS = ("SIGSEGV", "SIGBUS", "SIGFPE", "SIGKILL", "SIGTERM", "SIGXCPU")
_KINDS_THAT_EXPLAIN_A_FAULT = (None, "sanitizer", "stack-overflow")
_ONLY_PRINTED_FRAMES = "The native frames are only those that the process printed, because"


class Source(enum.Enum):
    #: An unwinder or a debugger has read the process, or the system has written a crash report of it.
    READER = enum.auto()
    #: The process has printed a trace or a message in a known format.
    PRINTED = enum.auto()
    #: The process has printed something else just before it ended itself.
    LAST_WORDS = enum.auto()
    #: faulthandler has written the Python stacks.
    PYTHON_DUMP = enum.auto()
    #: The process's parent has noticed its end.
    PARENT = enum.auto()


class Precedence(NamedTuple):
    """How a source's fields are taken. Those that are not named here are ignored."""

    #: These replace what was known, if the source has them.
    overrides: tuple[str, ...] = ()
    #: These are taken only if they were not known.
    fills: tuple[str, ...] = ()
    #: These are appended to what was known.
    extends: tuple[str, ...] = ()
    #: This takes what no rule for a single field covers, from the merged evidence and the source's.
    finish: Callable[[Evidence, Evidence], Evidence] = lambda merged, _: merged


def merge(known: Evidence, new: Evidence, source: Source) -> Evidence:
    """Return `known` with what a further source tells of the same death."""
    rules = PRECEDENCE[source]
    if "signal" in rules.overrides and new.signal and known.signal not in (None, new.signal):
        # The source has found an earlier signal that led to the known one, whose registers then no longer matter.
        known = replace(known, fault_address=None, stack_pointer=None)
    changes = {name: getattr(new, name) for name in rules.fills if not _has(known, name)}
    changes |= {name: getattr(new, name) for name in rules.overrides if _has(new, name)}
    changes |= {name: getattr(known, name) + getattr(new, name) for name in rules.extends}
    merged = replace(known, **changes)
    if merged.signal and merged.kind == "exit":  # A handler that exits does not make a fault an exit.
        merged = replace(merged, kind=None)
    return rules.finish(merged, new)


def merge_printed(known: Evidence, traces: Sequence[Evidence]) -> Evidence:
    """Merge the last of the printed traces that fits the way in which the process died."""
    known = replace(known, clashes=known.clashes + tuple(pair for trace in traces for pair in trace.clashes))
    if known.kind in (*STUCK_KINDS, "out-of-memory"):
        return known
    fitting = [trace for trace in traces if trace.fatal and _fits(trace, known)]
    if not fitting and known.signal in (None, "SIGABRT") and _may_be_ended_by_sanitizer(known):
        # UBSan's and TSan's reports read the same whether or not the process then goes on.
        fitting = [trace for trace in traces if trace.kind == "sanitizer"]
    if not fitting:
        return known
    # faulthandler's banner may follow the message or trace that says more.
    chosen = next((trace for trace in reversed(fitting[-2:]) if trace.kind or trace.has_native_frames), fitting[-1])
    return merge(known, chosen, Source.PRINTED)


def _has(evidence: Evidence, name: str) -> bool:
    return bool(getattr(evidence, name) != getattr(_NOTHING, name))


def _fits(trace: Evidence, known: Evidence) -> bool:
    if known.signal in _UNANNOUNCED_SIGNALS:
        return trace.kind in _KINDS_THAT_EXPLAIN_A_FAULT and trace.signal in (None, known.signal)
    return True


def _may_be_ended_by_sanitizer(known: Evidence) -> bool:
    # With a stack, the sanitizer must be on it, since the test may have aborted by itself later.
    return not known.has_native_frames or any(map(is_sanitizer, known.frames))


def _without_stale_registers(merged: Evidence, _: Evidence) -> Evidence:
    """Drop an address that no memory fault has set, and the instruction with which the C library raises or exits."""
    has_address = merged.signal in _MEMORY_SIGNALS or merged.kind in _MEMORY_KINDS
    return replace(
        merged,
        fault_address=merged.fault_address if has_address else None,
        instruction=merged.instruction if has_address or merged.signal not in (None, "SIGABRT") else None,
    )


def _with_printed_stacks(merged: Evidence, printed: Evidence) -> Evidence:
    """Keep a live native stack, unless a sanitizer has printed that of the bad access and this is only of its exit."""
    by_sanitizer = printed.kind == "sanitizer"
    if by_sanitizer and has_same_culprit(merged, printed):
        return replace(merged, threads=(*merged.threads, *_sanitizer_history(printed)))
    if printed.has_native_frames and (by_sanitizer or not merged.has_native_frames):
        notes = tuple(note.replace(NO_FRAMES, _ONLY_PRINTED_FRAMES) for note in merged.notes)
        return replace(merged, threads=_with_live_python_frames(printed, merged), stack_source="output", notes=notes)
    if printed.frames and not merged.frames:
        return replace(merged, threads=_with_live_python_frames(printed, merged), stack_source="output")
    if by_sanitizer and not merged.has_native_frames:
        return replace(merged, notes=merged.notes + printed.notes)
    return merged


def _with_live_python_frames(printed: Evidence, live: Evidence) -> tuple[Thread, ...]:
    native = tuple(frame for frame in printed.frames if frame.language == "native")
    python = tuple(frame for frame in live.frames if frame.language == "python")
    if not python:
        return printed.threads + tuple(replace(thread, crashed=False) for thread in live.threads)
    threads = (replace(thread, frames=native + python) if thread.crashed else thread for thread in live.threads)
    return (*threads, *_sanitizer_history(printed))


def _sanitizer_history(printed: Evidence) -> list[Thread]:
    """Return a sanitizer's other stacks, such as the one that freed a block."""
    return [thread for thread in printed.threads if printed.kind == "sanitizer" and not thread.crashed]


def has_same_culprit(first: Evidence, second: Evidence) -> bool:
    one, other = culprit_of(first.frames), culprit_of(second.frames)
    return bool(one and other and frame_label(one) == frame_label(other))


def _with_dumped_stacks(merged: Evidence, dump: Evidence) -> Evidence:
    """Add faulthandler's frames below the native ones, if the Python frames could not be read from outside."""
    if merged.has_python or not dump.threads:
        return merged
    if not merged.frames:
        return replace(merged, threads=dump.threads, stack_source="output")
    own = (replace(each, frames=each.frames + dump.frames) if each.crashed else each for each in merged.threads)
    return replace(merged, threads=(*own, *(thread for thread in dump.threads if not thread.crashed)))


PRECEDENCE = {
    # A reader has a signal only if it has found the first of several.
    Source.READER: Precedence(
        overrides=("signal", "fault_address", "stack_pointer", "threads", "stack_source"),
        fills=tuple(vars(_NOTHING)),
        extends=("notes",),
        finish=_without_stale_registers,
    ),
    Source.PRINTED: Precedence(
        overrides=("kind", "message", "error_type"), fills=("signal", "fault_address"), finish=_with_printed_stacks
    ),
    Source.LAST_WORDS: Precedence(fills=("kind", "message"), extends=("notes",)),
    Source.PYTHON_DUMP: Precedence(finish=_with_dumped_stacks),
    Source.PARENT: Precedence(overrides=("command",)),
}
