"""Where one death ends and the next begins.

A dying process speaks several times: the library, the C++ runtime, a signal handler or two, the
shell. `belonging` says which of these tell of the death before them, and `merging` makes one account
of them.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace

from ...evidence import Evidence
from .. import limits
from ..pieces import Role
from . import workers
from .belonging import NEAR, SAME_RUN, home_of, is_aftermath, is_bare, latest
from .merging import fullest, merged
from .record import Record, Sighting

__all__ = ["Sighting", "join"]

_OPEN_RECORDS = 256
_CUT_SHORT = "The printed trace is too long to read whole; its end is left out."


def join(sightings: Iterable[Sighting], saved: bool) -> Iterator[Evidence]:
    deaths = _Deaths(saved)
    for seen in sightings:
        yield from deaths.over_before(seen.first)
        deaths.add(seen)
    yield from (_finished(record.evidence) for record in deaths.records)


class _Deaths:
    """The deaths of which more may still be told."""

    def __init__(self, saved: bool) -> None:
        self.records: deque[Record] = deque()
        self._saved = saved
        self._context = Evidence()
        self._last_scrap = -NEAR - 1

    def over_before(self, line: int) -> Iterator[Evidence]:
        while self.records and (self._is_over(self.records[0], line) or len(self.records) > _OPEN_RECORDS):
            yield _finished(self.records.popleft().evidence)

    def add(self, seen: Sighting) -> None:
        piece = seen.piece
        if piece.is_own_report:
            self.records = deque(record for record in self.records if not workers.is_only_lost(record))
        if piece.role is Role.CONTEXT:
            self._context = merged(self._context, piece.evidence)
            return
        if piece.worker and not self._saved:
            return
        evidence = piece.evidence
        if seen.cut_short:
            evidence = replace(evidence, notes=(*evidence.notes, _CUT_SHORT))
        record = workers.home_of(seen, self.records) if piece.worker else home_of(seen, self.records)
        if record:
            _extend(record, seen, evidence)
        elif self._is_scrap(seen):
            self._last_scrap = seen.last
            return
        else:
            first = merged(evidence, seen.last_words) if seen.last_words else evidence
            record = Record(merged(first, self._context), seen.writer, seen.last)
            self.records.append(record)
        record.add(seen)

    def _is_over(self, record: Record, line: int) -> bool:
        # xdist names the test only at the end of the run.
        return line - record.last > SAME_RUN and not (self._saved and record.of_worker)

    def _is_scrap(self, seen: Sighting) -> bool:
        """Frames with no word of a death count as one, unless they may be torn off another's trace."""
        role, evidence = seen.piece.role, seen.piece.evidence
        if role is not Role.STACK and not (role is Role.DUMP and is_bare(evidence) and not seen.piece.pids):
            return False
        if not self._saved or not any(thread.frames for thread in evidence.threads):
            return True
        before = latest(seen, self.records)
        return seen.first - max(self._last_scrap, before.last if before else self._last_scrap) <= NEAR


def _extend(record: Record, seen: Sighting, evidence: Evidence) -> None:
    old = record.evidence
    if is_aftermath(seen, record):
        first_line = (evidence.message or "").partition("\n")[0][:200]
        note = f"After the signal, as its handler ended the process, it printed: {first_line}"
        record.evidence = replace(old, notes=tuple(dict.fromkeys((*old.notes, note)))[: limits.NOTES])
        return
    if seen.piece.role is Role.DUMP:
        old = fullest(old, evidence)
    if evidence != old:
        record.evidence = merged(old, evidence)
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
        kind="unknown" if is_bare(evidence) else evidence.kind,
        message=message or None,
        stack_source="output" if has_frames else "none",
    )
