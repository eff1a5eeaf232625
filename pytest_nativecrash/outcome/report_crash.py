"""Reports a dead test through pytest's ordinary protocol without running it, so that xfail, reruns and -x apply."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import pytest

from ..compat.fixtures import evaluate_xfail, tear_down_for
from ..compat.hooks import Proceed, intercept, run_protocol, run_protocol_plainly
from ..compat.serialize import phase_of, unpack_report
from ..ipc.death import Death
from ..model import NativeCrash
from ..report.headline import headline
from ..system.debug_log import ignoring, log
from .failure import attach

__tracebackhide__ = True

_PHASES = ("setup", "call", "teardown")


class AnotherAttempt(pytest.exit.Exception):  # type: ignore[misc,name-defined]
    """A rerun plugin wants the test run again. pytest lets this kind of exception through."""


class Reenactment:
    """Plays the attempts up to `attempts`: the last as `death` tells it, and the ones before it unseen.

    A rerun plugin counts those, so a test that always crashes is not rerun for ever.
    """

    def __init__(
        self,
        item: pytest.Item,
        attempts: int,
        death: Death | None,
        before_real_attempt: Callable[[int], None],
        expected: bool = False,
        logs_start: bool = True,
    ) -> None:
        self._item, self._attempts, self._death = item, attempts, death
        self._before_real_attempt, self._expected = before_real_attempt, expected
        self._logs_start = logs_start
        self._attempt = 0
        self._made = {phase_of(packed): packed for packed in death.made} if death else {}

    def play(self, nextitem: pytest.Item | None) -> None:
        restore = intercept(
            self._item.config,
            {
                **{f"pytest_runtest_{phase}": partial(self._run_phase, phase) for phase in _PHASES},
                "pytest_runtest_makereport": self._make_report,
                "pytest_runtest_logstart": self._log_start,
                "pytest_runtest_logreport": self._log_report,
                "pytest_runtest_logfinish": lambda proceed, _: [] if self._is_unseen else proceed(),
                # A post-mortem of our stand-in exception would show nothing.
                "pytest_exception_interact": lambda proceed, _: proceed() if self._is_real else [],
            },
        )
        try:
            run_protocol(self._item, nextitem)
            if self._death and self._attempt < self._attempts:
                # The plugin that reran the test would not rerun our stand-in. The crash must still be told.
                self._attempt = self._attempts - 1
                run_protocol_plainly(self._item, nextitem)
        finally:
            restore()

    @property
    def _is_real(self) -> bool:
        return self._attempt > self._attempts

    @property
    def _is_unseen(self) -> bool:
        return self._attempt < self._attempts + (self._death is None)

    def _run_phase(self, phase: str, proceed: Proceed, arguments: dict[str, Any]) -> Any:
        if phase == "setup":
            self._attempt += 1
            if self._attempt == self._attempts + 1:
                self._before_real_attempt(self._attempts)
        if self._is_real:
            return proceed()
        if self._death is None or self._is_unseen:
            if phase == "call":
                raise NativeCrash("an earlier attempt failed")
            return []
        try:
            if phase == "setup":
                with ignoring(Exception, pytest.fail.Exception):
                    evaluate_xfail(self._item)
            elif phase == "teardown":
                # This process may hold fixtures of the tests before.
                tear_down_for(self._item, arguments["nextitem"])
        finally:
            if phase == self._death.crash.phase and not self._expected:
                raise NativeCrash(headline(self._death.crash), self._death.crash)
        return []

    def _make_report(self, proceed: Proceed, arguments: dict[str, Any]) -> Any:
        if self._is_real:
            return proceed()
        call = arguments["call"]
        try:
            report = proceed()
        except Exception as error:  # A plugin has looked for a fixture, and none was set up.
            log(f"a plugin could not make the report of a crash: {error!r}")
            report = pytest.TestReport.from_item_and_call(self._item, call)
        death = self._death
        if death is None or self._is_unseen:
            return report
        if call.when == death.crash.phase:
            report.duration, report.start = death.duration, report.stop - death.duration
            attach(self._item.config, report, death.crashes, death)
        elif call.when in self._made:
            return unpack_report(self._item.config, self._made[call.when])
        return report

    def _log_start(self, proceed: Proceed, _: object) -> Any:
        # This comes before the setup that counts the attempt.
        starts_real_attempt = self._attempt >= self._attempts
        starts_last = self._death and self._attempt == self._attempts - 1 and "setup" not in self._death.logged
        return proceed() if self._logs_start and (starts_real_attempt or starts_last) else []

    def _log_report(self, proceed: Proceed, arguments: dict[str, Any]) -> Any:
        if self._is_real:
            return proceed()
        when, death = arguments["report"].when, self._death
        if death is None or self._is_unseen or when in death.logged - {death.crash.phase}:
            return []
        # Before a crash in teardown, a phase that left no report was not run.
        was_not_run = death.crash.phase == "teardown" and when != "teardown" and when not in self._made
        return [] if was_not_run else proceed()


def fail_in_setup(item: pytest.Item, nextitem: pytest.Item | None, message: str) -> None:
    """Reports an error for a test that must not be run in this process."""

    def refuse(*_: object) -> None:
        pytest.fail(message, pytrace=False)

    restore = intercept(
        item.config,
        {
            "pytest_runtest_setup": refuse,
            "pytest_runtest_teardown": lambda *_: tear_down_for(item, nextitem),
        },
    )
    try:
        run_protocol_plainly(item, nextitem)
    finally:
        restore()
