"""Where one death ends and the next begins.

A dying process speaks several times: the library, the C++ runtime, a signal handler or two, the
shell. `_belongs` says which of these tell of the death before them.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import TypeVar

from ..evidence import Evidence
from ..model import Thread
from . import limits
from .pieces import Opener, Piece, Role

# How many lines of other output may lie between two pieces of one death.
_NEXT = 12
_NEAR = 60
_SAME_RUN = 400
_OPEN_RECORDS = 64
# The signals that a program ends itself with after its last words.
_DELIBERATE = ("SIGABRT", "SIGILL", "SIGTRAP")
_CUT_SHORT = "The printed trace is too long to read whole; its end is left out."

_T = TypeVar("_T")


@dataclass(frozen=True)
class Sighting:
    piece: Piece
    opener: Opener
    writer: str | None
    first: int
    last: int
    cut_short: bool


@dataclass
class _Record:
    evidence: Evidence
    writer: str | None
    last: int
    roles: set[Role] = field(default_factory=set)
    openers: set[Opener] = field(default_factory=set)


def join(sightings: Iterable[Sighting]) -> Iterator[Evidence]:
    records: deque[_Record] = deque()
    context = Evidence()
    for seen in sightings:
        role, evidence = seen.piece.role, seen.piece.evidence
        while records and (seen.first - records[0].last > _SAME_RUN or len(records) > _OPEN_RECORDS):
            yield _finished(records.popleft().evidence)
        if role is Role.CONTEXT:
            context = _merged(context, evidence)
            continue
        if seen.cut_short:
            evidence = replace(evidence, notes=(*evidence.notes, _CUT_SHORT))
        record = _latest(records, seen.writer)
        if role is Role.OBITUARY and record and not _belongs(seen, record):
            record = _unannounced(records, evidence.signal)
        if record and _belongs(seen, record):
            if evidence != record.evidence:
                record.evidence = _merged(record.evidence, evidence)
            if evidence.error_type and not record.evidence.signal:
                # Where an error was last seen as an exception shows whether it was caught in the end.
                record.evidence = replace(record.evidence, fatal=evidence.fatal)
        elif role is Role.STACK or (role is Role.DUMP and not evidence.signal):
            continue
        else:
            record = _Record(_merged(evidence, context), seen.writer, seen.last)
            records.append(record)
        record.last = max(record.last, seen.last)
        record.roles.add(role)
        record.openers.add(seen.opener)
    for record in records:
        yield _finished(record.evidence)


def _latest(records: deque[_Record], writer: str | None) -> _Record | None:
    own = next((record for record in reversed(records) if record.writer == writer), None)
    if own and writer:
        return own
    return next((record for record in reversed(records) if None in (writer, record.writer)), None)


def _unannounced(records: deque[_Record], signal: str | None) -> _Record | None:
    """A launcher lists its dead processes together, after all of them have spoken."""
    waiting = (record for record in records if Role.OBITUARY not in record.roles)
    return next((record for record in waiting if record.evidence.signal == signal), None)


def _belongs(seen: Sighting, record: _Record) -> bool:
    role, new, old = seen.piece.role, seen.piece.evidence, record.evidence
    gap = seen.first - record.last
    repeated = seen.opener in record.openers
    if role is Role.OBITUARY:
        if Role.OBITUARY in record.roles:
            return not repeated and new.signal == old.signal and gap <= _NEAR
        if old.signal:
            return new.signal == old.signal or (new.signal == "SIGABRT" and gap <= _NEXT)
        return gap <= _NEAR and _explains(old, new.signal)
    if role is Role.DUMP:
        fits = new.signal in (None, old.signal) or (not old.signal and _explains(old, new.signal))
        return fits and old.fatal and not repeated and not _differ(old, new)
    if Role.OBITUARY in record.roles or role is Role.REPORT:
        return False
    if role is Role.STACK:
        # A handler's stack goes with a banner, and the stack of a throw with a message.
        fits = Role.BANNER in record.roles if seen.piece.from_handler else old.message is not None
        return fits and gap <= _NEAR
    if role is Role.BANNER:
        if Role.REPORT in record.roles and _differ(old, new):
            return False
        if old.signal:
            # Handlers pass a signal on to each other, but each speaks once for a process.
            passed_on = new.signal == old.signal or (new.signal == "SIGABRT" and old.kind == "sanitizer")
            return passed_on and not repeated and gap <= _NEXT
        return gap <= _NEAR and _explains(old, new.signal)
    if Role.BANNER in record.roles:
        return False
    if role is Role.AFTERWORD:
        return old.fatal and gap <= _NEXT
    if Role.RAISED in record.roles and (repeated or role is Role.RAISED) and not seen.piece.chained:
        return False
    return _same_words(old.message, new.message)


def _differ(old: Evidence, new: Evidence) -> bool:
    """Whether both have a native stack, and these have no named function in common near the fault."""
    names = [
        {f.function.partition("(")[0] for f in evidence.frames[:depth] if f.function and f.language == "native"}
        for evidence, depth in ((old, 1 if old.kind == "sanitizer" else 8), (new, 20))
    ]
    return all(names) and names[0].isdisjoint(names[1])


def _explains(old: Evidence, signal: str | None) -> bool:
    """Whether the last words in `old` lead to that signal."""
    if not old.fatal or old.kind == "exit":
        return False
    return signal in _DELIBERATE or (signal == "SIGSEGV" and old.kind in ("stack-overflow", "sanitizer"))


def _same_words(old: str | None, new: str | None) -> bool:
    if not old or not new:
        return False
    # Whoever throws an error again adds to it, at either end.
    short, long = sorted((old, new), key=len)
    return short.partition("\n")[0] in long or long.partition("\n")[0] in short


def _merged(old: Evidence, new: Evidence) -> Evidence:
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


def _finished(evidence: Evidence) -> Evidence:
    message = (evidence.message or "").strip()
    if len(message) > limits.MESSAGE_LENGTH:
        message = message[: limits.MESSAGE_LENGTH - 1] + "…"
    has_frames = any(thread.frames for thread in evidence.threads)
    return replace(evidence, message=message or None, stack_source="output" if has_frames else "none")
