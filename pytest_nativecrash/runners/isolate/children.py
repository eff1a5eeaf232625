"""Manages the children of one parent: starts one where none is waiting, and gives it its next test."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

import pytest

from ...backend import backend
from ...child.isolated import run_in_forked_child
from ...child.launcher import PytestLauncher
from ...child.parameters import parameters_of_functions
from ...child.recorder import recorder_of
from ...integration.adapters import adapters_of
from ...integration.capture import seek_to_end_of_log_file
from ...integration.fixtures import forget_captured_output
from ...integration.options import invocation_of, pinned_options
from ...integration.serialize import outcome_of, unpack_report
from ...integration.temp_folders import allow_folders_of_others, basetemp
from ...outcome.ending import death_of
from ...outcome.refusal import fail_next_setup
from ...outcome.replay import earlier_tests
from ...process.cancel import Cancellation
from ...process.forking import has_own_threads
from ...process.journal import Death, Event, Logged, PluginState
from ...process.spec import ChildSpec, Turn
from ...settings import SETTINGS
from .child import Child
from .inherit import set_up_ahead
from .plan import Group, Members

__tracebackhide__ = True

# To empty a file takes as long as a short test.
_KEPT_JOURNAL_BYTES = 1 << 20

#: Lists the turns that a child may take after a test's own, without asking.
LaterTurns = Callable[[], tuple[Turn, ...]]


class CannotStart(Exception):
    """No child can be started as the test asks. The text says why."""


class Children:
    """The children of this process. It is made before the first test, whose patches would reach our imports."""

    def __init__(self, config: pytest.Config, cancellation: Cancellation) -> None:
        self._config, self._cancellation, self._recorder = config, cancellation, recorder_of(config)
        self._launcher = PytestLauncher(
            config, cancellation, self._recorder.spec.run_folder if self._recorder else None
        )
        self.shared = self._launcher.shared
        self._members = Members()
        #: The latest child. It stays after its end, since the next one's events follow its own in the journal.
        self._child: Child | None = None
        #: This is open for as long as a child is at work, also while this process reports the tests before that one.
        self._listening = contextlib.ExitStack()
        # The base folder is made here, since each child would make its own and remove those of the others.
        self._basetemp, self._pinned_options = basetemp(config), pinned_options(config)
        allow_folders_of_others(config)
        config.add_cleanup(self._launcher.close)

    def prepare_for_fixtures(self) -> None:
        """Import what a crash needs, before this process sets up fixtures. If it never does, its forks stay smaller."""
        self._launcher.import_ahead()

    @property
    def taken_turn(self) -> Turn | None:
        """Give the turn that a child has taken ahead of this process, if there is one."""
        return self._child.taken_turn if self._child else None

    def run(
        self, item: pytest.Item, group: Group, turn: Turn, ahead: LaterTurns, attempts_done: int
    ) -> tuple[list[Event], Death | None]:
        """Have a child run the test. Return the events that it wrote, and its death if it died."""
        child = self._child
        if self._recorder:
            may_prompt = self._config.stash[SETTINGS].gdb_mode == "prompt" or self._config.getoption("usepdb", False)
            self._recorder.progress.interactive = may_prompt
        if child is None or child.promised != turn.nodeid:
            self._dismiss_late()
            child = self.start(item, group, turn, ahead, attempts_done)
        elif not child.is_ahead:
            self._listen()
            child.give(_with_later(turn, ahead))
        events, returncode = child.wait_for_test()
        death = None if returncode is None else self._conclude(child, turn.nodeid, returncode)
        if not child.is_ahead:
            self._listening.close()
        if not death:
            return events, None
        for adapter in adapters_of(self._config):
            adapter.after_death()
        return events, death._replace(isolation=turn.isolation, earlier=tuple(child.ran[:-1]))

    def end(self) -> None:
        """End the last child.

        This comes after the last test, and before a test that runs here and must find no child.
        """
        self._dismiss_late()
        self._listening.close()
        self._reap()

    def _listen(self) -> None:
        """Leave a cancellation to the watcher. Taken here, it would end the run without a look at the child's test."""
        self._listening.enter_context(self._cancellation.listening())

    def _reap(self) -> None:
        if self._child:
            self._child.process.wait()

    def dismiss(self) -> pytest.TestReport | None:
        """Tell a child that its next test does not come, as after `-x`.

        Return the failure of its teardown, if any.
        """
        if not (child := self._child) or not child.promised:
            return None
        nodeid = child.promised if child.is_ahead else child.ran[-1]
        with self._listening:
            self._listen()
            events, returncode = child.recall()
        if death := self._conclude(child, nodeid, returncode):
            from ...outcome.stand_ins import report_stray_death

            report_stray_death(self._config, death)
        failed = (one.report for one in events if isinstance(one, Logged) and outcome_of(one.report) == "failed")
        return next((unpack_report(self._config, report) for report in failed), None)

    def _dismiss_late(self) -> None:
        """Dismiss the child after its last test's reports, so that a teardown error needs a report of its own."""
        if failure := self.dismiss():
            from ...outcome.stand_ins import STAND_IN, log_error

            log_error(self._config, STAND_IN.format("teardown"), f"After {failure.nodeid}:\n{failure.longreprtext}")

    def _conclude(self, child: Child, nodeid: str, returncode: int) -> Death | None:
        for adapter in adapters_of(self._config):
            adapter.after_child()
        seek_to_end_of_log_file(self._config)
        invocation = invocation_of(self._config)
        death = death_of(self.shared, child.process.pid, returncode, invocation, nodeid, child.journal_start)
        return None if death and self._was_cancelled_at_start(death) else death

    def _was_cancelled_at_start(self, death: Death) -> bool:
        """Tell whether the run's own Ctrl-C or SIGTERM has ended a child that was not yet prepared for it."""
        says_nothing = death.crash.kind in ("exit", "killed") and not death.crash.threads
        return bool(self._cancellation.signal and says_nothing and not self.shared.progress.test_began)

    def start(self, item: pytest.Item, group: Group, turn: Turn, ahead: LaterTurns, attempts_done: int = 0) -> Child:
        """Start a child for that test, once the last one has ended. `run` does so itself if no child has the test."""
        launcher, items = self._launcher, self._members.of(group)
        setup_error = self._set_up_inherited(item, group, turn)
        forks = _may_fork(group)
        self.shared.clear()
        journal_read = self._child.journal_read if self._child else 0
        journal_start = 0 if journal_read > _KEPT_JOURNAL_BYTES else journal_read
        self.shared.journal.cut(journal_start)
        turn = _with_later(turn, ahead)
        spec = launcher.spec(
            "isolate",
            files=(str(item.path),),
            nodeids=tuple(member.nodeid for member in items),
            parameters=None if forks else parameters_of_functions(items),
            isolation=turn.isolation,
            first_turn=turn,
            attempts_done=attempts_done,
            basetemp=self._basetemp,
            pinned_options=self._pinned_options,
        )
        for adapter in adapters_of(self._config) if forks else ():
            adapter.before_fork()
        self._listen()
        process = launcher.fork() if forks else launcher.spawn_pytest(self._with_memory(spec), group.env)
        if process is None:
            if setup_error:
                fail_next_setup(item, setup_error)
            run_in_forked_child(items, spec, self.shared, self._listening.close)
        if forks:
            self.shared.watcher.forked_from_threads = has_own_threads()
        forget_captured_output(item)  # The child reports it.
        self._reap()
        self._child = Child(launcher, self._cancellation, process, turn, journal_start)
        return self._child

    def _with_memory(self, spec: ChildSpec) -> ChildSpec:
        """Add what a fork would have had from this process's memory."""
        states = (PluginState(type(adapter).__name__, adapter.hand_over()) for adapter in adapters_of(self._config))
        plugin_states = [state for state in states if state.state is not None]
        return spec._replace(earlier_tests=earlier_tests(self._config), plugin_states=plugin_states)

    def _set_up_inherited(self, item: pytest.Item, group: Group, turn: Turn) -> BaseException | None:
        if not group.inherited or group.start == "spawn" or group.env:
            return None
        self.prepare_for_fixtures()
        if self._recorder:
            self._recorder.set_limit(turn.isolation.timeout or self._recorder.timeout)
        error = set_up_ahead(item, [name for name, _ in group.inherited])
        if self._recorder:
            self._recorder.set_limit(0)
        return error


def _with_later(turn: Turn, ahead: LaterTurns) -> Turn:
    return turn._replace(ahead=ahead()) if turn.following else turn


def _may_fork(group: Group) -> bool:
    """Tell whether to fork. Ask once the inherited fixtures are set up, since they may themselves rule that out."""
    obstacle = "start='spawn'" if group.start == "spawn" else "env" if group.env else None
    if group.start == "auto":
        obstacle = obstacle or backend.fork_hazard()
    if group.inherited and obstacle:
        raise CannotStart(
            f"This test cannot inherit {group.inherited[-1][0]}: its child cannot be forked, because of {obstacle}. "
            "With @pytest.mark.isolate(inherit=[]) it sets up its own fixtures."
        )
    return obstacle is None
