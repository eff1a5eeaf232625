"""Makes reports for what no test's protocol can carry: a crash outside any test, or tests that did not run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pytest

from ..integration.reporting import count_as_collected, forget_last_failed
from ..model import Crash
from ..process.journal import Death
from ..report.headline import headline
from ..settings import SETTINGS
from .failure import attach
from .known import with_known
from .results import results_of

#: The node id of an error that belongs to no test.
STAND_IN = "pytest-nativecrash::{}"
NOT_RUN = STAND_IN.format("not-run")


def ended_early(reason: str, tests_left: int) -> str:
    return f"The run ended early: {reason}" + (f"; tests not run: {tests_left}" if tests_left > 0 else "")


def stand_in_reports(config: pytest.Config, death: Death, of_test: bool = True) -> list[pytest.TestReport]:
    """Make the reports of a death that no process can put through pytest's protocol."""
    crash = death.crash
    in_test = of_test and death.in_test and crash.nodeid
    nodeid = crash.nodeid if in_test and crash.nodeid else STAND_IN.format(name_of_moment(crash))
    when: Any = crash.phase if in_test else "teardown" if crash.phase == "exit" else "setup"
    report = _error_report(nodeid, when, headline(crash))
    report.duration = death.duration
    attach(config, report, death.crashes, death)
    return _closed(report)


def collection_report(config: pytest.Config, death: Death) -> pytest.CollectReport:
    report = pytest.CollectReport(death.crash.nodeid or "", "failed", "", [])
    attach(config, report, death.crashes, death)
    return report


def report_stray_death(config: pytest.Config, death: Death) -> None:
    """Report a death outside any test, as an error or, if it is at shutdown and the user wishes, a warning."""
    if death.crash.phase == "exit" and not config.stash[SETTINGS].exit_crash_fails:
        results_of(config).warned.append(with_known(config, death.crash))
    else:
        log_reports(config, stand_in_reports(config, death, of_test=False))


def stand_in_id(crash: Crash) -> str:
    """Return the node id of a crash's test or file, or else one that names its moment."""
    return crash.nodeid if crash.nodeid and crash.phase != "exit" else STAND_IN.format(name_of_moment(crash))


def name_of_moment(crash: Crash) -> str:
    return {"startup": "start-up", "collect": "collection", "exit": "shutdown"}.get(crash.phase or "", "session")


def _error_report(nodeid: str, when: Any, message: str) -> pytest.TestReport:
    file, _, name = nodeid.partition("::")
    return pytest.TestReport(nodeid, (file, None, name or file), {}, "failed", message, when)


def _closed(report: pytest.TestReport) -> list[pytest.TestReport]:
    """Add a teardown report, without which the JUnit testcase would stay open."""
    if report.when == "teardown":
        return [report]
    return [report, pytest.TestReport(report.nodeid, report.location, {}, "passed", None, "teardown")]


def log_error(config: pytest.Config, nodeid: str, message: str) -> None:
    log_reports(config, _closed(_error_report(nodeid, "setup", message)))


def log_reports(config: pytest.Config, reports: Sequence[pytest.TestReport]) -> None:
    stands_in = reports[0].nodeid.startswith(STAND_IN.format(""))
    if stands_in:
        count_as_collected(config)
    for report in reports:
        config.hook.pytest_runtest_logreport(report=report)
    if stands_in:
        forget_last_failed(config, reports[0].nodeid)
