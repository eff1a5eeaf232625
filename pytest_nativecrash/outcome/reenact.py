"""Reports a dead test through pytest's ordinary protocol without running it, so that xfail, reruns and -x apply."""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import pytest
from pluggy import HookImpl

from ..installation import split_package_path
from ..integration.adapters import adapters_of
from ..integration.fixtures import apply_xfail, evaluate_xfail, tear_down_for
from ..integration.hooks import (
    PLUGIN_ERRORS,
    Proceed,
    call_each,
    comes_from,
    implementations_of,
    intercept,
    is_wrapper,
    module_of,
    proceed_with,
    run_protocol,
    run_protocol_plainly,
    through,
    wrappers_of_others,
)
from ..integration.listeners import DEBUGGERS, LIMITING, heard_already
from ..integration.serialize import phase_of, unpack_report
from ..model import Crash, NativeCrash
from ..process.debug_log import ignoring
from ..process.journal import Death
from .exception import exception_for
from .failure import attach

__tracebackhide__ = True

_PHASES = ("setup", "call", "teardown")


class AnotherAttempt(pytest.exit.Exception):  # type: ignore[misc,name-defined]
    """A rerun plugin wants the test run again. pytest lets this kind of exception through."""


class Reenactment:
    """Takes a test that has already run through the protocol again, with stand-ins for its phases.

    It plays `attempts` attempts: the last as `death` tells it, and the earlier ones without logging them. A rerun
    plugin counts those, so a test that always crashes is not rerun for ever. `replay_reports` logs what the test
    reported before it died, which plugins expect inside its protocol.
    """

    def __init__(
        self,
        item: pytest.Item,
        attempts: int,
        death: Death | None,
        before_real_attempt: Callable[[int], None],
        expected: bool = False,
        logs_start: bool = True,
        replay_reports: Callable[[], None] | None = None,
    ) -> None:
        self._replay_reports, self._is_replaying = replay_reports, False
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
                "pytest_runtest_logfinish": lambda proceed, _: [] if self._is_unlogged else proceed(),
                "pytest_exception_interact": self._interact,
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
        return self._attempt > self._attempts or self._is_replaying

    @property
    def _is_unlogged(self) -> bool:
        return self._attempt < self._attempts + (self._death is None) and not self._is_replaying

    def _catch_up(self) -> None:
        replay_reports, self._replay_reports = self._replay_reports, None
        if replay_reports:
            self._is_replaying = True
            try:
                replay_reports()
            finally:
                self._is_replaying = False

    def _run_phase(self, phase: str, proceed: Proceed, arguments: dict[str, Any]) -> Any:
        if phase == "setup":
            self._catch_up()
            self._attempt += 1
            if self._attempt == self._attempts + 1:
                self._before_real_attempt(self._attempts)
        if self._is_real:
            return proceed()
        death = self._death
        if death is None or self._is_unlogged:
            if phase == "call":
                raise NativeCrash("an earlier attempt failed")
            return []
        wrappers = [one for one in wrappers_of_others(proceed) if not _may_have_crashed(one, death.crash)]
        return through(wrappers, arguments, partial(self._stand_in, phase, death.crash, arguments))

    def _stand_in(self, phase: str, crash: Crash, arguments: dict[str, Any]) -> list[object]:
        try:
            if phase == "setup":
                with ignoring(Exception, pytest.fail.Exception):
                    evaluate_xfail(self._item)
            elif phase == "teardown":
                # This process may hold fixtures of the tests before.
                tear_down_for(self._item, arguments["nextitem"])
        finally:
            if phase == crash.phase and not self._expected:
                if self._death and self._death.xfail:
                    apply_xfail(self._item, self._death.xfail)
                raise exception_for(crash)
        return []

    def _make_report(self, proceed: Proceed, arguments: dict[str, Any]) -> Any:
        if self._is_real:
            return proceed()
        call, death = arguments["call"], None if self._is_unlogged else self._death
        fatal = death if death and call.when == death.crash.phase else None
        if fatal:
            call.duration, call.start = fatal.duration, call.stop - fatal.duration
        wrappers = [*filter(is_wrapper, implementations_of(proceed))]
        # xfail decides what the crash means. Then it joins the report, and only then do the others look.
        xfail = [one for one in wrappers if module_of(one) == "_pytest.skipping"]

        def with_crash() -> pytest.TestReport:
            report: pytest.TestReport = through(xfail, arguments, partial(self._bare_report, proceed, call))
            if fatal:
                attach(self._item.config, report, fatal.crashes, fatal)
                for adapter in adapters_of(self._item.config):
                    adapter.after_crash_report(report)
            return report

        report = through([one for one in wrappers if one not in xfail], arguments, with_crash)
        if death and not fatal and call.when in self._made:
            return unpack_report(self._item.config, self._made[call.when])
        return report

    def _bare_report(self, proceed: Proceed, call: pytest.CallInfo[None]) -> pytest.TestReport:
        plain = [one for one in implementations_of(proceed) if not is_wrapper(one)]
        with ignoring(*PLUGIN_ERRORS):  # A plugin may look for a fixture, and none was set up.
            if made := proceed_with(proceed, [one for one in plain if module_of(one) != "_pytest.runner"]):
                return cast(pytest.TestReport, made)
        if not (call.excinfo and isinstance(call.excinfo.value, NativeCrash) and call.excinfo.value.crash):
            return pytest.TestReport.from_item_and_call(self._item, call)
        # pytest would parse the source of each frame as Python, for a text that the crash's own replaces.
        without_error = copy.copy(call)
        without_error.excinfo = None
        report = pytest.TestReport.from_item_and_call(self._item, without_error)
        report.outcome = "failed"
        return report

    def _interact(self, proceed: Proceed, arguments: dict[str, Any]) -> Any:
        if self._is_real:
            return proceed()
        everyone = [one for one in implementations_of(proceed) if not comes_from(one, DEBUGGERS)]
        # The others have heard of an unlogged attempt already, but a timer must be stopped in every process.
        told = [one for one in everyone if comes_from(one, LIMITING)] if self._is_unlogged else everyone
        return through([*filter(is_wrapper, told)], arguments, partial(call_each, told, arguments))

    def _log_start(self, proceed: Proceed, arguments: dict[str, Any]) -> Any:
        if self._is_replaying:
            return proceed()
        self._catch_up()
        # This comes before the setup that counts the attempt.
        if not self._logs_start:
            return []
        if self._attempt >= self._attempts:
            return proceed()
        if self._death and self._attempt == self._attempts - 1 and "setup" not in self._death.logged:
            # The dead process has said it, and left no report from which the replay would have.
            with heard_already(self._item.config) as tell:
                return tell(proceed, arguments)
        return []

    def _log_report(self, proceed: Proceed, arguments: dict[str, Any]) -> Any:
        if self._is_real:
            return proceed()
        when, death = arguments["report"].when, self._death
        if death is None or self._is_unlogged or when in death.logged - {death.crash.phase}:
            return []
        # Before a crash in teardown, a phase that left no report was not run.
        was_not_run = death.crash.phase == "teardown" and when != "teardown" and when not in self._made
        return [] if was_not_run else proceed()


def _may_have_crashed(wrapper: HookImpl, crash: Crash) -> bool:
    """Tell whether a hook wrapper may be what crashed. Without a stack, any of the project's own may be."""
    code = getattr(wrapper.function, "__code__", None)
    if code is None:
        return False
    frames = [frame for thread in crash.threads for frame in thread.frames if frame.language == "python"]
    if not frames:
        return not split_package_path(code.co_filename)
    # A plugin that crashes around one phase is likely to do the same around the next.
    in_hooks = (frame for frame in frames if (frame.function or "").startswith(("pytest_runtest_", code.co_name)))
    return any(code.co_filename.endswith(frame.file) for frame in in_hooks if frame.file)
