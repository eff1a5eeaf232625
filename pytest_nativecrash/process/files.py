"""Files that must stay usable for a whole run: descriptors that survive tests, and reports that can be written."""

from __future__ import annotations

from collections.abc import Callable

from ..backend import backend
from .stdlib import open, os

# A test that closes every descriptor and opens a file would otherwise get our number, and our writes.
_LOWEST = 500


class Descriptor:
    """A file descriptor that stays out of the tests' way, and comes back if they close it."""

    def __init__(self, opener: Callable[[], int]) -> None:
        self._opener = opener
        self.reopen()

    @classmethod
    def appending_to(cls, path: Callable[[], str]) -> Descriptor:
        flags = os.O_RDWR | os.O_CREAT | os.O_APPEND | getattr(os, "O_BINARY", 0)
        return cls(lambda: os.open(path(), flags, 0o600))

    def reopen(self) -> None:
        self.number = backend.move_up(self._opener(), _LOWEST)
        self._inode = os.fstat(self.number).st_ino

    def is_intact(self) -> bool:
        try:
            return os.fstat(self.number).st_ino == self._inode
        except OSError:
            return False

    def write(self, data: bytes | bytearray) -> int:
        """Write the data and return how much was written, which is less than all only when the disk is full."""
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


def why_not_writable(path: str) -> str | None:
    """Give the reason why the file cannot be written, if there is one. This makes its folder, and changes no file."""
    existed = os.path.lexists(path)
    try:
        os.makedirs(os.path.dirname(os.path.abspath(path)), exist_ok=True)
        if not existed or os.path.isfile(path) or os.path.isdir(path):  # Opening a pipe would end its reader.
            open(path, "ab").close()
        if not existed:
            os.remove(path)
    except OSError as error:
        return f"cannot write to {error.filename or path}: {error.strerror}"
    return None
