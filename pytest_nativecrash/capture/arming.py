"""Prepares a watched process for its death: with a hold where there can be one, or else with faulthandler alone."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

from . import CAN_HOLD
from .board import Board
from .cancel import accept_interrupts
from .stdlib import faulthandler

if TYPE_CHECKING:
    from .hold import Contact


class Arming(Protocol):
    def arm(self) -> None:
        """Again, after pytest has disabled faulthandler."""

    def reclaim(self) -> None:
        """Takes faulthandler's output back from pytest, without touching a handler."""

    def check(self) -> None:
        """After a test has closed our descriptors."""

    def catch_exit(self) -> None:
        """After libraries have been loaded."""

    def set_limit(self, seconds: float) -> None:
        """The watcher will end the process after this long; 0 for never."""

    def wait_if_dying(self) -> None:
        """Keeps a normal exit from overtaking a fault in another thread."""

    def take_leave(self) -> None:
        """Just before `_exit(0)`."""


def arm(board: Board, contact: Contact | None, join: bool) -> Arming:
    if not CAN_HOLD:
        return _DumpToFile(board)
    from .hold import Hold, die_with_parent

    die_with_parent()
    accept_interrupts()
    if contact is None:
        return _DumpToFile(board)
    hold = Hold(contact, board)
    if join:
        hold.join(board)
    return hold


class _DumpToFile:
    def __init__(self, board: Board) -> None:
        self._file = board.appender("faulthandler")
        self._has_limit = False
        self.arm()

    def arm(self) -> None:
        faulthandler.enable(self._file.number)

    reclaim = arm

    def check(self) -> None:
        if not self._file.is_intact():
            self._file.reopen()
            self.arm()

    def catch_exit(self) -> None:
        """`exit()` leaves no stack on this path."""

    def set_limit(self, seconds: float) -> None:
        if seconds:
            faulthandler.dump_traceback_later(seconds, file=self._file.number)
        elif self._has_limit:
            faulthandler.cancel_dump_traceback_later()
        self._has_limit = bool(seconds)

    def wait_if_dying(self) -> None:
        """Nothing delays a fault on this path."""

    def take_leave(self) -> None:
        """The watcher waits for the exit itself on this path."""
