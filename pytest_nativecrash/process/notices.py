"""A folder in which one process of a run leaves records that any other can look up by key."""

from __future__ import annotations

import hashlib
from typing import Any

from .stdlib import open, os, pickle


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
