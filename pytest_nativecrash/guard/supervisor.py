"""The guard's judgement of each child that ends: done, start another, or report what is left and stop."""

from __future__ import annotations

import pytest

from ..child.ending import death_of
from ..child.launcher import Launcher
from ..compat.invocation import early_invocation
from ..ipc import journal
from ..ipc.cancel import Cancellation
from ..ipc.child_spec import ChildSpec
from ..ipc.death import Death
from ..ipc.status import Stage
from ..system.process import Process
from ..system.stdlib import time


class Supervisor:
    def __init__(self, config: pytest.Config, launcher: Launcher, cancellation: Cancellation) -> None:
        self._config, self._launcher, self._cancellation = config, launcher, cancellation
        self._shared = launcher.shared
        self._invocation = early_invocation(config)
        self._started = time.time()
        self._journal_start = 0
        self.exit_status = 0

    def see_out(self, process: Process, spec: ChildSpec) -> ChildSpec | None:
        """Returns the spec of the next child, or None when the run is over."""
        shared, death = self._shared, None
        try:
            returncode = self._launcher.watch(process)
            self.exit_status = returncode if returncode >= 0 else 128 - returncode
            death = death_of(shared, process.pid, returncode, self._invocation, journal_start=self._journal_start)
            if death:
                return self._after_death(death, spec)
            if shared.progress.stage == Stage.RETIRED:
                return self._restart(None, spec)
            if shared.oversight.lost_gdb and returncode < 0:
                self.exit_status = shared.progress.exit_status
            if spec.restarted_from is not None and not shared.progress.has_reported:
                self._give_up(None, "pytest could not start again after a crash")
        except Exception as error:  # A fault of ours must not cost the results, nor look green.
            self._give_up(death, f"the guard failed: {error!r}")
        return None

    def _after_death(self, death: Death, spec: ChildSpec) -> ChildSpec | None:
        progress = self._shared.progress
        self._invocation = death.invocation or self._invocation
        if progress.has_reported or progress.has_finished or spec.stop_reason or death.crash.phase == "startup":
            self._give_up(death, None)
            return None
        return self._restart(death, spec)

    def _restart(self, death: Death | None, spec: ChildSpec) -> ChildSpec | None:
        shared = self._shared
        if errno := shared.progress.write_error or (death and journal.post_event(shared, journal.Died(death))):
            self._give_up(death, journal.no_room(shared, errno))
            return None
        self._journal_start = shared.journal.size()
        spec = spec._replace(restarted_from=self._started, stop_reason=self._why_stop(death))
        shared.clear()
        if self._cancellation.signal:
            shared.oversight.winds_up = True
            self._cancellation.restart_clock()
        return spec

    def _why_stop(self, death: Death | None) -> str | None:
        if self._cancellation.signal:
            return f"cancelled by {self._cancellation.signal.name}"
        if death is None:
            return None
        if death.crash.phase == "exit":
            return "a crash while the session was finishing"
        if self._shared.progress.stage == Stage.REENACTING or not death.crash.nodeid:
            return "a crash outside any test"  # A new child would only get as far again.
        return None

    def _give_up(self, death: Death | None, reason: str | None) -> None:
        from .last_report import report_what_is_left

        self.exit_status = report_what_is_left(self._config, self._shared, death, reason, self._cancellation)
