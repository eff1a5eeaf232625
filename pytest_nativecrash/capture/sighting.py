"""What a watcher saw of a dying process, left on the board for whoever reports it."""

from __future__ import annotations

import contextlib
from typing import NamedTuple

from ..evidence import Evidence
from ..model import Advice
from .board import Board
from .stdlib import open, os, pickle


class Sighting(NamedTuple):
    evidence: Evidence
    phase: int
    nodeid: str | None
    advice: tuple[Advice, ...] = ()
    #: What faulthandler wrote, kept where the Python stack could not be read from outside.
    dump: bytes = b""
    #: Output that a fixture such as `capfd` had diverted from the board's files.
    diverted: bytes = b""
    #: The size of the board's stderr file just then.
    stderr_size: int = 0


def post(board: Board, sighting: Sighting, of_subprocess: bool) -> None:
    name = "inbox" if of_subprocess else "sighting"
    size = board.size(name)
    try:
        with open(board.path(name), "ab") as file:
            file.write(pickle.dumps(sighting))
    except OSError:
        with contextlib.suppress(OSError):
            os.truncate(board.path(name), size)
        if not of_subprocess:
            board.unsaved = sighting
    board.status.inbox_size = board.size("inbox")


def own_sighting(board: Board) -> Sighting | None:
    if isinstance(board.unsaved, Sighting):
        return board.unsaved
    with contextlib.suppress(FileNotFoundError, EOFError), open(board.path("sighting"), "rb") as file:
        sighting: Sighting = pickle.load(file)
        return sighting
    return None


def take_subprocess_sightings(board: Board) -> list[Sighting]:
    status = board.status
    taken = []
    if status.inbox_read < status.inbox_size:
        with open(board.path("inbox"), "rb") as file:
            file.seek(status.inbox_read)
            while file.tell() < status.inbox_size:
                taken.append(pickle.load(file))
            status.inbox_read = file.tell()
    return taken
