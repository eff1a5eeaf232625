"""Manages the children of one parent: starts one where none is waiting, and gives it its next test."""

from __future__ import annotations

import itertools
from collections import deque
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
from ...process.channel import Question
from ...process.forking import Process, has_own_threads
from ...process.journal import Began, Death, Event, Logged, PluginState, read_events
from ...process.spec import ChildSpec, Turn
from ...process.status import Stage
from ...process.stdlib import signal
from ...settings import SETTINGS
from .inherit import set_up_ahead
from .plan import Group, Members

__tracebackhide__ = True

# To empty a file takes as long as a short test.
_KEPT_JOURNAL_BYTES = 1 << 20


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
        #: The latest child, until it is reaped.
        self._process: Process | None = None
        #: The test that this child was told would come next.
        self._promised: str | None = None
        #: The question with which it waits for that test, or its exit status, once its watcher has got either.
        self._ending: Question | int | None = None
        #: The turns that it may take without asking, and the events that it has written but `run` has yet to return.
        self._ahead: deque[Turn] = deque()
        self._unreported: list[Event] = []
        self._has_started_early = False
        self._ran: list[str] = []
        #: The journal's size when the child was last given a turn, and how far it has been read.
        self._journal_start = self._journal_read = 0
        #: When the child's latest test had begun, as of that reading.
        self._test_began = 0.0
        # The base folder is made here, since each child would make its own and remove those of the others.
        self._basetemp, self._pinned_options = basetemp(config), pinned_options(config)
        allow_folders_of_others(config)
        config.add_cleanup(self._launcher.close)

    def prepare_for_fixtures(self) -> None:
        """Import what a crash needs, before this process sets up fixtures. If it never does, its forks stay smaller."""
        self._launcher.import_ahead()

    @property
    def is_ahead(self) -> bool:
        """Tell whether the child has begun a test that `run` is yet to be called for."""
        return self._has_started_early or bool(self._unreported)

    def taken_turn(self, item: pytest.Item) -> Turn | None:
        """Give that test's turn if the child has taken it already."""
        return self._ahead[0] if self.is_ahead and self._ahead[0].nodeid == item.nodeid else None

    def start_early(self, item: pytest.Item, group: Group, turn: Turn, ahead: Callable[[], tuple[Turn, ...]]) -> None:
        """Start the next test's child, so that it works while this process reports the last test."""
        self._start(item, group, turn, ahead, 0)
        self._ahead.appendleft(turn)
        self._promised, self._has_started_early = turn.nodeid, True

    def run(
        self, item: pytest.Item, group: Group, turn: Turn, ahead: Callable[[], tuple[Turn, ...]], attempts_done: int
    ) -> tuple[list[Event], Death | None]:
        """Have a child run the test. Return the events that it wrote, and its death if it died.

        `ahead` lists the turns that the child may take afterwards without asking.
        """
        if self._promised != turn.nodeid:
            self._dismiss_late()
        if self._recorder:
            may_prompt = self._config.stash[SETTINGS].gdb_mode == "prompt" or self._config.getoption("usepdb", False)
            self._recorder.progress.interactive = may_prompt
        process = self._process
        if not (self._promised and process):
            process = self._start(item, group, turn, ahead, attempts_done)
        elif self.is_ahead:
            self._ahead.popleft()
            self._has_started_early = False
        else:
            self._give(self._allowing(turn, ahead))
        events, death = self._wait_for_test(process, turn)
        if death:
            for adapter in adapters_of(self._config):
                adapter.after_death()
            death = death._replace(isolation=turn.isolation, earlier=tuple(self._ran))
        self._ran.append(turn.nodeid)
        return events, death

    def end(self) -> None:
        """End the last child.

        This comes after the last test, and before a test that runs here and must find no child.
        """
        self._dismiss_late()
        if self._process:
            self._process.wait()
        self._process = None

    def dismiss(self) -> pytest.TestReport | None:
        """Tell a waiting child that its test does not come, as after `-x`.

        Return the failure of its teardown, if any.
        """
        if not (self._promised and self._process):
            return None
        events, death = self._recall(self._process)
        if death:
            from ...outcome.stand_ins import report_stray_death

            report_stray_death(self._config, death)
        failed = (one.report for one in events if isinstance(one, Logged) and outcome_of(one.report) == "failed")
        return next((unpack_report(self._config, report) for report in failed), None)

    def _recall(self, process: Process) -> tuple[list[Event], Death | None]:
        """End the child, and return what it has done since the last test that was reported."""
        self.shared.watcher.recalls = True
        nodeid = self._ahead[0].nodeid if self.is_ahead else self._ran[-1]
        if self.is_ahead:  # This process was interrupted between two waits, and the child may be in a long test.
            self._cancellation.receive(signal.SIGINT, None)
        self._ahead.clear()
        self._has_started_early = False
        while not isinstance(self._ending, int):
            self._give(None)
            self._watch(process)
        return self._conclude(process, nodeid, self._ending)

    def _dismiss_late(self) -> None:
        """Dismiss the child after its last test's reports, so that a teardown error needs a report of its own."""
        if failure := self.dismiss():
            from ...outcome.stand_ins import STAND_IN, log_error

            log_error(self._config, STAND_IN.format("teardown"), f"After {failure.nodeid}:\n{failure.longreprtext}")

    def _allowing(self, turn: Turn, ahead: Callable[[], tuple[Turn, ...]]) -> Turn:
        turn = turn._replace(ahead=ahead() if turn.following else ())
        self._ahead = deque(turn.ahead)
        return turn

    def _give(self, turn: Turn | None) -> None:
        """Answer the child, if it waits for a turn."""
        if isinstance(self._ending, Question):
            self._ending.reply(turn)
            self._ending, self._journal_start = None, self._journal_read

    def _wait_for_test(self, process: Process, turn: Turn) -> tuple[list[Event], Death | None]:
        """Wait until the child goes on to the next test, asks for it, or ends."""
        while not (count := self._events_before_next_test()) and self._ending is None:
            self._watch(process)
        if not count and isinstance(self._ending, int):
            return self._conclude(process, turn.nodeid, self._ending)
        if not count:
            # The child is waiting, and its reports are all here. A crash from now on belongs to the next test.
            self.shared.progress.begin_test("", Stage.IDLE)
            count = len(self._unreported)
        self._promised, events = turn.following, self._unreported[:count]
        del self._unreported[:count]
        return events, None

    def _events_before_next_test(self) -> int:
        """Count the first test's events if the child has begun another, and otherwise return 0."""
        starts = (index for index, event in enumerate(self._unreported) if isinstance(event, Began))
        return next(itertools.islice(starts, 1, None), 0) if self._ahead else 0

    def _watch(self, process: Process) -> None:
        progress = self.shared.progress
        has_gone_on = (lambda: progress.test_began != self._test_began) if self._ahead else None
        with self._cancellation.listening():
            self._ending = self._launcher.watch(process, until=has_gone_on)
        if self._cancellation.signal:
            self.shared.watcher.recalls = True
        self._test_began = progress.test_began  # This is read first, since the child writes it after the event.
        events, self._journal_read = read_events(self.shared, self._journal_read)
        self._unreported += events

    def _conclude(self, process: Process, nodeid: str, returncode: int) -> tuple[list[Event], Death | None]:
        events, self._unreported = self._unreported, []
        self._promised = self._ending = None
        for adapter in adapters_of(self._config):
            adapter.after_child()
        seek_to_end_of_log_file(self._config)
        invocation = invocation_of(self._config)
        return events, death_of(self.shared, process.pid, returncode, invocation, nodeid, self._journal_start)

    def _start(
        self, item: pytest.Item, group: Group, turn: Turn, ahead: Callable[[], tuple[Turn, ...]], attempts_done: int
    ) -> Process:
        launcher, items = self._launcher, self._members.of(group)
        setup_error = self._set_up_inherited(item, group, turn)
        forks = _may_fork(group)
        self.shared.clear()
        self._ran = []
        if self._journal_read > _KEPT_JOURNAL_BYTES:
            self._journal_read = 0
        self._journal_start = self._journal_read
        self.shared.journal.cut(self._journal_start)
        spec = launcher.spec(
            "isolate",
            files=(str(item.path),),
            nodeids=tuple(member.nodeid for member in items),
            parameters=None if forks else parameters_of_functions(items),
            isolation=turn.isolation,
            first_turn=self._allowing(turn, ahead),
            attempts_done=attempts_done,
            basetemp=self._basetemp,
            pinned_options=self._pinned_options,
        )
        for adapter in adapters_of(self._config) if forks else ():
            adapter.before_fork()
        process = launcher.fork() if forks else launcher.spawn_pytest(self._with_memory(spec), group.env)
        if process is None:
            if setup_error:
                fail_next_setup(item, setup_error)
            run_in_forked_child(items, spec, self.shared)
        if forks:
            self.shared.watcher.forked_from_threads = has_own_threads()
        forget_captured_output(item)  # The child reports it.
        self.end()
        self._process = process
        return process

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
