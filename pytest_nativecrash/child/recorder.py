"""Keeps a watched process's status and journal current, test by test."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Generator, Iterator
from typing import Any, NoReturn

import pytest

from ..integration import debuggers
from ..integration.adapters import adapters_of
from ..integration.capture import capture_into, copy_log_records
from ..integration.fixtures import on_unittest_failure, on_xfail_added, pack_xfail
from ..integration.hooks import PLUGIN_ERRORS, Proceed, intercept, outermost, skip
from ..integration.hypothesis import SEED_OPTION, on_seed
from ..integration.options import note_test_seed, pinned_options
from ..integration.reporting import failure_report
from ..integration.serialize import errors_of, is_subtest, pack_error, pack_report, pack_warning
from ..outcome.context import PAST, Past
from ..process import journal
from ..process.channel import Contact, Join, ReadSubprocesses, arm, ask
from ..process.checks import running_under, slowdown, tool_for
from ..process.debug_log import ignoring
from ..process.files import Descriptor
from ..process.forking import flush_streams
from ..process.programs import DeadProgram, PopenListener, note_end
from ..process.shared_state import SharedState
from ..process.spec import ChildSpec
from ..process.status import Phase, Progress, Stage
from ..process.stdlib import os, time
from ..settings import SETTINGS

__tracebackhide__ = True

_RECORDER = pytest.StashKey["Recorder"]()
_LOGGED_BIT = {phase.name.lower(): 1 << phase for phase in Phase if phase.in_test}


class Recorder:
    #: This is true while a watched session runs in this process, so that a nested `pytest.main()` starts no guard.
    is_running = False

    def __init__(self, config: pytest.Config, spec: ChildSpec, shared: SharedState) -> None:
        self._config = config
        settings = config.stash[SETTINGS]
        self.timeout = settings.timeout
        #: The checks multiply each time limit by this.
        self.slowdown = slowdown(settings.checks)
        self._is_under_valgrind = bool(tool_for(settings.checks) and running_under())
        self.past = config.stash[PAST] = Past()
        #: This is called in a forked child, once it has its own shared state.
        self.on_follow: Callable[[], None] = lambda: None
        self._unlogged: dict[str, pytest.TestReport] = {}
        self._errors = errors_of(config)
        #: An `xfail` mark has been added to some node since the collection.
        self._has_late_xfail = False
        self._listens = False
        self.item: pytest.Item | None = None
        #: The marker of that test has a timeout.
        self.has_own_limit = False
        #: A phase of that test, or one of its subtests, has failed.
        self.has_failed = False
        self._paused = False
        self.follow(spec, shared)
        Recorder.is_running = True
        PopenListener(self._note_program_end, self._contact_for_programs)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._leave_status_to_parent)
        config.pluginmanager.register(self)

    def follow(self, spec: ChildSpec, shared: SharedState, join: bool = False) -> None:
        """Record into that shared state from now on. A forked child calls this to leave its parent's."""
        self.spec, self.shared, self.progress = spec, shared, shared.progress
        self._pid = os.getpid()
        #: The events of this process begin at this offset of the journal.
        self.journal_start = shared.journal.size()
        # A process under valgrind cannot be read from outside, so it does not wait for that. valgrind has its stack.
        self.handlers = arm(shared, None if self._is_under_valgrind else spec.contact)
        if join or spec.role == "worker":
            ask(spec.contact, Join(self._pid, shared.address))
        self._log_copy: Descriptor | None = None
        #: A test has raised an error after which the next test needs a new process.
        self.needs_replacing = False
        if not spec.reports_itself:
            skipped = {"pytest_runtest_logstart": skip, "pytest_runtest_logfinish": skip}
            noted = {
                "pytest_runtest_logreport": self._only_note_report,
                "pytest_warning_recorded": self._only_note_warning,
            }
            intercept(self._config, {**skipped, **noted})
        self.on_follow()

    @property
    def is_in_own_process(self) -> bool:
        """Tell whether this is the watched process, and not a test's own fork that has run on into pytest."""
        return os.getpid() == self._pid

    @property
    def may_have_subprocess_crashes(self) -> bool:
        """Tell whether the inbox has news, or will have once the watcher has read a dying subprocess."""
        progress, watcher = self.progress, self.shared.watcher
        return bool(watcher.inspecting or progress.has_posted or progress.inbox_read < watcher.inbox_size)

    def note(self, event: journal.Event) -> None:
        if self.is_in_own_process and not self._paused:
            self.progress.write_error = journal.post_event(self.shared, event)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Note nothing within the block, whose reports are in the journal already."""
        self._paused = True
        try:
            yield
        finally:
            self._paused = False

    def keep_output(self) -> None:
        flags = os.O_RDWR | os.O_CREAT | getattr(os, "O_BINARY", 0)
        self.progress.captures = capture_into(self._config, lambda name: os.open(self.shared.path(name), flags))

    def keep_log_records(self) -> None:
        copy_log_records(self._config, self._copy_log_record)

    def begin(self, item: pytest.Item, resumed: bool, runs_here: bool, limit: float | None = None) -> None:
        if not self.shared.journal.is_intact():
            self.shared.journal.close()
        self.handlers.check()
        if self._log_copy:
            self.shared.empty("log")
            self._log_copy.close()
            self._log_copy = None
        self.handlers.begin_test()
        self.item, self.has_own_limit, self.has_failed = item, bool(limit), False
        self.note(journal.Resumed() if resumed else journal.Began(item.nodeid, runs_here))
        if runs_here and not resumed:
            self.past.tests.append(item.nodeid)
        self.progress.begin_test(item.nodeid, Stage.REENACTING if resumed else Stage.WORKING)
        self.progress.delegated = not runs_here
        self.set_limit((limit or self.timeout) if runs_here else 0)

    def count_from(self, attempts_done: int) -> None:
        self.progress.attempt = attempts_done

    def end(self) -> None:
        self.progress.end_test()
        self.progress.delegated = False
        if self.progress.limit:
            self.set_limit(0)

    def retire(self) -> NoReturn:
        """End this process so that the guard, or xdist, starts a new one for the next test."""
        for adapter in adapters_of(self._config):
            adapter.before_fork()
        flush_streams()
        self.handlers.wait_if_dying()
        self.progress.stage = Stage.RETIRED
        os._exit(0)

    def set_limit(self, seconds: float) -> None:
        """Start a time limit. Under an editor's debugger there is none, since a thread may stand at a breakpoint."""
        if seconds:
            debuggers.on_stop(self._lift_limit)
            seconds = 0 if debuggers.is_attached() else seconds * self.slowdown
        self.progress.set_limit(seconds)
        # Under valgrind the process writes its own Python stacks, and must be done before the watcher stops it.
        self.handlers.set_limit(seconds * 0.95 if self._is_under_valgrind else seconds)

    def borrow_limit(self, due: float, seconds: float, owner: str) -> None:
        """Have another plugin's limit enforced beside our own. `due` is by time.monotonic(), or 0 for never."""
        progress = self.progress
        progress.borrowed_seconds, progress.borrowed_from, progress.borrowed_due = seconds, owner.encode(), due
        first = min(filter(None, (due, progress.limit and progress.started + progress.limit)), default=0)
        self.handlers.set_limit(first and max(first - time.monotonic(), 0.001))

    def have_subprocesses_read(self) -> None:
        """Ask the watcher for the stacks of the subprocesses, at a timeout that this process survives."""
        if self.is_in_own_process:
            ask(self.spec.contact, ReadSubprocesses(os.getpid()))

    def note_made(self, report: pytest.TestReport, error: BaseException | None) -> None:
        self._unlogged[report.when] = report
        if error is not None:
            self._errors[report] = pack_error(error)

    def listen_to_tests(self) -> None:
        """Once the tests are collected, note what they do that a crash would keep from reaching their reports."""
        if self._listens:
            return
        self._listens = True
        on_xfail_added(self._config, self._note_xfail)
        on_unittest_failure(self._config, self._note_unittest_failure)
        on_seed(self._config, self._note_seed, is_trial=self.spec.role == "trial")

    def _note_seed(self, seed: int) -> None:
        if self.item:
            invocation = note_test_seed(self._config, self.item.nodeid, f"{SEED_OPTION}={seed}")
            self.note(journal.Configured(invocation, pinned_options(self._config)))

    def _note_xfail(self) -> None:
        self._has_late_xfail = True
        with ignoring(*PLUGIN_ERRORS):  # pytest reports a bad condition itself.
            if self.item and (mark := pack_xfail(self.item)):
                self.note(journal.MarkedXfail(mark))

    def _note_unittest_failure(self, test_case: object, error: BaseException) -> None:
        """Keep this failure, which a crash in what is left of the call, the test's teardown, must not replace."""
        if self.item and test_case is getattr(self.item, "_testcase", None) and self.progress.phase == Phase.CALL:
            self.note(journal.HeldBack(pack_report(self._config, failure_report(self.item, error))))
            self.progress.enter(Phase.TEARDOWN)

    @outermost
    def pytest_runtest_setup(self) -> Generator[None]:
        self.progress.begin_attempt()
        self._unlogged.clear()
        if self._has_late_xfail:
            self._note_xfail()
        return (yield)

    @outermost
    def pytest_runtest_call(self) -> Generator[None]:
        self.progress.enter(Phase.CALL)
        # A fixture may have loaded a library that takes the fault signals. A fork has handlers of its own.
        if self.is_in_own_process:
            self.handlers.check()
        return (yield)

    @outermost
    def pytest_runtest_teardown(self) -> Generator[None]:
        for report in self._unlogged.values():
            self.note(journal.HeldBack(pack_report(self._config, report)))
        self.progress.enter(Phase.TEARDOWN)
        return (yield)

    @outermost
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Generator[None]:
        # It is noted before other plugins see it: one of them may crash, and the terminal changes some outcomes.
        if not self._paused:
            self._note_report(report)
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_warning_recorded(
        self, warning_message: warnings.WarningMessage, when: str, nodeid: str, location: object
    ) -> None:
        # Warnings of other moments come again by themselves in a new child.
        if when == "runtest" and self.item:
            self.note(journal.Warned(pack_warning(warning_message, nodeid, location)))

    def pytest_enter_pdb(self) -> None:
        self.set_limit(0)
        self.progress.interactive = True

    def pytest_leave_pdb(self) -> None:
        self.progress.interactive = False

    def _lift_limit(self) -> None:
        if self.is_in_own_process:
            self.set_limit(0)

    def _note_report(self, report: pytest.TestReport) -> None:
        config, of_test = self._config, not is_subtest(report)
        if self.item and of_test:
            for adapter in adapters_of(config):
                if (state := adapter.save(self.item, report)) is not None:
                    self.note(journal.PluginState(type(adapter).__name__, state))
        error = self._errors.pop(report, None) if of_test else None
        self.note(journal.Logged(pack_report(config, report), error))
        if of_test:
            self.progress.logged |= _LOGGED_BIT.get(report.when, 0)
        self._unlogged.pop(report.when, None)
        if report.outcome == "failed":
            self.has_failed = True

    def _only_note_report(self, _: Proceed, arguments: dict[str, Any]) -> list[object]:
        self._note_report(arguments["report"])
        return []

    def _only_note_warning(self, _: Proceed, arguments: dict[str, Any]) -> list[object]:
        self.pytest_warning_recorded(**arguments)
        return []

    def _copy_log_record(self, text: str) -> None:
        with ignoring(OSError):
            self._log_copy = self._log_copy or self.shared.appender("log")
            self._log_copy.write(text.encode("utf-8", "replace") + b"\n")

    def _leave_status_to_parent(self) -> None:
        self.progress = Progress()

    def _contact_for_programs(self) -> Contact | None:
        return self.spec.contact if Recorder.is_running and self.progress.runs_users_code else None

    def _note_program_end(self, dead: DeadProgram | None) -> None:
        if Recorder.is_running:
            note_end(self.shared, self.progress, dead if self.progress.runs_users_code else None)


def recorder_of(config: pytest.Config) -> Recorder | None:
    """Return this process's recorder, or None if nobody watches it."""
    return config.stash.get(_RECORDER, None)


def follow(config: pytest.Config, spec: ChildSpec, shared: SharedState) -> Recorder:
    """Make this process a watched one."""
    if recorder := recorder_of(config):
        recorder.follow(spec, shared)
    else:
        recorder = config.stash[_RECORDER] = Recorder(config, spec, shared)
    return recorder
