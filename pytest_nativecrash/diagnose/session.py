"""Diagnoses each distinct crash of a run once, just before it is reported, within one budget for all processes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import pytest

from ..analysis.masking import masked
from ..backend import backend
from ..child.recorder import recorder_of
from ..child.time_limits import stop_borrowed_limits
from ..integration.capture import capture_suspended
from ..integration.options import invocation_of
from ..model import Crash
from ..outcome.context import with_context
from ..outcome.records import secrets_of_run
from ..process.cancel import Cancellation
from ..process.debug_log import ignoring
from ..process.invocation import Invocation
from ..process.journal import Death
from ..process.notices import Notices
from ..process.stdlib import faulthandler, os, time
from ..report.lines import printable
from ..settings import SETTINGS
from .experiments import investigate
from .trials import Trials

# After the budget ends, the process that has claimed a signature gets this long to write down what it found.
_GRACE_SECONDS = 30


class Ledger:
    """Shares the findings and the time budget of a run among its processes, through files."""

    def __init__(self, run_folder: str, budget: float) -> None:
        self._budget = budget
        # For each signature, these hold the pid that diagnoses it, the seconds that it took, and the diagnosed crash.
        self._claims, self._spent, self._found = (Notices(run_folder, name) for name in ("claims", "spent", "found"))

    def once(self, signature: str, diagnose: Callable[[float], Crash]) -> Crash:
        """Call `diagnose` with the seconds that are left, unless another process has, or is doing so now."""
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
        return bool(holder) and backend.is_alive(holder)


class Diagnostician:
    def __init__(
        self,
        config: pytest.Config,
        invocation: Invocation,
        run_folder: str,
        say: Callable[[str], None],
        cancellation: Cancellation,
    ) -> None:
        self._config, self._invocation, self._say, self._cancellation = config, invocation, say, cancellation
        self._ledger = Ledger(run_folder, config.stash[SETTINGS].diagnose_budget)

    def diagnose(self, death: Death) -> Crash:
        """Return the crash with its verdict and experiments, which are run once for each signature."""
        crash = with_context(self._config, death.crash, death._replace(invocation=self._invocation))
        if crash.known:
            return crash
        death = death._replace(crash=crash)
        try:
            found = self._ledger.once(crash.signature, lambda seconds: self._experiment(death, seconds))
        except Exception as error:  # A fault of ours must not cost the crash.
            return replace(crash, notes=(*crash.notes, f"Diagnosis failed: {error!r}"))
        notes = crash.notes
        if found.nodeid != crash.nodeid:
            notes += (f"The diagnosis is that of {found.nodeid}, which has the same signature.",)
        diagnosed = replace(crash, verdict=found.verdict, experiments=found.experiments, notes=notes)
        return masked(diagnosed, secrets_of_run(self._invocation, death.isolation))

    def _experiment(self, death: Death, seconds: float) -> Crash:
        with Trials(self._config, self._invocation, death, seconds, self._say, self._cancellation) as trials:
            verdict, experiments = investigate(trials)
        return replace(death.crash, verdict=verdict, experiments=tuple(experiments))


def diagnose_in_session(config: pytest.Config, crash: Crash, death: Death | None) -> Crash:
    """Diagnose a crash from inside a running session, whose time limits are lifted meanwhile."""
    recorder = recorder_of(config)
    if recorder is None or recorder.spec.run_folder is None:  # This is an experiment itself, or a remote worker.
        return crash
    if recorder.progress.interrupted or recorder.shared.watcher.winds_up:
        return crash
    crash = with_context(config, crash, death)
    death = death or Death(crash, isolation=recorder.spec.isolation)
    # The experiments' time is not the test's.
    limit = recorder.progress.limit / recorder.slowdown
    recorder.set_limit(0)
    faulthandler.cancel_dump_traceback_later()
    if recorder.item and hasattr(config.hook, "pytest_timeout_cancel_timer"):
        config.hook.pytest_timeout_cancel_timer(item=recorder.item)
    stop_borrowed_limits(config)

    def say(text: str) -> None:
        # The terminal reporter would show nothing in an xdist worker.
        with capture_suspended(config), ignoring(OSError):
            os.write(2, printable(f"{'' if said else os.linesep}{text}\n").encode())
        said.append(text)

    said: list[str] = []
    cancellation = Cancellation(recorder.progress)
    diagnostician = Diagnostician(config, invocation_of(config), recorder.spec.run_folder, say, cancellation)
    was_delegated, recorder.progress.delegated = recorder.progress.delegated, True
    diagnosed = diagnostician.diagnose(death._replace(crash=crash))
    recorder.progress.delegated = was_delegated
    if cancellation.signal and recorder.item:
        recorder.item.session.shouldstop = f"cancelled by {cancellation.signal.name}"
    recorder.set_limit(limit)
    return diagnosed
