"""A file in which one process of a run leaves a row of records for another."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from io import BytesIO
from typing import Any

from .debug_log import ignoring
from .files import Descriptor
from .stdlib import open, os, pickle


class Mailbox:
    """A file that records are appended to, and that outlives its writers.

    Any thread may post, since each record is a single write in append mode. There is no lock, which a fork or a
    finalizer that posts could find taken.
    """

    def __init__(self, path: Callable[[], str]) -> None:
        self._path = path
        self._file: Descriptor | None = None
        self._unsaved: deque[bytes] = deque()

    def post(self, record: object) -> int:
        """Append a record. A full disk fails no test: this returns the errno, and tries the rest again next time."""
        data = pickle.dumps(record)
        while self._unsaved:
            with suppress(IndexError):  # Another thread has just taken it.
                data = self._unsaved.pop() + data
        try:
            file = self._file = self._file or Descriptor.appending_to(self._path)
            while data:
                data = data[file.write(data) :]
        except OSError as error:
            self._unsaved.append(data)
            return error.errno or 0
        return 0

    def read(self, start: int = 0) -> tuple[list[Any], int]:
        """Return the whole records from offset `start` on, and the offset at which they end."""
        saved = b""
        with ignoring(FileNotFoundError), open(self._path(), "rb", buffering=0) as file:
            file.seek(start)
            saved = file.read()
        data = b"".join([saved, *self._unsaved])
        stream, records, end = BytesIO(data), [], 0
        with ignoring(EOFError, pickle.UnpicklingError):  # A crash has torn the last one.
            while end < len(data):
                records.append(pickle.load(stream))
                end = stream.tell()
        return records, start + end

    def size(self) -> int:
        try:
            return os.stat(self._path()).st_size
        except FileNotFoundError:
            return 0

    def cut(self, size: int = 0) -> None:
        """Shorten the file. No other process may be writing to it."""
        self._unsaved.clear()
        if self.size() > size:
            os.truncate(self._path(), size)

    def is_intact(self) -> bool:
        """Tell whether our descriptor is still ours. A test may have closed it."""
        return self._file is None or self._file.is_intact()

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file = None

    def __bool__(self) -> bool:
        return bool(self._unsaved or self.size())
