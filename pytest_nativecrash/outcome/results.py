"""Gathers the crashes from the reports, and at the end of the session writes them wherever they are wanted."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from ..settings import SETTINGS

if TYPE_CHECKING:
    from ..model import Crash

_NAME = "nativecrash-results"
_ANNOUNCED_OF_A_SIGNATURE = 5


class Results:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._reports: list[Any] = []
        #: Crashes that have no report because they are only to be warned of.
        self.warned: list[Crash] = []
        #: False in a process whose reports are another's to publish.
        self.publishes = True
        self._gathered: list[tuple[Any, list[Crash]]] = []
        self._commands: list[str] = []
        self._hook_errors: set[str] = set()
        #: The tests whose crash has been announced, by its signature.
        self._announced: dict[str, set[str | None]] = {}

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if "native_crashes" in report.__dict__:
            self._reports.append(report)

    def announce(self, crash: Crash) -> None:
        """Print a crash's headline at once, because a job that is killed never gets to its summary."""
        from .terminal import announce

        tests = self._announced.setdefault(crash.signature, set())
        if crash.nodeid not in tests and len(tests) < _ANNOUNCED_OF_A_SIGNATURE:
            tests.add(crash.nodeid)
            announce(self._config, crash)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if hasattr(report, "native_crashes"):
            self._reports.append(report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        config = self._config
        if not self.publishes or hasattr(config, "workerinput"):
            return
        if not (self._reports or self.warned or config.stash[SETTINGS].json_path):
            return
        from ..integration.reporting import write_line
        from ..model import Crash

        self._gathered = [(report, [*map(Crash.from_json, report.native_crashes)]) for report in self._reports]
        crashes = [crash for _, of_report in self._gathered for crash in of_report] + self.warned
        failing = [crash for report, of_report in self._gathered if report.failed for crash in of_report]
        self._commands, problems = publish_each(config, crashes, failing)
        for problem in problems:
            write_line(config, problem)
        if problems and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        for crash in crashes:
            try:
                config.hook.pytest_nativecrash_crash(crash=crash, config=config)
            except Exception as error:  # The other reports are still to be written.
                self._hook_errors.add(f"A pytest_nativecrash_crash hook failed: {error!r}")

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> Generator[None]:
        if not (self._gathered or self.warned):
            return (yield)
        from .terminal import shown_once, write_summary

        with shown_once(self._config, self._gathered):
            result = yield
        for line in self._commands:
            terminalreporter.write_line(line)
        write_summary(terminalreporter, self._gathered, self.warned)
        for error in sorted(self._hook_errors):
            terminalreporter.write_line(error, yellow=True)
        return result


def publish_each(
    config: pytest.Config, crashes: Sequence[Crash], failing: Sequence[Crash], add: bool = False
) -> tuple[list[str], list[str]]:
    """Write the JSON report and tell GitHub, each even if the other fails.

    With `add`, the crashes join a report that has been written. Returns the lines to print, and what went wrong.
    """
    from ..process.stdlib import os
    from ..report import files as document
    from ..report import github

    lines, problems = [], []
    if name := config.stash[SETTINGS].json_path:
        try:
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
