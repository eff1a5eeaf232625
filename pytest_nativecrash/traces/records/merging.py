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
    has_stack = any(frame.language == "native" for frame in old.frames)
    return replace(
        old,
        kind=old.kind or new.kind,
        signal=old.signal or new.signal,
        exit_status=_first(old.exit_status, new.exit_status),
        message=old.message or new.message,
        fault_address=_first(old.fault_address, new.fault_address),
        instruction=old.instruction or new.instruction,
        error_type=old.error_type or new.error_type,
        threads=_merged_threads(old.threads, new.threads),
        libraries=_union(old.libraries, new.libraries),
        clashes=_union(old.clashes, new.clashes),
        notes=old.notes if has_stack else _union(old.notes, new.notes),
    )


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
    return (replace(crashed[0], frames=tuple(frames)), *others)


def _first(old: _T | None, new: _T | None) -> _T | None:
    return new if old is None else old


def _union(old: tuple[_T, ...], new: tuple[_T, ...]) -> tuple[_T, ...]:
    return tuple(dict.fromkeys(old + new))[: limits.LIBRARIES]
