"""Decides for each test what is done with it: run here, run in a child, reported as dead, or passed over."""

from __future__ import annotations

import contextlib
import functools
from typing import TYPE_CHECKING, Any, Protocol

import pytest

from ..capture.stdlib import os, time
from ..settings import SETTINGS
from . import private
from .adapters import Adapters
from .invocation import Invocation, invocation_of
from .private import Proceed
from .results import results_of

if TYPE_CHECKING:
    from ..capture.board import Board
    from ..model import Crash
    from .death import Death
    from .isolate import Isolator
    from .order import Order
    from .recorder import Recorder

__tracebackhide__ = True


class Past(Protocol):
    """What other processes of this run have found out."""

    def is_done(self, item: pytest.Item) -> bool: ...

    def take_death(self, item: pytest.Item) -> Death | None: ...

    def death_in_collection(self, nodeid: str) -> Death | None: ...


class Runner:
    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.settings = config.stash[SETTINGS]
        self.adapters = Adapters(config)
        self._pid = os.getpid()
        self.recorder: Recorder | None = None
        self.past: Past | None = None
        self._isolator: Isolator | None = None
        results_of(config)
        private.intercept(
            config,
            {
                "pytest_runtest_protocol": self._protocol,
                "pytest_runtest_makereport": self._make_report,
                "pytest_make_collect_report": self._make_collect_report,
            },
        )

    @functools.cached_property
    def invocation(self) -> Invocation:
        return invocation_of(self.config)

    def follow(self, order: Order, board: Board | None = None) -> Recorder:
        """Makes this process a watched one."""
        from .recorder import Recorder

        self._pid = os.getpid()
        if self.recorder:
            self.recorder.follow(order, board)
        else:
            # An experiment with no limits of its own runs under valgrind, where any would be too short.
            timeout = 0 if order.role == "trial" and order.isolation is None else self.settings.timeout
            self.recorder = Recorder(self.config, order, timeout, self.adapters, board)
        return self.recorder

    def prepare_isolation(self) -> None:
        """Before the first test: under a fake file system, imports get fake modules and are undone afterwards."""
        from .isolate import Isolator

        if not (self._isolator or (self.recorder and self.recorder.order.nodeids)):
            private.allow_folders_of_others(self.config)
            self._isolator = Isolator(self)

    def _protocol(self, proceed: Proceed, arguments: dict[str, Any]) -> Any:
        if os.getpid() != self._pid:  # A test's own fork has run on into pytest.
            return proceed()
        item, recorder = arguments["item"], self.recorder
        if recorder and recorder.order.nodeids:
            from .isolated import run_here

            return run_here(recorder, proceed, arguments)
        death = None
        if self.past:
            if self.past.is_done(item):
                return True
            death = self.past.take_death(item)
        isolated = self._isolator is not None and bool(self.settings.isolate_all or item.get_closest_marker("isolate"))
        if self._isolator and not isolated:
            self._isolator.reap()
        if recorder:
            recorder.begin(item, resumed=death is not None, runs_here=not isolated)
        try:
            if self._isolator and isolated:
                self._isolator.run(proceed, arguments, death)
            elif death and recorder:
                from .reenact import Reenactment

                self.adapters.ran_elsewhere([item.nodeid])
                count_on = functools.partial(setattr, recorder.status, "attempt", death.attempt)
                Reenactment(item, death.attempt, death, count_on).play(proceed, arguments["nextitem"])
            else:
                return proceed()
        except KeyboardInterrupt:
            if recorder:
                recorder.status.interrupted = True
            raise
        finally:
            if recorder:
                recorder.end()
        return True

    def _make_report(self, proceed: Proceed, arguments: dict[str, Any]) -> Any:
        report, recorder = proceed(), self.recorder
        crashes: list[Crash] = []
        if report.outcome == "failed":
            crashes = self._native_errors(arguments["call"].excinfo, report.nodeid, report.when)
        if recorder:
            status = recorder.status
            if status.inspecting or status.inbox_read != status.inbox_size:
                crashes += self._subprocess_crashes(recorder, report)
            recorder.note_made(report)
        if crashes:
            from .failure import attach

            attach(self.config, report, crashes)
        return report

    def _make_collect_report(self, proceed: Proceed, arguments: dict[str, Any]) -> Any:
        nodeid = arguments["collector"].nodeid
        if death := self.past and self.past.death_in_collection(nodeid):
            report = pytest.CollectReport(nodeid, "failed", "", [])
            crashes = [death.crash, *death.subprocess_crashes]
        else:
            report = proceed()
            call = getattr(report, "call", None) if report.failed else None
            crashes = self._native_errors(call.excinfo, nodeid, "collect") if call else []
        if crashes:
            from .failure import attach

            attach(self.config, report, crashes, death or None)
        return report

    def _native_errors(
        self, excinfo: pytest.ExceptionInfo[BaseException] | None, nodeid: str, phase: str
    ) -> list[Crash]:
        if excinfo and (self.recorder or self.settings.guard or self.settings.json_path):
            from .raised import native_error

            # The test has failed anyway, and no more than an addition to its report is at stake.
            with contextlib.suppress(Exception):
                return list(filter(None, [native_error(excinfo.value, nodeid, phase, self.invocation)]))
        return []

    def _subprocess_crashes(self, recorder: Recorder, report: pytest.TestReport) -> list[Crash]:
        from ..capture.sighting import take_subprocess_sightings
        from .death import subprocess_crashes
        from .output import SCANNED_BYTES

        while recorder.status.inspecting:
            time.sleep(0.005)
        output = report.capstderr[-SCANNED_BYTES:].split("\n")
        return subprocess_crashes(recorder.board, take_subprocess_sightings(recorder.board), self.invocation, output)


_RUNNER = pytest.StashKey[Runner]()


def runner_of(config: pytest.Config) -> Runner:
    if _RUNNER not in config.stash:
        config.stash[_RUNNER] = Runner(config)
    return config.stash[_RUNNER]
