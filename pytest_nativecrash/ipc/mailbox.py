"""Records that one process of a run leaves for another, in a row."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from io import BytesIO
from typing import Any

from ..system.debug_log import ignoring
from ..system.descriptor import Descriptor
from ..system.stdlib import open, os, pickle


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
        """A full disk fails no test: this returns the errno, and what did not fit is tried again next time."""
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
        """The whole records from `start` on, and where they end."""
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
        """Only when no other process writes to it."""
        self._unsaved.clear()
        if self.size() > size:
            os.truncate(self._path(), size)

    def is_intact(self) -> bool:
        """False once a test has closed our descriptor."""
        return self._file is None or self._file.is_intact()

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file = None

    def __bool__(self) -> bool:
        return bool(self._unsaved or self.size())
