"""The findings and the time budget of a run, shared through files by all its processes."""

from __future__ import annotations

import sys
from collections.abc import Callable

from ..ipc.notices import Notices
from ..model import Crash
from ..system.stdlib import os, time

# For the process that has claimed a signature to write down what it found, after the budget ends.
_GRACE_SECONDS = 30


class Ledger:
    def __init__(self, run_folder: str, budget: float) -> None:
        self._budget = budget
        # Each by signature: the pid that diagnoses it, the seconds that it took, and the diagnosed crash.
        self._claims, self._spent, self._found = (Notices(run_folder, name) for name in ("claims", "spent", "found"))

    def once(self, signature: str, diagnose: Callable[[float], Crash]) -> Crash:
        """Calls `diagnose` with the seconds that are left, unless another process has, or is doing so now."""
        if not self._claims.claim(signature, os.getpid()):
            deadline = time.monotonic() + self._seconds_left() + _GRACE_SECONDS
            while not self._found.read(signature) and self._is_claimed(signature) and time.monotonic() < deadline:
                time.sleep(0.05)
        found: Crash | None = self._found.read(signature)
        if found is None:
            began = time.monotonic()
            try:
                found = diagnose(self._seconds_left())
                self._found.post(signature, found)
            finally:
                self._claims.post(signature, None)
                self._spent.post(signature, time.monotonic() - began)
        return found

    def _seconds_left(self) -> float:
        return self._budget - float(sum(self._spent.read_all()))

    def _is_claimed(self, signature: str) -> bool:
        holder = self._claims.read(signature)
        try:
            if holder and sys.platform != "win32":  # There, this call would end the process.
                os.kill(holder, 0)
        except OSError:
            return False
        return bool(holder)
