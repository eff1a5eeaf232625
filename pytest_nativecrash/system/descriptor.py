"""A file descriptor that stays out of the tests' way, and comes back if they close it."""

from __future__ import annotations

import sys
from collections.abc import Callable

from .stdlib import os

# A test that closes every descriptor and opens a file would otherwise get our number, and our writes.
_LOWEST = 500


class Descriptor:
    def __init__(self, opener: Callable[[], int]) -> None:
        self._opener = opener
        self.reopen()

    @classmethod
    def appending_to(cls, path: Callable[[], str]) -> Descriptor:
        flags = os.O_RDWR | os.O_CREAT | os.O_APPEND | getattr(os, "O_BINARY", 0)
        return cls(lambda: os.open(path(), flags, 0o600))

    def reopen(self) -> None:
        self.number = _moved_up(self._opener())
        self._inode = os.fstat(self.number).st_ino

    def is_intact(self) -> bool:
        try:
            return os.fstat(self.number).st_ino == self._inode
        except OSError:
            return False

    def write(self, data: bytes | bytearray) -> int:
        """How much was written, which is less than all only when the disk is full."""
        try:
            return os.write(self.number, data)
        except OSError:
            if self.is_intact():
                raise
        self.reopen()
        return os.write(self.number, data)

    def close(self) -> None:
        if self.is_intact():
            os.close(self.number)
        self._inode = -1


def _moved_up(number: int) -> int:
    if sys.platform == "win32":
        return number
    from .stdlib import fcntl

    try:
        high = fcntl.fcntl(number, fcntl.F_DUPFD_CLOEXEC, _LOWEST)
    except OSError:  # The limit on open files is lower than that.
        return number
    os.close(number)
    return high
