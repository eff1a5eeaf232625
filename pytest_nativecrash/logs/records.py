"""Decides where one death ends and the next begins, and makes one account of each.

A dying process speaks several times: the library, the C++ runtime, a signal handler or two, and then the shell. Each
piece is added to the record of the death that it tells of, or starts a new one.
"""

from __future__ import annotations

import itertools
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from ..evidence import Evidence
from ..model import Thread
from . import limits, signals
from .pieces import Opener, Piece, Proof, Role

_T = TypeVar("_T")

# This many lines of other output may lie between two pieces of one death.
_AT_ONCE = 4
_NEXT = 12
_NEAR = 60
_SAME_RUN = 400
# This is what goes wrong in exit handlers and destructors that run while other threads are at work.
_FAULTS_OF_EXIT = ("abort", "heap-corruption", "uncaught-exception")
_OPEN_RECORDS = 256
_CUT_SHORT = "The printed trace is too long to read whole; its end is left out."

_WORKER_FILE = re.compile(r"[/\\](?:xdist[/\\]remote|execnet[/\\]gateway_base)\.py$")
_TEST = re.compile(r"(?:.*[/\\])?([^/\\]+?)::(?:\w+::)*(\w+)")
_CALLS_TEST = ("pytest_pyfunc_call", "_callTestMethod")


@dataclass(frozen=True)
class Sighting:
    """A piece, with the lines at which it was found."""

    piece: Piece
    opener: Opener
    writer: str | None
    first: int
    last: int
    cut_short: bool
    #: This is 2 where the lines before it are double-spaced.
    spacing: int
    #: This is what the line before it says, if no format has read that line.
    last_words: Evidence | None

    def gap_to(self, record: _Record) -> int:
        return (self.first - record.last) // self.spacing


@dataclass
class _Record:
    """The pieces of one death so far."""

    evidence: Evidence
    writer: str | None
    last: int
    roles: set[Role] = field(default_factory=set)
    openers: set[Opener] = field(default_factory=set)
    pids: frozenset[int] = frozenset()
    #: A handler that spoke may go on to abort.
    may_abort: bool = False
    #: This is the signal that the process was last said to have died of.
    last_signal: str | None = None
    #: These are the name of the xdist worker that died, and whether it was one, named or not.
    worker: str | None = None
    of_worker: bool = False
    #: Each piece so far is one that a process may print and live on, and the run is not known to be over.
    may_survive: bool = True
    is_unconfirmed: bool = True

    def add(self, seen: Sighting) -> None:
        piece = seen.piece
        self.last = max(self.last, seen.last)
        self.may_survive &= piece.may_survive
        # Two weak pieces confirm each other, unless they say the same.
        self.is_unconfirmed &= piece.proof is Proof.UNCONFIRMED and self.openers <= {seen.opener}
        self.roles.add(piece.role)
        self.openers.add(seen.opener)
        self.pids |= piece.pids
        self.may_abort |= piece.may_abort
        self.last_signal = piece.evidence.signal or self.last_signal
        self.worker = piece.worker or self.worker
        outermost = (frame for thread in piece.evidence.threads for frame in thread.frames[-4:])
        self.of_worker |= bool(self.worker) or any(_WORKER_FILE.search(frame.file or "") for frame in outermost)


def join(sightings: Iterable[Sighting], saved: bool) -> Iterator[Evidence]:
    """Yield the evidence of each death, as soon as no later piece can add to it."""
    deaths = _Deaths(saved)
    for seen in sightings:
        yield from deaths.over_before(seen.first)
        deaths.add(seen)
    yield from (_finished(record.evidence) for record in deaths.records if not record.is_unconfirmed)


class _Deaths:
    """The deaths of which more may still be told."""

    def __init__(self, saved: bool) -> None:
        self.records: deque[_Record] = deque()
        self._saved = saved
        self._context = Evidence()
        self._last_torn_off = -_NEAR - 1

    def over_before(self, line: int) -> Iterator[Evidence]:
        """Yield and forget the deaths to which no piece from this line on can belong."""
        if self.records and self.records[-1].is_unconfirmed and line - self.records[-1].last > _NEXT:
            self.records.pop()
        while self.records and (self._is_over(self.records[0], line) or len(self.records) > _OPEN_RECORDS):
            if not (record := self.records.popleft()).is_unconfirmed:
                yield _finished(record.evidence)

    def add(self, seen: Sighting) -> None:
        piece = seen.piece
        if piece.is_own_report:
            self.records = deque(record for record in self.records if not _is_only_lost(record))
        if piece.role is Role.CONTEXT:
            self._context = _merged(self._context, piece.evidence)
            return
        if piece.role in (Role.RUN_STARTED, Role.RUN_ENDED):
            self._end_run(piece.evidence.message)
            return
        # How a live process died is known, so a vague word of a signal can only be about some other one.
        is_vague_signal = piece.proof is not Proof.FIRM and piece.evidence.signal and not piece.evidence.frames
        if not self._saved and (piece.worker or is_vague_signal):
            return
        evidence = piece.evidence
        if not self._saved and piece.proof is not Proof.FIRM and evidence.kind == "unknown":
            # A live process that complains and then dies of no signal has exited. A signal overrules this kind.
            evidence = replace(evidence, kind="exit")
        if seen.cut_short:
            evidence = replace(evidence, notes=(*evidence.notes, _CUT_SHORT))
        record = _record_of_worker(seen, self.records) if piece.worker else _record_of(seen, self.records)
        if piece.proof is not Proof.FIRM and not (record or evidence.frames) and self._is_echo(seen):
            return
        if record:
            _extend(record, seen, evidence)
        elif self._is_torn_off(seen):
            self._last_torn_off = seen.last
            return
        else:
            first = _merged(evidence, seen.last_words) if seen.last_words else evidence
            record = _Record(_merged(first, self._context), seen.writer, seen.last)
            self.records.append(record)
        record.add(seen)

    def _end_run(self, summary: str | None) -> None:
        """Mark the errors that pytest's process has outlived. `summary` is None if a new run began without one."""
        for record in self.records:
            if record.may_survive and summary and self._saved and _has_survived(record, summary):
                record.evidence = replace(record.evidence, fatal=False)
            record.may_survive = False

    def _is_over(self, record: _Record, line: int) -> bool:
        # Only the end of the run names an xdist worker's test, and shows whether pytest lived to see it.
        return line - record.last > _SAME_RUN and not (self._saved and (record.of_worker or record.may_survive))

    def _is_echo(self, seen: Sighting) -> bool:
        """Tell whether a weak piece is more likely a further remark on the last death than a new one."""
        before = _latest(seen, self.records)
        return bool(before and not before.is_unconfirmed and seen.gap_to(before) <= _NEAR)

    def _is_torn_off(self, seen: Sighting) -> bool:
        """Tell whether these are frames with no word of a death that may be part of another trace, or of none."""
        role, evidence = seen.piece.role, seen.piece.evidence
        if role is not Role.STACK and not (role is Role.DUMP and _is_bare(evidence) and not seen.piece.pids):
            return False
        if not self._saved or not any(thread.frames for thread in evidence.threads):
            return True
        before = _latest(seen, self.records)
        return (
            seen.first
            - max(self._last_torn_off, before.last if before and not before.is_unconfirmed else self._last_torn_off)
            <= _NEAR
        )


def _has_survived(record: _Record, summary: str) -> bool:
    """In a run with failures, the dump may also be that of a program that a test started and that did die."""
    in_pytest = any("_pytest" in (frame.file or "") for thread in record.evidence.threads for frame in thread.frames)
    return in_pytest or record.evidence.kind == "timeout" or not re.search(r"\b(?:failed|errors?)\b", summary)


def _extend(record: _Record, seen: Sighting, evidence: Evidence) -> None:
    old = record.evidence
    if _is_aftermath(seen, record):
        first_line = (evidence.message or "").partition("\n")[0][:200]
        note = f"After the signal, as its handler ended the process, it printed: {first_line}"
        record.evidence = replace(old, notes=tuple(dict.fromkeys((*old.notes, note)))[: limits.NOTES])
        return
    if seen.piece.role is Role.DUMP:
        old = _fullest(old, evidence)
    if record.roles == {Role.STACK} and seen.piece.role is Role.MESSAGE:
        # The error was logged before it was thrown, and only the second printing says what it is.
        record.evidence = _merged(evidence, old)
    elif evidence != old:
        record.evidence = _merged(old, evidence)
    if evidence.error_type and not record.evidence.signal:
        # Where an error was last seen as an exception shows whether it was caught in the end.
        record.evidence = replace(record.evidence, fatal=evidence.fatal)
    elif evidence.signal:
        record.evidence = replace(record.evidence, fatal=True)


def _finished(evidence: Evidence) -> Evidence:
    message = (evidence.message or "").strip()
    if len(message) > limits.MESSAGE_LENGTH:
        message = message[: limits.MESSAGE_LENGTH - 1] + "…"
    has_frames = any(thread.frames for thread in evidence.threads)
    return replace(
        evidence,
        kind="unknown" if _is_bare(evidence) else evidence.kind,
        message=message or None,
        stack_source="output" if has_frames else "none",
    )


def _record_of(seen: Sighting, records: Sequence[_Record]) -> _Record | None:
    """Find the death that this piece tells more of. Return None if it starts another."""
    if seen.piece.pids and (same := _same_process(seen, records)):
        return same
    record = _latest(seen, records)
    if record and _belongs(seen, record):
        return record
    if record and seen.piece.role is Role.EXIT:
        record = _unannounced(seen, records)
        return record if record and _belongs(seen, record) else None
    return None


def _latest(seen: Sighting, records: Sequence[_Record]) -> _Record | None:
    own = next((record for record in _recent(seen, records) if record.writer == seen.writer), None)
    if own and seen.writer:
        return own
    return next((record for record in _recent(seen, records) if None in (seen.writer, record.writer)), None)


def _is_bare(evidence: Evidence) -> bool:
    """Tell whether nothing says how the process died."""
    return not (evidence.kind or evidence.signal)


def _is_aftermath(seen: Sighting, record: _Record) -> bool:
    """Tell whether these last words come of a signal handler's own attempt to end the process."""
    piece = seen.piece
    if Role.BANNER not in record.roles or Role.EXIT in record.roles:
        return False
    if piece.role is Role.AFTERWORD:
        return piece.evidence.kind == "abort" and seen.gap_to(record) <= _NEXT
    at_once = seen.gap_to(record) <= _AT_ONCE
    return piece.role is Role.MESSAGE and record.may_abort and at_once and piece.evidence.kind in _FAULTS_OF_EXIT


def _recent(seen: Sighting, records: Sequence[_Record]) -> Iterator[_Record]:
    return (record for record in reversed(records) if seen.first - record.last <= _SAME_RUN)


def _same_process(seen: Sighting, records: Sequence[_Record]) -> _Record | None:
    """Containers give each run the same pid, so nobody may speak twice, unless the second time is a dump."""
    for record in _recent(seen, records):
        first_dump = seen.piece.role is Role.DUMP and Role.DUMP not in record.roles
        if seen.piece.pids & record.pids and (seen.opener not in record.openers or first_dump):
            return record
    return None


def _unannounced(seen: Sighting, records: Sequence[_Record]) -> _Record | None:
    """A launcher lists its dead processes together, after all of them have spoken."""
    waiting = [record for record in _recent(seen, records) if Role.EXIT not in record.roles]
    return next((record for record in reversed(waiting) if record.evidence.signal == seen.piece.evidence.signal), None)


def _belongs(seen: Sighting, record: _Record) -> bool:
    role = seen.piece.role
    if seen.piece.pids and record.pids and seen.piece.pids.isdisjoint(record.pids):
        return False
    if role is Role.EXIT:
        return _exit_belongs(seen, record)
    if role is Role.DUMP:
        return _dump_belongs(seen, record)
    if Role.EXIT in record.roles or role is Role.REPORT:
        return False
    if role is Role.STACK:
        return _stack_belongs(seen, record)
    if role is Role.BANNER:
        return _banner_belongs(seen, record)
    return _words_belong(seen, record)


def _stack_belongs(seen: Sighting, record: _Record) -> bool:
    """A handler's stack goes with a banner, or with the words that led to its abort. Any other goes with a message."""
    if seen.gap_to(record) > _NEAR:
        return False
    if not seen.piece.from_handler:
        return record.evidence.message is not None
    return Role.BANNER in record.roles or (seen.gap_to(record) <= _NEXT and _explains(seen, record))


def _exit_belongs(seen: Sighting, record: _Record) -> bool:
    new, old, gap = seen.piece.evidence, record.evidence, seen.gap_to(record)
    if _is_bare(old):
        return gap <= _NEAR
    if _other_status(old, new):
        return False
    if Role.EXIT in record.roles:
        return seen.opener not in record.openers and new.signal in (old.signal, record.last_signal) and gap <= _NEAR
    if old.signal:
        aborted = new.signal == "SIGABRT" and gap <= (_NEAR if record.may_abort else _NEXT)
        return new.signal == old.signal or aborted
    return gap <= _NEAR and (_explains(seen, record) or new.kind == old.kind is not None)


def _dump_belongs(seen: Sighting, record: _Record) -> bool:
    new, old = seen.piece.evidence, record.evidence
    unsaid = not old.signal and (_is_bare(old) or _explains(seen, record))
    fits = (unsaid or new.signal in (None, old.signal)) and not _other_status(old, new)
    return fits and old.fatal and seen.opener not in record.openers and not _differ(old, new)


def _banner_belongs(seen: Sighting, record: _Record) -> bool:
    new, old, gap = seen.piece.evidence, record.evidence, seen.gap_to(record)
    if Role.REPORT in record.roles and _differ(old, new):
        return False
    if old.signal:
        # Handlers pass a signal on to each other, but each speaks once for a process.
        aborted = new.signal == "SIGABRT" and (old.kind == "sanitizer" or record.may_abort)
        is_other_speaker = seen.opener not in record.openers or _adds_stack_to_shape(seen, record)
        return (new.signal == old.signal or aborted) and is_other_speaker and gap <= _NEXT
    if _is_bare(old) and not new.frames:  # Some handlers print the stack first and name the signal below it.
        return gap <= _AT_ONCE
    return gap <= _NEAR and Role.BANNER not in record.roles and _explains(seen, record)


def _adds_stack_to_shape(seen: Sighting, record: _Record) -> bool:
    """One shape reads many speakers. A second one that has the stack of the same fault is not another process."""
    new, old = seen.piece.evidence, record.evidence
    is_same_fault = new.fault_address == old.fault_address
    return seen.piece.proof is not Proof.FIRM and is_same_fault and bool(new.frames) and not old.frames


def _words_belong(seen: Sighting, record: _Record) -> bool:
    piece, old = seen.piece, record.evidence
    if Role.BANNER in record.roles:
        return _is_aftermath(seen, record)
    if piece.role is Role.AFTERWORD:
        return old.fatal and seen.gap_to(record) <= _NEXT
    # What only has the shape of an error, straight after another one, is a further remark on that one.
    is_remark = piece.proof is not Proof.FIRM and record.openers != {seen.opener} and seen.gap_to(record) <= _NEXT
    if is_remark and old.fatal:
        return True
    again = seen.opener in record.openers or piece.role is Role.RAISED
    if Role.RAISED in record.roles and again and not piece.chained:
        return False
    if record.roles == {Role.STACK}:
        return bool(old.frames) and old.frames[:3] == piece.evidence.frames[:3]
    return _same_words(old.message, piece.evidence.message)


def _other_status(old: Evidence, new: Evidence) -> bool:
    """Windows has many statuses for each signal, and some for none. Its message names the status."""
    if new.platform != "windows" or new.signal == "SIGABRT":
        return False
    return old.kind != new.kind if old.platform == "windows" else not new.signal


def _differ(old: Evidence, new: Evidence) -> bool:
    """Tell whether both have a native stack, and these have no named function in common near the fault."""
    names = [
        {f.function.partition("(")[0] for f in evidence.frames[:depth] if f.function and f.language == "native"}
        for evidence, depth in ((old, 1 if old.kind == "sanitizer" else 8), (new, 20))
    ]
    return all(names) and names[0].isdisjoint(names[1])


def _explains(seen: Sighting, record: _Record) -> bool:
    """Tell whether the last words in `record` lead to this signal."""
    old, signal = record.evidence, seen.piece.evidence.signal
    if not old.fatal:
        # A sanitizer may be told to abort where it would go on.
        return old.kind == "sanitizer" and signal == "SIGABRT" and seen.gap_to(record) <= _AT_ONCE
    if old.kind in (None, "exit", "unknown"):
        return old.kind == "unknown" and seen.gap_to(record) <= _NEXT
    return signal in signals.DELIBERATE or (signal == "SIGSEGV" and old.kind in ("stack-overflow", "sanitizer"))


def _same_words(old: str | None, new: str | None) -> bool:
    if not old or not new:
        return False
    # Whoever throws an error again adds to it, at either end.
    short, long = sorted((old, new), key=len)
    return short.partition("\n")[0] in long or long.partition("\n")[0] in short


def _record_of_worker(seen: Sighting, records: Sequence[_Record]) -> _Record | None:
    """Find the death of an xdist worker. All workers print to one stream, and nothing there says who printed what."""
    nodeid = seen.piece.evidence.nodeid
    return _ran(nodeid, seen, records) if nodeid else _went_down(seen, records)


def _is_only_lost(record: _Record) -> bool:
    """Tell whether xdist only said that a worker went down, and left the rest to this plugin's report."""
    return record.roles == {Role.LOST} and _is_bare(record.evidence)


def _went_down(seen: Sighting, records: Sequence[_Record]) -> _Record | None:
    """Workers go down in about the order in which they spoke. `_ran` puts it right where they do not."""
    for record in records:
        reach = _SAME_RUN if record.of_worker else _NEAR
        # A worker lives on after faulthandler's timeout, and no shell is its parent.
        may_be = record.evidence.fatal and record.evidence.kind != "timeout" and Role.EXIT not in record.roles
        if may_be and not record.worker and seen.gap_to(record) <= reach:
            return record
    return None


def _ran(nodeid: str, seen: Sighting, records: Sequence[_Record]) -> _Record | None:
    worker = seen.piece.worker
    for record in reversed(records):
        if (record.worker, record.evidence.nodeid) == (worker, nodeid) and seen.opener not in record.openers:
            return record
    unnamed = [record for record in records if record.evidence.fatal and not record.evidence.nodeid]
    own = next((record for record in reversed(unnamed) if record.worker == worker), None)
    shown = [record for record in unnamed if _shows(record, nodeid)]
    possible = shown or [record for record in unnamed if record.of_worker and not _is_in_a_test(record)]
    if own and (any(record is own for record in possible) or not possible):
        return own
    other = next((record for record in possible if shown or own or not record.worker), None)
    if own and other:
        own.worker = other.worker
    return other


def _shows(record: _Record, nodeid: str) -> bool:
    if not (test := _TEST.match(nodeid.partition("[")[0])):
        return False
    frames = (frame for thread in record.evidence.threads for frame in thread.frames)
    return any(frame.function == test[2] and (frame.file or "").endswith(test[1]) for frame in frames)


def _is_in_a_test(record: _Record) -> bool:
    pairs = (pair for thread in record.evidence.threads for pair in itertools.pairwise(thread.frames))
    return any(outer.function in _CALLS_TEST and (inner.function or "").startswith("test") for inner, outer in pairs)


def _merged(old: Evidence, new: Evidence) -> Evidence:
    """Make one account of two. What was said first stands, since it is nearest to the fault."""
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
        collecting=old.collecting or new.collecting,
        threads=_merged_threads(old.threads, new.threads),
        libraries=_union(old.libraries, new.libraries),
        clashes=_union(old.clashes, new.clashes),
        notes=old.notes if has_stack else _union(old.notes, new.notes),
    )


def _fullest(old: Evidence, new: Evidence) -> Evidence:
    """Return `old`, but without its native frames if they are only the place of the fault and `new` has the stack."""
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
