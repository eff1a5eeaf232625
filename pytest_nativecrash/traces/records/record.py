"""A piece where it was seen, and the pieces of one death so far."""

from __future__ import annotations

from dataclasses import dataclass, field

from ...evidence import Evidence
from ..pieces import Opener, Piece, Role


@dataclass(frozen=True)
class Sighting:
    piece: Piece
    opener: Opener
    writer: str | None
    first: int
    last: int
    cut_short: bool


@dataclass
class Record:
    evidence: Evidence
    writer: str | None
    last: int
    roles: set[Role] = field(default_factory=set)
    openers: set[Opener] = field(default_factory=set)
