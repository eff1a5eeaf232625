"""Arms a process with faulthandler alone, which writes the Python stacks to a file."""

from __future__ import annotations

from ..ipc.shared_state import SharedState
from ..system.stdlib import faulthandler
from . import second_timer
from .base import Handlers


class DumpToFile(Handlers):
    def __init__(self, shared: SharedState, ends_itself: bool) -> None:
        """`ends_itself` is for a process that no watcher would end at its limit."""
        self._shared, self._ends_itself = shared, ends_itself
        self._file = shared.appender("faulthandler")
        self._has_limit = False
        self.arm()

    def arm(self) -> None:
        faulthandler.enable(self._file.number)

    def reclaim(self) -> None:
        self.arm()

    def check(self) -> None:
        if not self._file.is_intact():
            self._file.reopen()
            self.arm()

    def begin_test(self) -> None:
        # On Windows faulthandler also writes of exceptions that are then handled.
        self._shared.empty("faulthandler")

    def set_limit(self, seconds: float) -> None:
        if seconds:
            second_timer.serve_others()
            faulthandler.dump_traceback_later(seconds, file=self._file.number, exit=self._ends_itself)
        elif self._has_limit:
            faulthandler.cancel_dump_traceback_later()
        self._has_limit = bool(seconds)


def has_ended_itself(shared: SharedState, returncode: int) -> bool:
    """faulthandler's timer writes its banner and the stacks, and exits with status 1."""
    return returncode == 1 and b"Timeout (" in shared.tail("faulthandler", 1 << 20)
