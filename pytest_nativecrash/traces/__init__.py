"""Text to evidence: the traces and last words that native code prints.

`log` finds the lines worth a look, each file in `formats` turns what it knows into a piece, and
`records` joins the pieces that tell of one death.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ..evidence import Evidence
from .formats import OPENERS
from .log import Log
from .pieces import Opener
from .records import Sighting, join

__all__ = ["read_traces"]

_CUES = frozenset(cue.encode() for opener in OPENERS for cue in opener.cues.split())
_OPENERS = [(frozenset(opener.cues.encode().split()), opener) for opener in OPENERS]


def read_traces(lines: Iterable[str]) -> Iterator[Evidence]:
    """One Evidence for each crash or native error, in order. `lines` is read once and never held whole."""
    return join(_sightings(Log(lines, _CUES)))


def _sightings(log: Log) -> Iterator[Sighting]:
    candidates: dict[frozenset[bytes], list[Opener]] = {}
    for number, line, cues in log.cued_lines():
        if cues not in candidates:
            if len(candidates) > 1000:
                candidates.clear()
            candidates[cues] = [opener for wanted, opener in _OPENERS if wanted & cues]
        for opener in candidates[cues]:
            if match := opener.pattern.search(line):
                block = log.block(number, line[: match.start()])
                if piece := opener.read(match, block):
                    block.close()
                    yield Sighting(piece, opener, block.writer, number, block.last, block.cut_short)
                    break
