"""The findings and the time budget of a run, shared through files by all its processes."""

from __future__ import annotations

import hashlib
import sys
from collections.abc import Callable
from pathlib import Path

from ..capture.stdlib import os, pickle, time
from ..model import Crash

# For the process that has claimed a signature to write down what it found, after the budget ends.
_GRACE_SECONDS = 30


class Ledger:
    def __init__(self, run_folder: str, budget: float) -> None:
        self._folder = Path(run_folder, "diagnosis")
        self._budget = budget

    def once(self, signature: str, diagnose: Callable[[float], Crash]) -> Crash:
        """Calls `diagnose` with the seconds that are left, unless another process has, or is doing so now."""
        self._folder.mkdir(parents=True, exist_ok=True)
        result = self._folder / hashlib.sha256(signature.encode(errors="replace")).hexdigest()
        claim = result.with_suffix(".claim")
        try:
            with claim.open("x") as file:
                file.write(str(os.getpid()))
        except FileExistsError:
            deadline = time.monotonic() + self._seconds_left() + _GRACE_SECONDS
            while not result.exists() and _is_held(claim) and time.monotonic() < deadline:
                time.sleep(0.05)
        if not result.exists():
            began = time.monotonic()
            try:
                found = diagnose(self._seconds_left())
            except BaseException:
                claim.unlink(missing_ok=True)
                raise
            finally:
                result.with_suffix(".spent").write_text(str(time.monotonic() - began))
            result.with_suffix(".new").write_bytes(pickle.dumps(found))
            result.with_suffix(".new").replace(result)
        known: Crash = pickle.loads(result.read_bytes())
        return known

    def _seconds_left(self) -> float:
        return self._budget - sum(float(path.read_text() or 0) for path in self._folder.glob("*.spent"))


def _is_held(claim: Path) -> bool:
    try:
        holder = claim.read_text()
        if holder and sys.platform != "win32":  # There, this call would end the process.
            os.kill(int(holder), 0)
    except OSError:
        return False
    return True
