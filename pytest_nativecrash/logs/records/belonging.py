"""Which death a piece tells of."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ...evidence import Evidence
from ..pieces import Role
from .record import Record, Sighting

# How many lines of other output may lie between two pieces of one death.
_AT_ONCE = 4
_NEXT = 12
NEAR = 60
SAME_RUN = 400
# The signals that a program ends itself with after its last words.
_DELIBERATE = ("SIGABRT", "SIGILL", "SIGTRAP")
# What goes wrong in exit handlers and destructors that run while other threads are at work.
_FAULTS_OF_EXIT = ("abort", "heap-corruption", "uncaught-exception")


def home_of(seen: Sighting, records: Sequence[Record]) -> Record | None:
    """The death that this piece tells more of, or None if it starts another."""
    if seen.piece.pids and (same := _same_process(seen, records)):
        return same
    record = latest(seen, records)
    if record and _belongs(seen, record):
        return record
    if record and seen.piece.role is Role.OBITUARY:
        record = _unannounced(seen, records)
        return record if record and _belongs(seen, record) else None
    return None


def latest(seen: Sighting, records: Sequence[Record]) -> Record | None:
    own = next((record for record in _recent(seen, records) if record.writer == seen.writer), None)
    if own and seen.writer:
        return own
    return next((record for record in _recent(seen, records) if None in (seen.writer, record.writer)), None)


def is_bare(evidence: Evidence) -> bool:
    """Whether nothing says how the process died."""
    return not (evidence.kind or evidence.signal)


def is_aftermath(seen: Sighting, record: Record) -> bool:
    """Last words that come of a signal handler's own attempt to end the process."""
    piece = seen.piece
    if Role.BANNER not in record.roles or Role.OBITUARY in record.roles:
        return False
    if piece.role is Role.AFTERWORD:
        return piece.evidence.kind == "abort" and seen.gap_to(record) <= _NEXT
    at_once = seen.gap_to(record) <= _AT_ONCE
    return piece.role is Role.MESSAGE and record.may_abort and at_once and piece.evidence.kind in _FAULTS_OF_EXIT


def _recent(seen: Sighting, records: Sequence[Record]) -> Iterator[Record]:
    return (record for record in reversed(records) if seen.first - record.last <= SAME_RUN)


def _same_process(seen: Sighting, records: Sequence[Record]) -> Record | None:
    """Containers give each run the same pid, so nobody may speak twice, unless the second time is a dump."""
    for record in _recent(seen, records):
        first_dump = seen.piece.role is Role.DUMP and Role.DUMP not in record.roles
        if seen.piece.pids & record.pids and (seen.opener not in record.openers or first_dump):
            return record
    return None


def _unannounced(seen: Sighting, records: Sequence[Record]) -> Record | None:
    """A launcher lists its dead processes together, after all of them have spoken."""
    waiting = [record for record in _recent(seen, records) if Role.OBITUARY not in record.roles]
    return next((record for record in reversed(waiting) if record.evidence.signal == seen.piece.evidence.signal), None)


def _belongs(seen: Sighting, record: Record) -> bool:
    role = seen.piece.role
    if seen.piece.pids and record.pids and seen.piece.pids.isdisjoint(record.pids):
        return False
    if role is Role.OBITUARY:
        return _obituary_belongs(seen, record)
    if role is Role.DUMP:
        return _dump_belongs(seen, record)
    if Role.OBITUARY in record.roles or role is Role.REPORT:
        return False
    if role is Role.STACK:
        # A handler's stack goes with a banner, and the stack of a throw with a message.
        fits = Role.BANNER in record.roles if seen.piece.from_handler else record.evidence.message is not None
        return fits and seen.gap_to(record) <= NEAR
    if role is Role.BANNER:
        return _banner_belongs(seen, record)
    return _words_belong(seen, record)


def _obituary_belongs(seen: Sighting, record: Record) -> bool:
    new, old, gap = seen.piece.evidence, record.evidence, seen.gap_to(record)
    if is_bare(old):
        return gap <= NEAR
    if _other_status(old, new):
        return False
    if Role.OBITUARY in record.roles:
        return seen.opener not in record.openers and new.signal in (old.signal, record.last_signal) and gap <= NEAR
    if old.signal:
        aborted = new.signal == "SIGABRT" and gap <= (NEAR if record.may_abort else _NEXT)
        return new.signal == old.signal or aborted
    return gap <= NEAR and (_explains(seen, record) or new.kind == old.kind is not None)


def _dump_belongs(seen: Sighting, record: Record) -> bool:
    new, old = seen.piece.evidence, record.evidence
    unsaid = not old.signal and (is_bare(old) or _explains(seen, record))
    fits = (unsaid or new.signal in (None, old.signal)) and not _other_status(old, new)
    return fits and old.fatal and seen.opener not in record.openers and not _differ(old, new)


def _banner_belongs(seen: Sighting, record: Record) -> bool:
    new, old, gap = seen.piece.evidence, record.evidence, seen.gap_to(record)
    if Role.REPORT in record.roles and _differ(old, new):
        return False
    if old.signal:
        # Handlers pass a signal on to each other, but each speaks once for a process.
        aborted = new.signal == "SIGABRT" and (old.kind == "sanitizer" or record.may_abort)
        return (new.signal == old.signal or aborted) and seen.opener not in record.openers and gap <= _NEXT
    return gap <= NEAR and Role.BANNER not in record.roles and _explains(seen, record)


def _words_belong(seen: Sighting, record: Record) -> bool:
    piece, old = seen.piece, record.evidence
    if Role.BANNER in record.roles:
        return is_aftermath(seen, record)
    if piece.role is Role.AFTERWORD:
        return old.fatal and seen.gap_to(record) <= _NEXT
    again = seen.opener in record.openers or piece.role is Role.RAISED
    if Role.RAISED in record.roles and again and not piece.chained:
        return False
    return _same_words(old.message, piece.evidence.message)


def _other_status(old: Evidence, new: Evidence) -> bool:
    """Windows has many statuses for each signal, and some for none. Its message names the status."""
    if new.platform != "windows" or new.signal == "SIGABRT":
        return False
    return old.kind != new.kind if old.platform == "windows" else not new.signal


def _differ(old: Evidence, new: Evidence) -> bool:
    """Whether both have a native stack, and these have no named function in common near the fault."""
    names = [
        {f.function.partition("(")[0] for f in evidence.frames[:depth] if f.function and f.language == "native"}
        for evidence, depth in ((old, 1 if old.kind == "sanitizer" else 8), (new, 20))
    ]
    return all(names) and names[0].isdisjoint(names[1])


def _explains(seen: Sighting, record: Record) -> bool:
    """Whether the last words in `record` lead to this signal."""
    old, signal = record.evidence, seen.piece.evidence.signal
    if not old.fatal:
        # A sanitizer may be told to abort where it would go on.
        return old.kind == "sanitizer" and signal == "SIGABRT" and seen.gap_to(record) <= _AT_ONCE
    if old.kind in (None, "exit"):
        return False
    return signal in _DELIBERATE or (signal == "SIGSEGV" and old.kind in ("stack-overflow", "sanitizer"))


def _same_words(old: str | None, new: str | None) -> bool:
    if not old or not new:
        return False
    # Whoever throws an error again adds to it, at either end.
    short, long = sorted((old, new), key=len)
    return short.partition("\n")[0] in long or long.partition("\n")[0] in short
