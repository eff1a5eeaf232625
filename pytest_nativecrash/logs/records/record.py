"""A piece where it was seen, and the pieces of one death so far."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from ...evidence import Evidence
from ..pieces import Opener, Piece, Role

_WORKER_FILE = re.compile(r"[/\\](?:xdist[/\\]remote|execnet[/\\]gateway_base)\.py$")


@dataclass(frozen=True)
class Sighting:
    piece: Piece
    opener: Opener
    writer: str | None
    first: int
    last: int
    cut_short: bool
    #: 2 where the lines before it are double-spaced.
    spacing: int
    #: What the line before it says, for when no format has read that line.
    last_words: Evidence | None

    def gap_to(self, record: Record) -> int:
        return (self.first - record.last) // self.spacing


@dataclass
class Record:
    evidence: Evidence
    writer: str | None
    last: int
    roles: set[Role] = field(default_factory=set)
    openers: set[Opener] = field(default_factory=set)
    pids: frozenset[int] = frozenset()
    #: A handler that spoke may go on to abort.
    may_abort: bool = False
    #: The signal that the process was last said to have died of.
    last_signal: str | None = None
    #: The name of the xdist worker that died, and whether it was one, named or not.
    worker: str | None = None
    of_worker: bool = False

    def add(self, seen: Sighting) -> None:
        piece = seen.piece
        self.last = max(self.last, seen.last)
        self.roles.add(piece.role)
        self.openers.add(seen.opener)
        self.pids |= piece.pids
        self.may_abort |= piece.may_abort
        self.last_signal = piece.evidence.signal or self.last_signal
        self.worker = piece.worker or self.worker
        outermost = (frame for thread in piece.evidence.threads for frame in thread.frames[-4:])
        self.of_worker |= bool(self.worker) or any(_WORKER_FILE.search(frame.file or "") for frame in outermost)
