"""Gathers the crashes from the reports, and at the end of the session writes them wherever they are wanted."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from ..process.debug_log import ignoring
from ..settings import SETTINGS

if TYPE_CHECKING:
    from ..model import Crash

_NAME = "nativecrash-results"
_ANNOUNCED_OF_A_SIGNATURE = 5


class Results:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        #: The crashes that have no report, because they are only to be warned of.
        self.warned: list[Crash] = []
        #: This is False in a process whose reports are another's to publish.
        self.publishes = True
        #: The files whose collection an earlier child of this run has reported already.
        self.collected_before: set[str] = set()
        self._gathered: list[tuple[Any, list[Crash]]] = []
        #: The JUnit log's testcases whose crashes are known, and whose text is still to be filled in.
        self._skipped_cases: list[tuple[Any, list[Crash]]] = []
        self._commands: list[str] = []
        self._hook_errors: set[str] = set()
        #: The tests whose crash has been announced, by its signature.
        self._announced: dict[str, set[str | None]] = {}

    @property
    def _is_publisher(self) -> bool:
        return self.publishes and not hasattr(self._config, "workerinput")

    def pytest_sessionstart(self) -> None:
        settings = self._config.stash[SETTINGS]
        if self._is_publisher and settings.json_path and not settings.guard:
            from ..report import atomic, files

            # No guard saves this run's results as they come, but an earlier run's must not pass for them.
            if atomic.is_replaceable(settings.json_path):
                with ignoring(OSError):
                    files.write(Path(settings.json_path), [], complete=False)

    @pytest.hookimpl(tryfirst=True, specname="pytest_runtest_logreport")
    def pytest_runtest_logreport_before_junit(self, report: pytest.TestReport) -> None:
        if "native_crashes" in report.__dict__:
            self._keep(report)

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if "native_crashes" in report.__dict__:
            self._announce_death(report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if hasattr(report, "native_crashes"):
            self._keep(report)
            if report.nodeid not in self.collected_before:
                self._announce_death(report)

    def _keep(self, report: Any) -> None:
        from ..integration.adapters.junit import junit_log
        from ..model import Crash

        crashes = [*map(Crash.from_json, report.native_crashes)]
        self._gathered.append((report, crashes))
        if report.skipped and (log := junit_log(self._config)):
            # The log forgets which testcase is whose once it has had the teardown's report.
            self._skipped_cases.append((log.node_reporter(report), crashes))

    def _announce_death(self, report: Any) -> None:
        from ..model import Crash
        from ..report.lines import is_own_death

        if (
            self._is_publisher
            and not report.passed
            and is_own_death(crash := Crash.from_json(report.native_crashes[0]))
        ):
            self.announce(crash)

    def announce(self, crash: Crash) -> None:
        """Print a crash's headline at once, because a job that is killed never gets to its summary."""
        from .terminal import announce

        tests = self._announced.setdefault(crash.signature, set())
        if crash.nodeid not in tests and len(tests) < _ANNOUNCED_OF_A_SIGNATURE:
            tests.add(crash.nodeid)
            announce(self._config, crash)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        try:
            return (yield)
        finally:
            # This may wait, which `pytest_sessionfinish` must not, since it runs under the time limit.
            if self._is_publisher and self._gathered:
                from .late import complete_reports

                complete_reports(session, self._gathered)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        config, settings = self._config, self._config.stash[SETTINGS]
        if self._is_publisher and settings.guard:
            from ..integration.adapters.junit import write_atomically

            write_atomically(config)
        if not (self._is_publisher and (self._gathered or self.warned or settings.json_path)):
            return
        from ..integration.reporting import write_line

        crashes = self._crashes()
        failing = [crash for report, of_report in self._gathered if report.failed for crash in of_report]
        self._commands, problems = publish_each(config, crashes, failing)
        with ignoring(Exception):  # The outcomes are in the log already, and no more than an addition is at stake.
            self._add_to_junit(crashes)
        for problem in problems:
            write_line(config, problem)
        if problems and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        for crash in crashes:
            try:
                config.hook.pytest_nativecrash_crash(crash=crash, config=config)
            except Exception as error:  # The other reports are still to be written.
                self._hook_errors.add(f"A pytest_nativecrash_crash hook failed: {error!r}")

    def _crashes(self) -> list[Crash]:
        return [crash for _, of_report in self._gathered for crash in of_report] + self.warned

    def _add_to_junit(self, crashes: Sequence[Crash]) -> None:
        from ..integration.adapters.junit import add_records, add_to_skipped, junit_log

        if crashes and (log := junit_log(self._config)):
            from ..report import text

            for case, of_case in self._skipped_cases:
                add_to_skipped(case.to_xml(), text.body(of_case, False, str(self._config.invocation_params.dir)))
            add_records(log, crashes)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> Generator[None]:
        has_list = self._config.stash[SETTINGS].known_path
        if not (self._is_publisher and (self._gathered or self.warned or has_list)):
            return (yield)
        from .terminal import shown_once, write_possibly_fixed, write_summary

        with shown_once(self._config, self._gathered):
            result = yield
        for line in self._commands:
            terminalreporter.write_line(line)
        write_summary(terminalreporter, self._gathered, self.warned)
        if has_list:
            with ignoring(pytest.UsageError):  # A test may have removed the list.
                write_possibly_fixed(terminalreporter, self._crashes())
        for error in sorted(self._hook_errors):
            terminalreporter.write_line(error, yellow=True)
        return result


def publish_each(
    config: pytest.Config, crashes: Sequence[Crash], failing: Sequence[Crash], add: bool = False
) -> tuple[list[str], list[str]]:
    """Write the JSON report and tell GitHub, each even if the other fails.

    With `add`, the crashes join a report that has been written. Return the lines to print, and what went wrong.
    """
    from ..process.stdlib import os
    from ..report import files as document
    from ..report import github
    from ..report.atomic import is_replaceable

    lines, problems = [], []
    if name := config.stash[SETTINGS].json_path:
        try:
            if add and not is_replaceable(name):
                raise OSError(f"{name} is no plain file, and has been written already")
            written = document.loads(Path(name).read_text("utf-8")) if add else []
            document.write(Path(name), [*written, *crashes])
        except Exception as error:
            problems.append(f"pytest-nativecrash: could not write the JSON report: {error}")
    if os.environ.get("GITHUB_ACTIONS") == "true":
        try:
            lines = github.publish(failing, str(config.rootpath))
        except Exception as error:
            problems.append(f"pytest-nativecrash: could not write GitHub's annotations: {error}")
    return lines, problems


def results_of(config: pytest.Config) -> Results:
    results: Results | None = config.pluginmanager.get_plugin(_NAME)
    if results is None:
        results = Results(config)
        config.pluginmanager.register(results, _NAME)
    return results
