"""The guard is a parent that runs no test, and starts a new child after each one that dies."""

from __future__ import annotations

import importlib
import threading
from typing import NamedTuple

import pytest

from ...backend import backend
from ...child.launcher import PytestLauncher
from ...integration.adapters.coverage import Coverage
from ...integration.early import started_from_console
from ...integration.hooks import intercept
from ...integration.options import early_invocation
from ...outcome.ending import death_of
from ...process import debug_log, journal
from ...process.cancel import Cancellation
from ...process.channel import Question, WorkerEnded
from ...process.checks import needs_new_interpreter
from ...process.forking import Process, keep_exit_statuses
from ...process.journal import Death
from ...process.spec import ChildSpec
from ...process.status import Progress, Stage
from ...process.stdlib import open, os, signal, time
from ...settings import SETTINGS
from .interim import InterimReports


class Done(NamedTuple):
    """The child has ended the run, and written its reports."""


class Restart(NamedTuple):
    """A new child is to go on."""

    #: If this is given, the new child only writes the reports.
    stop_reason: str | None = None


class GiveUp(NamedTuple):
    """No child can report, so the guard itself reports what is left."""

    #: Why the run ends, if the death is not all of it.
    reason: str | None = None


def next_step(
    death: Death | None, progress: Progress, spec: ChildSpec, cancelled_by: signal.Signals | None
) -> Done | Restart | GiveUp:
    """Decide what follows when the child with that spec has ended."""
    cancelled = f"cancelled by {cancelled_by.name}" if cancelled_by else None
    if death is None and progress.stage != Stage.RETIRED:
        has_failed_to_start = spec.restarted_from is not None and not progress.has_reported
        return GiveUp(cancelled or "pytest could not start again after a crash") if has_failed_to_start else Done()
    if death and (progress.has_reported or progress.has_finished or spec.stop_reason or death.crash.phase == "startup"):
        return GiveUp()
    if cancelled:
        return Restart(cancelled)
    if death and death.crash.phase == "exit":
        return Restart("a crash while the session was finishing")
    if death and (progress.stage == Stage.REENACTING or not death.crash.nodeid):
        return Restart("a crash outside any test")  # A new child would only get as far again.
    return Restart()


def guard(config: pytest.Config, args: list[str]) -> ChildSpec | None:
    """Guard the run. This returns in each forked child, with its spec; the parent of forked children never returns."""
    if config.stash[SETTINGS].known_path:
        from ...outcome.known import known_entries

        known_entries(config)  # A wrong list is refused before any test, and before any report is replaced.
    forks = _should_fork(config)
    keep_exit_statuses()
    supervisor = Supervisor(config, forks)
    logged: list[str] = []
    debug_log.writers.append(logged.append)
    spec = supervisor.run()
    debug_log.writers.remove(logged.append)
    if spec:
        return spec
    _add_to_debug_log(config, logged)
    if forks:
        # The last child has returned to pytest's caller and run the exit handlers.
        os._exit(supervisor.exit_status)
    # pytest cannot be left from here, so it goes on with nothing to load and returns the children's status.
    args.clear()
    vars(config.known_args_namespace).update(noconftest=True, cov_source=[])
    intercept(config, {"pytest_cmdline_main": lambda *_: supervisor.exit_status})
    return None


def _should_fork(config: pytest.Config) -> bool:
    has_objects = any(not isinstance(plugin, str) for plugin in config.invocation_params.plugins or ())
    if has_objects and not backend.can_fork:
        raise pytest.UsageError(
            "--native-crash needs a new interpreter on this system, and plugin objects given to pytest.main() "
            "cannot follow it there. Name them by their modules."
        )
    if needs_new_interpreter(config.stash[SETTINGS].checks):
        return False
    return has_objects or (threading.active_count() == 1 and not backend.fork_hazard())


def _add_to_debug_log(config: pytest.Config, lines: list[str]) -> None:
    """Add the guard's lines at the end of the run, since each child starts that file anew."""
    if path := getattr(config.known_args_namespace, "debug", None):
        with debug_log.ignoring(OSError), open(path, "a", encoding="utf-8") as file:
            file.writelines(f"{line} [nativecrash:guard]\n" for line in lines)


class Supervisor:
    """Carries out what `next_step` decides, child after child."""

    def __init__(self, config: pytest.Config, forks: bool) -> None:
        self._config, self._forks = config, forks
        self._cancellation = Cancellation()
        self._launcher = PytestLauncher(config, self._cancellation, None)
        self._shared = self._launcher.shared
        self._invocation = early_invocation(config)
        self._started = time.time()
        self._interim = InterimReports(config, self._shared)
        self._launcher.save_reports = self._interim.save
        self._journal_start = 0
        #: A child that has stayed as a fork server, and its question whether to fork another worker.
        self._server: tuple[Process, Question] | None = None
        self.exit_status = 0

    def run(self) -> ChildSpec | None:
        """Return None once the run is over, and its own spec in a forked child."""
        owns_process = not self._forks or started_from_console()
        spec: ChildSpec | None = self._launcher.spec("guard", owns_process=owns_process, run_folder=self._shared.folder)
        with self._cancellation.listening():
            while spec:
                self._interim.save([])  # The first call replaces an earlier run's reports.
                process = self._start(spec)
                if process is None:
                    return spec
                spec = self._wait_for_exit(process, spec)
        self._interim.withdraw(self.exit_status)
        self._end_server()
        self._launcher.close()
        return None

    def _start(self, spec: ChildSpec) -> Process | None:
        """Get a child from the fork server, from a fork of this process, or as a new interpreter."""
        if self._server and not spec.stop_reason and self._server[0].poll() is None:
            (server, question), self._server = self._server, None
            question.reply(True)
            return server
        self._end_server()
        if not self._forks:
            return self._launcher.spawn_pytest(spec)
        Coverage(self._config).before_fork()
        if spec.restarted_from is not None:
            # These are imported once here, and not in each new child.
            for name in ("pdb", ".resume", "...outcome.reenact", "...outcome.raised"):
                importlib.import_module(name, __package__)
        return self._launcher.fork()

    def _end_server(self) -> None:
        if self._server:
            (server, question), self._server = self._server, None
            server.kill()
            server.wait()
            question.reply()

    def _wait_for_exit(self, process: Process, spec: ChildSpec) -> ChildSpec | None:
        """Return the spec of the next child, or None when the run is over."""
        shared, death = self._shared, None
        try:
            pid, returncode = self._watch(process)
            self.exit_status = returncode if returncode >= 0 else 128 - returncode
            death = death_of(shared, pid, returncode, self._invocation, journal_start=self._journal_start)
            if death:
                self._invocation = death.invocation or self._invocation
            match next_step(death, shared.progress, spec, self._cancellation.signal):
                case Restart(stop_reason):
                    return self._prepare_restart(death, spec, stop_reason)
                case GiveUp(reason):
                    self._give_up(death, reason)
        except Exception as error:  # A fault of ours must not cost the results, nor look green.
            self._give_up(death, f"the guard failed: {error!r}")
        return None

    def _watch(self, process: Process) -> tuple[int, int]:
        """Return the pid and the status of the process that has ended: the child, or its worker if it is a server."""
        result = self._launcher.watch(process)
        if isinstance(result, int):
            return process.pid, result
        assert result is not None
        assert isinstance(result.request, WorkerEnded)
        self._server = process, result
        return result.request

    def _prepare_restart(self, death: Death | None, spec: ChildSpec, stop_reason: str | None) -> ChildSpec | None:
        shared, settings = self._shared, self._config.stash[SETTINGS]
        if errno := shared.progress.write_error or (death and journal.post_event(shared, journal.Died(death))):
            self._give_up(death, journal.no_room(shared, errno))
            return None
        self._journal_start = shared.journal.size()
        shared.clear()
        if self._cancellation.signal:
            shared.watcher.winds_up = True
            self._cancellation.restart_clock()
        may_serve = self._forks and settings.restarts_by_fork and not stop_reason
        return spec._replace(restarted_from=self._started, stop_reason=stop_reason, may_serve=may_serve)

    def _give_up(self, death: Death | None, reason: str | None) -> None:
        from .last_report import report_what_is_left

        self.exit_status = report_what_is_left(self._config, self._shared, death, reason, self._cancellation)
