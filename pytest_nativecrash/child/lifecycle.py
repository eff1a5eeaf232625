"""Keeps the status current outside the tests, and lets a pytest go on with a run that another process has begun."""

from __future__ import annotations

import sys
from collections.abc import Generator, Iterable

import pytest

from ..integration.adapters.junit import drop_unfinished_cases, junit_log
from ..integration.capture import append_to_log_file
from ..integration.hooks import outermost
from ..integration.options import invocation_of, override, pinned_options
from ..integration.serialize import pack_report
from ..integration.temp_folders import adopt_basetemp, allow_folders_of_others, on_basetemp_made
from ..process import journal
from ..process.channel import SaveReports, ask
from ..process.debug_log import ignoring
from ..process.programs import on_exec
from ..process.status import Phase, Stage
from ..process.stdlib import atexit, open, os
from ..settings import SETTINGS, junit_path
from .parameters import parameters_of
from .recorder import Recorder

__tracebackhide__ = True


class Lifecycle:
    """Follows a whole session from its start to the interpreter's shutdown."""

    def __init__(self, config: pytest.Config, recorder: Recorder) -> None:
        self._config, self._recorder, self._spec = config, recorder, recorder.spec
        self._is_first = self._spec.role == "guard" and self._spec.restarted_from is None
        recorder.set_limit(recorder.timeout)
        config.add_cleanup(self._finish)
        self._stop_noting_exec = on_exec(self._note_exec)
        if config.stash[SETTINGS].checks:
            from .checks import begin_checks

            begin_checks(config, recorder)

    @outermost
    def pytest_cmdline_main(self) -> Generator[None, object, object]:
        exit_status = yield
        if isinstance(exit_status, int):
            self._note_exit_status(exit_status)
            self._recorder.progress.exits_with_status = self._spec.owns_process
        return exit_status

    @outermost
    def pytest_sessionstart(self) -> Generator[None]:
        config, recorder = self._config, self._recorder
        recorder.handlers.reclaim()
        recorder.keep_log_records()
        allow_folders_of_others(config)
        on_basetemp_made(config, lambda path: recorder.note(journal.BasetempMade(path)))
        recorder.note(journal.Configured(invocation_of(config), pinned_options(config)))
        yield
        self._enter(Phase.COLLECT, "", 0)

    @outermost
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        outer = self._recorder.progress.nodeid or ""
        # The session's own collection spans many imports.
        limit = 0 if isinstance(collector, pytest.Session) else self._recorder.timeout
        self._enter(Phase.COLLECT, collector.nodeid, limit)
        try:
            report = yield
        finally:
            self._enter(Phase.COLLECT, outer, 0)
        if isinstance(collector, pytest.File) and not report.failed:
            self._recorder.past.files[collector.nodeid] = None
            self._recorder.note(journal.Imported(collector.nodeid))
        return report

    @outermost
    def pytest_collectreport(self, report: pytest.CollectReport) -> Generator[None]:
        if not report.passed:
            self._recorder.note(journal.Collected(pack_report(self._config, report)))
        return (yield)

    @outermost
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        if self._is_first:
            self._recorder.note(journal.Planned([item.nodeid for item in session.items], parameters_of(session.items)))
        self._stop_noting_exec()
        self._enter(Phase.SESSION, "", 0)
        self._recorder.handlers.catch_exit()
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_keyboard_interrupt(self) -> None:
        self._recorder.progress.interrupted = True

    @outermost
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None]:
        self._enter(Phase.EXIT, "", self._recorder.timeout)
        self._recorder.progress.interactive = False
        if self._spec.role == "guard" and (self._config.stash[SETTINGS].json_path or junit_path(self._config)):
            # The guard saves nothing in this phase, but it may be in the middle of saving. Its reply comes after that.
            ask(self._spec.contact, SaveReports())
        drop_unfinished_cases(junit_log(self._config))
        yield
        self._note_exit_status(session.exitstatus)
        self._recorder.progress.stage = Stage.REPORTED
        self._recorder.set_limit(self._recorder.timeout)

    def _note_exec(self, replaced: bool) -> None:
        """Allow a conftest to start pytest again in its own place. A test that does so has ended the run."""
        progress = self._recorder.progress
        if self._is_first and progress.phase < Phase.SESSION:
            progress.stage = Stage.REPLACED if replaced else Stage.WORKING

    def _note_exit_status(self, exit_status: int) -> None:
        # A worker's status travels in xdist's own messages.
        self._recorder.progress.exit_status = 0 if self._spec.role == "worker" else exit_status & 0xFF

    def _finish(self) -> None:
        recorder, owned = self._recorder, self._spec.owns_process
        if not recorder.is_in_own_process:
            return
        Recorder.is_running = False
        recorder.handlers.arm()  # pytest has just disabled faulthandler.
        recorder.handlers.wait_if_dying()
        # A worker now waits until xdist's controller lets it go.
        self._enter(Phase.EXIT, "", recorder.timeout if owned and self._spec.role != "worker" else 0)
        recorder.progress.interactive = not owned  # What Ctrl-C means is now for the caller to say.
        recorder.progress.finish()
        atexit.register(self._shut_down)

    def _shut_down(self) -> None:
        """Send stderr through the watcher, since pytest no longer captures what a dying destructor prints."""
        recorder = self._recorder
        if recorder.is_in_own_process and recorder.handlers.waits_for_watcher and not Recorder.is_running:
            recorder.set_limit(recorder.timeout)
            with ignoring(OSError, ValueError), open(recorder.shared.path("stderr"), "wb") as file:
                sys.stderr.flush()
                recorder.progress.relays_stderr = True
                os.dup2(file.fileno(), 2)

    def _enter(self, phase: Phase, nodeid: str, limit: float) -> None:
        self._recorder.progress.enter(phase, nodeid)
        self._recorder.set_limit(limit)


class Continuation:
    """Keeps the temporary folders, the log file, the cache and the coverage data that the run has so far."""

    def __init__(
        self, config: pytest.Config, basetemp: str | None, pinned: Iterable[tuple[str, object]], takes_over: bool
    ) -> None:
        self._config, self._basetemp, self._takes_over = config, basetemp, takes_over
        self._log_file = None
        if config.pluginmanager.has_plugin("logging"):
            self._log_file = getattr(config.known_args_namespace, "log_file", None) or config.getini("log_file")
        override(config, "continuing", **dict(pinned))

    @outermost
    def pytest_sessionstart(self) -> Generator[None]:
        if self._basetemp:
            adopt_basetemp(self._config, self._basetemp, unlock=self._takes_over)
        if self._log_file:
            append_to_log_file(self._config, str(self._config.invocation_params.dir / self._log_file))
        return (yield)
