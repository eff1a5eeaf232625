"""The controller's view of a worker that is its own child."""

from __future__ import annotations

from typing import Any

import pytest

from ..child.ending import death_of
from ..child.launcher import new_shared_state
from ..compat.invocation import invocation_of
from ..compat.serialize import phase_of
from ..compat.xdist_session import has_said_goodbye, process_of
from ..evidence import Evidence
from ..handlers.portable import has_ended_itself
from ..ipc.death import Death
from ..ipc.journal import Logged, read_events
from ..ipc.observation import observe
from ..settings import SETTINGS
from ..system.stdlib import time

_EXIT_SECONDS = 10


class LocalWorker:
    def __init__(self, config: pytest.Config, node: Any, run_folder: str) -> None:
        self._config, self._node, self._process = config, node, process_of(node)
        self.shared = new_shared_state(run_folder)
        #: The reports that have come of its latest attempt at a test.
        self._heard: list[pytest.TestReport] = []
        #: xdist knows that the test of those reports is over, and will not hand it out again.
        self.is_test_complete = False

    def hear(self, report: pytest.TestReport) -> None:
        if report.when == "setup" or self.is_test_complete:
            self._heard.clear()
        self.is_test_complete = False
        self._heard.append(report)

    @property
    def finished_test(self) -> str | None:
        heard = self._heard
        is_over = heard and heard[-1].when == "teardown" and all(str(one.outcome) != "rerun" for one in heard)
        return heard[-1].nodeid if is_over else None

    def is_after_test(self, death: Death) -> bool:
        """Tell whether it died when all of that test was reported. The next test may have the same id."""
        return death.crash.nodeid == self.finished_test and "teardown" in death.logged

    def await_last_report(self) -> None:
        deadline = time.monotonic() + _EXIT_SECONDS
        while self._process.poll() is None and time.monotonic() < deadline:
            if has_said_goodbye(self._node) or self.shared.progress.has_finished:
                break
            time.sleep(0.005)

    def death(self) -> Death | None:
        """Waits for the process to end."""
        if self._had_to_be_killed() and self.shared.progress.has_finished:
            return None  # xdist does not wait for a slow shutdown either.
        if has_ended_itself(self.shared, self._process.returncode):
            message = f"still running after {self.shared.progress.limit:g} s"
            self.shared.observed.post(observe(self.shared, Evidence(kind="timeout", message=message)))
        return death_of(self.shared, self._process.pid, self._process.returncode, invocation_of(self._config))

    def _had_to_be_killed(self) -> bool:
        """One that the watcher has stopped is being read, and gets its time."""
        settings, process = self._config.stash[SETTINGS], self._process
        deadline = time.monotonic() + _EXIT_SECONDS + settings.timeout
        while process.poll() is None:
            if time.monotonic() > deadline + (2 * settings.tool_timeout if self.shared.oversight.inspecting else 0):
                process.kill()
                process.wait()
                return True
            time.sleep(0.005)
        return False

    def as_heard(self, death: Death) -> Death:
        """Count only the reports that have arrived: a worker notes a report as logged before it sends it."""
        is_earlier = self.is_test_complete and "teardown" not in death.logged
        heard = {report.when for report in self._heard if report.nodeid == death.crash.nodeid and not is_earlier}
        unsent = death.logged - heard
        if not unsent:
            return death
        events, _ = read_events(self.shared)
        reports = [event.report for event in events if isinstance(event, Logged) and phase_of(event.report)]
        made = [report for report in reports[-len(death.logged) :] if phase_of(report) in unsent]
        return death._replace(logged=death.logged - unsent, made=(*death.made, *made))
