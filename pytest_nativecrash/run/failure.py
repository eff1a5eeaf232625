"""Puts crashes into a pytest report: as records in `native_crashes`, and as text for people."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pytest

from ..model import Advice, Crash
from ..report import text
from ..report.headline import headline
from ..report.safety import printable
from ..settings import SETTINGS
from . import private
from .results import results_of

if TYPE_CHECKING:
    from .death import Death

SECTION = "native crash"
#: The node id of an error that belongs to no test.
STAND_IN = "pytest-nativecrash::{}"
NOT_RUN = STAND_IN.format("not-run")


def ended_early(reason: str, tests_left: int) -> str:
    return f"The run ended early: {reason}" + (f"; tests not run: {tests_left}" if tests_left > 0 else "")


def is_own_death(crash: Crash) -> bool:
    return crash.fatal and crash.process != "subprocess"


def attach(config: pytest.Config, report: Any, crashes: Sequence[Crash], death: Death | None = None) -> None:
    """A death, if there is one, comes first in `crashes`."""
    crashes = [_with_added_advice(config, crash) for crash in crashes]
    if report.failed and config.stash[SETTINGS].diagnose:
        from ..diagnose.session import diagnose_in_session

        crashes = [diagnose_in_session(config, crash, death) for crash in crashes]
    report.native_crashes = [*getattr(report, "native_crashes", ()), *(crash.to_json() for crash in crashes)]
    root = str(config.invocation_params.dir)
    body = text.body(crashes, config.get_verbosity() >= 2, root)
    first = crashes[0]
    if isinstance(report, pytest.CollectReport):
        # A plain string, by which xdist sees that its workers mean the same error.
        report.longrepr = body if is_own_death(first) else f"{report.longrepr}\n\n{body}"
    elif is_own_death(first) and not report.passed:
        where = first.python_location
        path, line = (where.file, where.line) if where else (report.location[0], (report.location[1] or 0) + 1)
        report.longrepr = private.plain_longrepr(body, path or "", line or 0, headline(first))
    elif report.failed and hasattr(report.longrepr, "addsection"):
        if findings := "\n".join(line.text for line in text.findings(first, root)):
            private.prepend_to_longrepr(report.longrepr, printable(findings))
        report.longrepr.addsection(SECTION, body)
    elif report.failed:
        report.longrepr = f"{report.longrepr}\n\n{body}"
    else:
        report.sections.append((SECTION, body))


def stand_in_reports(config: pytest.Config, death: Death, of_test: bool = True) -> list[pytest.TestReport]:
    """The reports of a death that no process can put through pytest's protocol."""
    crash = death.crash
    in_test = of_test and death.in_test and crash.nodeid
    nodeid = crash.nodeid if in_test and crash.nodeid else STAND_IN.format(name_of_moment(crash))
    when: Any = crash.phase if in_test else "teardown" if crash.phase == "exit" else "setup"
    report = error_report(nodeid, when, headline(crash))
    report.duration = death.duration
    attach(config, report, [crash, *death.subprocess_crashes], death)
    return closed(report)


def report_stray_death(config: pytest.Config, death: Death) -> None:
    """Reports a death outside any test, as an error or, if it is at shutdown and the user wishes, a warning."""
    if death.crash.phase == "exit" and not config.stash[SETTINGS].exit_crash_fails:
        results_of(config).warned.append(death.crash)
    else:
        log_reports(config, stand_in_reports(config, death, of_test=False))


def fail_session_if_due(session: pytest.Session, finish_arguments: dict[str, Any]) -> None:
    """For failures that are logged after pytest has chosen its exit status."""
    if session.testsfailed and session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
        session.exitstatus = finish_arguments["exitstatus"] = pytest.ExitCode.TESTS_FAILED


def name_of_moment(crash: Crash) -> str:
    return {"startup": "start-up", "collect": "collection", "exit": "shutdown"}.get(crash.phase or "", "session")


def error_report(nodeid: str, when: Any, message: str) -> pytest.TestReport:
    file, _, name = nodeid.partition("::")
    return pytest.TestReport(nodeid, (file, None, name or file), {}, "failed", message, when)


def closed(report: pytest.TestReport) -> list[pytest.TestReport]:
    """Without a teardown report, the JUnit testcase stays open."""
    if report.when == "teardown":
        return [report]
    return [report, pytest.TestReport(report.nodeid, report.location, {}, "passed", None, "teardown")]


def log_reports(config: pytest.Config, reports: Sequence[pytest.TestReport]) -> None:
    stands_in = reports[0].nodeid.startswith(STAND_IN.format(""))
    if stands_in:
        private.count_as_collected(config)
    for report in reports:
        config.hook.pytest_runtest_logreport(report=report)
    if stands_in:
        private.forget_last_failed(config, reports[0].nodeid)


def _with_added_advice(config: pytest.Config, crash: Crash) -> Crash:
    try:
        added = []
        for answer in config.hook.pytest_nativecrash_advice(crash=crash, config=config):
            added += [answer] if isinstance(answer, Advice) else list(answer)
        for advice in added:
            if not isinstance(advice, Advice) or not isinstance(advice.text, str):
                raise TypeError(f"expected a pytest_nativecrash.Advice with a text, got {advice!r}")
    except Exception as error:
        return replace(crash, notes=(*crash.notes, f"A pytest_nativecrash_advice hook failed: {error!r}"))
    return replace(crash, advice=(*added, *crash.advice))
