"""An append-only file of what a child has done, which outlives it.

An event is a tuple that starts with one of the names below.
"""

from __future__ import annotations

from typing import Any

from ..capture.board import Board
from ..capture.stdlib import open, os, pickle

Event = tuple[Any, ...]

ORDER = "order"  # node ids, as first collected
IMPORTED = "imported"  # the node id of a test file
COLLECTED = "collected"  # a packed collect report that did not pass
BEGIN = "begin"  # node id, whether the test runs in this very process
RESUME = "resume"  # the last test begun is being reported by a new child
REPORT = "report"  # a packed report that was logged
MADE = "made"  # a packed report that a rerun plugin is holding back
WARNING = "warning"  # a packed warning
STATE = "state"  # an adapter's name, and what it wants to keep
PINNED = "pinned"  # option values that a new child must keep
INVOCATION = "invocation"  # the command line, as parsed
BASETEMP = "basetemp"  # path
STOP = "stop"  # how an isolated test asks to end the session, reason, exit status
DEATH = "death"  # a `Death`, added by the watcher


class Journal:
    def __init__(self, board: Board) -> None:
        self.file, self._status = board.appender("journal"), board.status
        self._unsaved = bytearray()
        self._pid = os.getpid()

    def add(self, *event: Any) -> None:
        """A full disk fails no test. What does not fit is tried again with the next event."""
        if os.getpid() != self._pid:  # A test's own fork has run on into pytest.
            return
        self._unsaved += pickle.dumps(event)
        try:
            while self._unsaved:
                del self._unsaved[: self.file.write(self._unsaved)]
            self._status.write_error = 0
        except OSError as error:
            self._status.write_error = error.errno


def why_incomplete(board: Board) -> str | None:
    number = board.status.write_error
    return cannot_write(board, os.strerror(number)) if number else None


def cannot_write(board: Board, reason: object) -> str:
    return f"results could not be saved in the temporary folder {board.folder} ({reason})"


def read_events(path: str, offset: int = 0) -> list[Event]:
    """Also cuts off a record that a crash has torn, so that more can be added."""
    events = []
    if not os.path.exists(path):
        return []
    with open(path, "r+b") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(offset)
        try:
            while offset < size:
                events.append(pickle.load(file))
                offset = file.tell()
        except (EOFError, pickle.UnpicklingError):
            file.truncate(offset)
    return events


def append_event(path: str, *event: Any) -> None:
    with open(path, "ab") as file:
        file.write(pickle.dumps(event))
