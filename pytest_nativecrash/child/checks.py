"""Carries out `--native-crash-check` inside a pytest session, and ties each finding to its test and phase."""

from __future__ import annotations

import shlex
import sys
from collections.abc import Generator, Sequence
from typing import TYPE_CHECKING, Any

import pytest

from ..integration.capture import capturing
from ..integration.hooks import outermost
from ..integration.hypothesis import lift_deadline
from ..integration.options import invocation_of
from ..process import checks as starts
from ..process.collector import Collector
from ..process.stdlib import atexit, os
from ..settings import SETTINGS
from .recorder import Recorder
from .time_limits import stretch_other_limits

if TYPE_CHECKING:
    from ..model import Crash
    from ..outcome.findings import ValgrindLog

__tracebackhide__ = True

_FAILURE = "valgrind found an error."


def prepare_checks(config: pytest.Config) -> None:
    """Settle the checks of a run that the guard is about to start. Raise a usage error if they cannot be done."""
    settings = config.stash[SETTINGS]
    has_objects = any(not isinstance(plugin, str) for plugin in config.invocation_params.plugins or ())
    needs_debugger = settings.gdb_mode in ("attach", "prompt") or settings.cores or settings.trace
    if (users := starts.running_under()) and not has_objects and not needs_debugger:
        # That valgrind writes where nobody can read along, so the tests run under one of ours, with its options.
        starts.keep_users_valgrind_options()
        checks = tuple(name for name in starts.CHECKS if name in (*settings.checks, users))
        settings = config.stash[SETTINGS] = settings._replace(checks=checks)
    problem = starts.why_impossible(settings.checks)
    if has_objects and starts.needs_new_interpreter(settings.checks):
        problem = "this needs a new interpreter, where plugin objects given to pytest.main() cannot follow"
    if starts.tool_for(settings.checks):
        if needs_debugger:
            problem = "a process under valgrind can be neither traced nor read by gdb"
        problem = problem or starts.why_valgrind_fails(settings.checks, settings.suppressions)
    if problem:
        raise pytest.UsageError(f"--native-crash-check={','.join(settings.checks)}: {problem}")


def begin_checks(config: pytest.Config, recorder: Recorder) -> None:
    checks = config.stash[SETTINGS].checks
    config.pluginmanager.register(_Collections(config, checks))
    # This comes second so that its wrapper is the outer one, and reads valgrind's file after the collection.
    if starts.tool_for(checks):
        config.pluginmanager.register(_Findings(config, recorder))


class _Collections:
    """Frees a test's objects within that test, where the damage that this reveals belongs."""

    def __init__(self, config: pytest.Config, checks: Sequence[str]) -> None:
        self._config, self._checks = config, checks
        self._collector = Collector(stresses="gc" in checks)
        patches = pytest.MonkeyPatch()
        self._collector.stand_in(patches.setattr)
        config.add_cleanup(patches.undo)

    def pytest_report_header(self) -> str:
        factor = starts.slowdown(self._checks)
        return f"native checks: {', '.join(self._checks)}" + (f" (time limits × {factor})" if factor > 1 else "")

    def pytest_sessionstart(self) -> None:
        stretch_other_limits(self._config, starts.slowdown(self._checks))

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None]:
        lift_deadline(item)
        self._collector.begin_test()
        yield
        self._collector.collect()

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_fixture_setup(self) -> Generator[None, object, object]:
        with self._collector.stressed():
            return (yield)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Generator[None]:
        with self._collector.stressed():
            yield
        self._collector.collect()

    def pytest_fixture_post_finalizer(self, fixturedef: Any) -> None:
        # pytest has a fixture of its own for each unittest class, and a full collection for each would be slow.
        if fixturedef.scope != "function" and not str(fixturedef.func.__module__).startswith("_pytest."):
            self._collector.expect_old_garbage()

    @outermost
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.when == "teardown":
            with capturing(item, "teardown"):
                # pytest would keep the fixtures' values until the test has been reported.
                values = getattr(item, "funcargs", None) or {}
                values.update(dict.fromkeys(values))
                self._collector.end_test()
        return report


class _Findings:
    """Fails the phase in which valgrind has found something."""

    def __init__(self, config: pytest.Config, recorder: Recorder) -> None:
        self._config, self._recorder = config, recorder
        self._log: ValgrindLog | None = None
        #: These were found before the first test.
        self._early: list[Crash] = []
        self._follow()
        recorder.on_follow = self._follow

    def _follow(self) -> None:
        from ..outcome.findings import ValgrindLog

        spec, parent, self._log = self._recorder.spec, self._log, None
        if os.path.exists(starts.log_path(folder := spec.run_folder or spec.shared.folder, os.getpid())):
            self._log = ValgrindLog(folder, self._recorder.shared, parent)
            starts.keep_stack_of_faults()

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_xdist_setupnodes(self, specs: Sequence[Any]) -> None:
        settings, folder = self._config.stash[SETTINGS], self._recorder.spec.run_folder or ""
        start = starts.start_for(settings.checks, folder, settings.suppressions, os.environ)
        for spec in specs:
            if not spec.popen or spec.via:
                raise pytest.UsageError(f"--native-crash-check cannot start valgrind for the remote worker {spec}")
            if start.wrapper:
                spec.python = f"{shlex.join(start.wrapper)} {spec.python or shlex.quote(sys.executable)}"

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> None:
        if self._log:
            starts.keep_stack_of_faults()
            atexit.register(starts.keep_stack_of_faults)  # faulthandler is enabled anew when pytest ends.
        self._early += self._take(None, "startup")

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, object, object]:
        report = yield
        if isinstance(collector, pytest.File):
            self._early += self._take(collector.nodeid, "collect")
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        """Report the early findings as errors that, unlike a failed import, let the tests run."""
        from ..outcome.failure import attach
        from ..outcome.stand_ins import STAND_IN, name_of_moment

        config, early = self._config, [*self._early, *self._take(None, "collect")]
        if early and not session.testsfailed:
            config.option.continue_on_collection_errors = True
        for crash in early if self._recorder.spec.role != "isolate" else ():
            report = pytest.CollectReport(
                crash.nodeid or STAND_IN.format(name_of_moment(crash)), "failed", _FAILURE, []
            )
            attach(config, report, [crash])
            config.hook.pytest_collectreport(report=report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        if self._log is None:
            pytest.exit(
                "--native-crash-check: this process is not under valgrind; pass -n0", pytest.ExitCode.USAGE_ERROR
            )

    @outermost
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        # Counting repeats takes a fork, so it is left out where no code of the suite has run.
        with_repeats = report.when == "call" or bool(getattr(item, "fixturenames", None))
        if not self._recorder.progress.delegated and (crashes := self._take(item.nodeid, report.when, with_repeats)):
            from ..outcome.failure import attach
            from ..outcome.sanitizers import fail_for

            fail_for(crashes[0], report, _FAILURE)
            attach(self._config, report, crashes)
        return report

    def _take(self, nodeid: str | None, phase: str, with_repeats: bool = False) -> list[Crash]:
        if self._log and self._log.pid != os.getpid():  # pytest-forked runs this test in a fork.
            self._follow()
        if self._log is None:
            return []
        findings = self._log.take(nodeid or "the start of the run", with_repeats)
        invocation = invocation_of(self._config)
        return [finding.record(nodeid, phase, invocation) for finding in findings]
