"""Where one death ends and the next begins.

A dying process speaks several times: the library, the C++ runtime, a signal handler or two, the
shell. `belongs` says which of these tell of the death before them.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace

from ...evidence import Evidence
from .. import limits
from ..pieces import Role
from .belonging import belongs
from .merging import merged
from .record import Record, Sighting

__all__ = ["Sighting", "join"]

# How many lines of other output may lie between two pieces of one death.
_SAME_RUN = 400
_OPEN_RECORDS = 64
_CUT_SHORT = "The printed trace is too long to read whole; its end is left out."


def join(sightings: Iterable[Sighting]) -> Iterator[Evidence]:
    records: deque[Record] = deque()
    context = Evidence()
    for seen in sightings:
        role, evidence = seen.piece.role, seen.piece.evidence
        while records and (seen.first - records[0].last > _SAME_RUN or len(records) > _OPEN_RECORDS):
            yield _finished(records.popleft().evidence)
        if role is Role.CONTEXT:
            context = merged(context, evidence)
            continue
        if seen.cut_short:
            evidence = replace(evidence, notes=(*evidence.notes, _CUT_SHORT))
        record = _latest(records, seen.writer)
        if role is Role.OBITUARY and record and not belongs(seen, record):
            record = _unannounced(records, evidence.signal)
        if record and belongs(seen, record):
            if evidence != record.evidence:
                record.evidence = merged(record.evidence, evidence)
            if evidence.error_type and not record.evidence.signal:
                # Where an error was last seen as an exception shows whether it was caught in the end.
                record.evidence = replace(record.evidence, fatal=evidence.fatal)
        elif role is Role.STACK or (role is Role.DUMP and not evidence.signal):
            continue
        else:
            record = Record(merged(evidence, context), seen.writer, seen.last)
            records.append(record)
        record.last = max(record.last, seen.last)
        record.roles.add(role)
        record.openers.add(seen.opener)
    for record in records:
        yield _finished(record.evidence)


def _latest(records: deque[Record], writer: str | None) -> Record | None:
    own = next((record for record in reversed(records) if record.writer == writer), None)
    if own and writer:
        return own
    return next((record for record in reversed(records) if None in (writer, record.writer)), None)


def _unannounced(records: deque[Record], signal: str | None) -> Record | None:
    """A launcher lists its dead processes together, after all of them have spoken."""
    waiting = (record for record in records if Role.OBITUARY not in record.roles)
    return next((record for record in waiting if record.evidence.signal == signal), None)


def _finished(evidence: Evidence) -> Evidence:
    message = (evidence.message or "").strip()
    if len(message) > limits.MESSAGE_LENGTH:
        message = message[: limits.MESSAGE_LENGTH - 1] + "…"
    has_frames = any(thread.frames for thread in evidence.threads)
    return replace(evidence, message=message or None, stack_source="output" if has_frames else "none")
