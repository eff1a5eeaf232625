"""Which death an xdist worker's was. Workers print to one stream, and nothing there says who printed what."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence

from ..pieces import Role
from .belonging import NEAR, SAME_RUN, is_bare
from .record import Record, Sighting

_TEST = re.compile(r"(?:.*[/\\])?([^/\\]+?)::(?:\w+::)*(\w+)")
_CALLS_TEST = ("pytest_pyfunc_call", "_callTestMethod")


def home_of(seen: Sighting, records: Sequence[Record]) -> Record | None:
    nodeid = seen.piece.evidence.nodeid
    return _ran(nodeid, seen, records) if nodeid else _went_down(seen, records)


def is_only_lost(record: Record) -> bool:
    """xdist said that a worker went down, and left the rest to this plugin's report."""
    return record.roles == {Role.LOST} and is_bare(record.evidence)


def _went_down(seen: Sighting, records: Sequence[Record]) -> Record | None:
    """Workers go down in about the order in which they spoke. `_ran` puts it right where they do not."""
    for record in records:
        reach = SAME_RUN if record.of_worker else NEAR
        # A worker lives on after faulthandler's timeout, and no shell is its parent.
        may_be = record.evidence.fatal and record.evidence.kind != "timeout" and Role.OBITUARY not in record.roles
        if may_be and not record.worker and seen.gap_to(record) <= reach:
            return record
    return None


def _ran(nodeid: str, seen: Sighting, records: Sequence[Record]) -> Record | None:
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


def _shows(record: Record, nodeid: str) -> bool:
    if not (test := _TEST.match(nodeid.partition("[")[0])):
        return False
    frames = (frame for thread in record.evidence.threads for frame in thread.frames)
    return any(frame.function == test[2] and (frame.file or "").endswith(test[1]) for frame in frames)


def _is_in_a_test(record: Record) -> bool:
    pairs = (pair for thread in record.evidence.threads for pair in itertools.pairwise(thread.frames))
    return any(outer.function in _CALLS_TEST and (inner.function or "").startswith("test") for inner, outer in pairs)
