"""Two accounts of one death as one."""

from __future__ import annotations

from dataclasses import replace
from typing import TypeVar

from ...evidence import Evidence
from ...model import Thread
from .. import limits

_T = TypeVar("_T")


def merged(old: Evidence, new: Evidence) -> Evidence:
    """What was said first stands: it is nearest to the fault."""
    has_stack = old.has_native_frames
    return replace(
        old,
        kind=_kind(old, new),
        signal=old.signal or new.signal,
        exit_status=_first(old.exit_status, new.exit_status),
        message=old.message or new.message,
        fault_address=_first(old.fault_address, new.fault_address),
        instruction=old.instruction or new.instruction,
        error_type=old.error_type or new.error_type,
        stack_pointer=_first(old.stack_pointer, new.stack_pointer),
        nodeid=old.nodeid or new.nodeid,
        platform=old.platform or new.platform,
        threads=_merged_threads(old.threads, new.threads),
        libraries=_union(old.libraries, new.libraries),
        clashes=_union(old.clashes, new.clashes),
        notes=old.notes if has_stack else _union(old.notes, new.notes),
    )


def fullest(old: Evidence, new: Evidence) -> Evidence:
    """`old`, without its native frames if they are only the place of the fault and `new` has the stack."""
    native = [frame for frame in old.frames if frame.language == "native"]
    if len(native) != 1 or sum(frame.language == "native" for frame in new.frames) < 2:
        return old
    return replace(old, threads=tuple(replace(t, frames=t.frames[1:]) if t.crashed else t for t in old.threads))


def _kind(old: Evidence, new: Evidence) -> str | None:
    said = [kind for kind in (old.kind, new.kind) if kind]
    if known := [kind for kind in said if kind != "unknown"]:
        return known[0]
    return "unknown" if said and not (old.signal or new.signal) else None


def _merged_threads(old: tuple[Thread, ...], new: tuple[Thread, ...]) -> tuple[Thread, ...]:
    if not old or not new:
        return old or new
    others = [t for t in old if not t.crashed] or [t for t in new if not t.crashed]
    crashed = [thread for thread in old + new if thread.crashed]
    if not crashed:
        return tuple(others)
    frames = []
    for language in ("native", "python"):
        stacks = ([frame for frame in thread.frames if frame.language == language] for thread in crashed)
        frames += next(filter(None, stacks), [])
    return (replace(crashed[0], name=crashed[0].name or crashed[-1].name, frames=tuple(frames)), *others)


def _first(old: _T | None, new: _T | None) -> _T | None:
    return new if old is None else old


def _union(old: tuple[_T, ...], new: tuple[_T, ...]) -> tuple[_T, ...]:
    return tuple(dict.fromkeys(old + new))[: limits.LIBRARIES]
