"""Arms a process with faulthandler alone, which writes the Python stacks to a file."""

from __future__ import annotations

from ..ipc.shared_state import SharedState
from ..system.stdlib import faulthandler
from .base import Handlers


class DumpToFile(Handlers):
    def __init__(self, shared: SharedState) -> None:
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

    def set_limit(self, seconds: float) -> None:
        if seconds:
            faulthandler.dump_traceback_later(seconds, file=self._file.number)
        elif self._has_limit:
            faulthandler.cancel_dump_traceback_later()
        self._has_limit = bool(seconds)
