"""Files in which one process of a run leaves records for another: in a row (`Mailbox`), or by key (`Notices`)."""

from __future__ import annotations

import hashlib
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


class Notices:
    """A folder of records that any process of the run can look up."""

    def __init__(self, run_folder: str, name: str) -> None:
        self._folder = os.path.join(run_folder, name)
        self._added = 0

    def post(self, key: str, record: object) -> None:
        os.replace(self._draft(record), self._path(key))

    def claim(self, key: str, record: object) -> bool:
        """Post the record unless another process has posted under that key, and tell whether it was posted."""
        draft = self._draft(record)
        try:
            os.link(draft, self._path(key))
        except FileExistsError:
            return False
        finally:
            os.remove(draft)
        return True

    def read(self, key: str) -> Any:
        return self._load(self._path(key))

    def read_all(self) -> list[Any]:
        names = os.listdir(self._folder) if os.path.isdir(self._folder) else []
        return [self._load(os.path.join(self._folder, name)) for name in names if not name.startswith("draft")]

    def add(self, key: str, record: object) -> str:
        """Queue a record behind any others under that key, for `take`, and return its path.

        Only one process may add.
        """
        os.makedirs(self._path(key), exist_ok=True)
        self._added += 1
        path = os.path.join(self._path(key), f"{self._added:09}")
        os.replace(self._draft(record), path)
        return path

    def take(self, key: str) -> Any:
        """Remove and return the first record that was added under that key. No two processes get the same one."""
        folder = self._path(key)
        for name in sorted(os.listdir(folder)) if os.path.isdir(folder) else ():
            record = self._load(os.path.join(folder, name))
            if self.withdraw(os.path.join(folder, name)):
                return record
        return None

    def withdraw(self, path: str) -> bool:
        """Remove a record that `add` has queued, and tell whether it was still there."""
        try:
            os.remove(path)
        except FileNotFoundError:
            return False
        return True

    def _draft(self, record: object) -> str:
        os.makedirs(self._folder, exist_ok=True)
        path = os.path.join(self._folder, f"draft{os.getpid()}")
        with open(path, "wb") as file:
            pickle.dump(record, file)
        return path

    def _load(self, path: str) -> Any:
        try:
            with open(path, "rb") as file:
                return pickle.load(file)
        except (FileNotFoundError, PermissionError):  # A test may have changed the process's user.
            return None

    def _path(self, key: str) -> str:
        return os.path.join(self._folder, hashlib.sha256(key.encode(errors="replace")).hexdigest())
