"""Whether a piece tells of the death before it."""

from __future__ import annotations

from ...evidence import Evidence
from ..pieces import Role
from .record import Record, Sighting

# How many lines of other output may lie between two pieces of one death.
_NEXT = 12
_NEAR = 60
# The signals that a program ends itself with after its last words.
_DELIBERATE = ("SIGABRT", "SIGILL", "SIGTRAP")


def belongs(seen: Sighting, record: Record) -> bool:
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
