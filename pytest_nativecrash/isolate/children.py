"""The children of one parent: starts one where none waits, and gives it its next test."""

from __future__ import annotations

import pytest

from ..child.ending import death_of
from ..child.isolated import run_in_forked_child
from ..child.launcher import Launcher
from ..child.parameters import parameters_of_functions
from ..child.recorder import recorder_of
from ..compat.adapters import adapters_of
from ..compat.capture import seek_to_end_of_log_file
from ..compat.fixtures import forget_captured_output
from ..compat.invocation import invocation_of
from ..compat.options import pinned_options
from ..compat.serialize import unpack_report
from ..compat.temp_folders import allow_folders_of_others, basetemp
from ..ipc.cancel import Cancellation
from ..ipc.child_spec import ChildSpec, Turn
from ..ipc.death import Death
from ..ipc.journal import Event, Logged, PluginState, read_events
from ..outcome.refusal import fail_next_setup
from ..outcome.transcript import earlier_tests
from ..settings import SETTINGS
from ..system.forking import fork_hazard
from ..system.process import Process
from ..system.threads import has_own_threads
from .inherit import set_up_ahead
from .sharing import Group, Members

__tracebackhide__ = True

# To empty a file takes as long as a short test.
_KEPT_JOURNAL_BYTES = 1 << 20


class CannotStart(Exception):
    """The text says why."""


class Children:
    """Made before the first test, whose patches would reach pytest's temporary folders and our imports."""

    def __init__(self, config: pytest.Config, cancellation: Cancellation) -> None:
        self._config, self._cancellation, self._recorder = config, cancellation, recorder_of(config)
        self._launcher = Launcher(config, cancellation, self._recorder.spec.run_folder if self._recorder else None)
        self.shared = self._launcher.shared
        self._members = Members()
        #: The latest child, until it is reaped.
        self._process: Process | None = None
        #: What that child was told would come, while it waits for it.
        self._promised: str | None = None
        self._ran: list[str] = []
        self._journal_start = 0
        # Made here, or each child would make its own and remove those of the others.
        self._basetemp, self._pinned_options = basetemp(config), pinned_options(config)
        allow_folders_of_others(config)
        config.add_cleanup(self._launcher.close)

    def prepare_for_fixtures(self) -> None:
        """Before this process sets any up. Where it never does, its forks are the quicker without those imports."""
        self._launcher.import_ahead()

    def run(self, item: pytest.Item, group: Group, turn: Turn, attempts_done: int) -> tuple[list[Event], Death | None]:
        """What the child did with that test, and how it died if it did."""
        if self._promised != turn.nodeid:
            self._dismiss_late()
        if self._recorder:
            may_prompt = self._config.stash[SETTINGS].gdb_mode == "prompt" or self._config.getoption("usepdb", False)
            self._recorder.progress.interactive = may_prompt
        if self._promised and self._process:
            self._give(turn)
            process = self._process
        else:
            process = self._start(item, group, turn, attempts_done)
        death = self._see_out(process, turn.nodeid, turn.following)
        events, self._journal_start = read_events(self.shared, self._journal_start)
        if death:
            for adapter in adapters_of(self._config):
                adapter.after_death()
            death = death._replace(isolation=turn.isolation, earlier=tuple(self._ran))
        self._ran.append(turn.nodeid)
        return events, death

    def end(self) -> None:
        """Before a test runs in this process, which is not to find a child of ours, and after the last test."""
        self._dismiss_late()
        if self._process:
            self._process.wait()
        self._process = None

    def dismiss(self) -> pytest.TestReport | None:
        """Tell a waiting child that its test does not come, as after `-x`. Returns the failure of its teardown."""
        if not (self._promised and self._process):
            return None
        self._give(None)
        if death := self._see_out(self._process, self._ran[-1], None):
            from ..outcome.stand_ins import report_stray_death

            report_stray_death(self._config, death)
        events, self._journal_start = read_events(self.shared, self._journal_start)
        return next((unpack_report(self._config, one.report) for one in events if isinstance(one, Logged)), None)

    def _dismiss_late(self) -> None:
        """The last test's reports are out by now, so an error in the child's teardown needs a report of its own."""
        if failure := self.dismiss():
            from ..outcome.stand_ins import STAND_IN, log_error

            log_error(self._config, STAND_IN.format("teardown"), f"After {failure.nodeid}:\n{failure.longreprtext}")

    def _give(self, turn: Turn | None) -> None:
        self.shared.oversight.turn_start = self.shared.turns.size()
        self.shared.turns.post(turn)
        self.shared.oversight.turns += 1

    def _see_out(self, process: Process, nodeid: str, following: str | None) -> Death | None:
        with self._cancellation.listening():
            returncode = self._launcher.watch(process)
        self._promised = following if self.shared.is_paused and process.poll() is None else None
        if self._promised:
            return None
        for adapter in adapters_of(self._config):
            adapter.after_child()
        seek_to_end_of_log_file(self._config)
        if self.shared.is_paused:  # It died as it paused, and the journal has the whole test.
            returncode = process.wait()
        invocation = invocation_of(self._config)
        return death_of(self.shared, process.pid, returncode, invocation, nodeid, self._journal_start)

    def _start(self, item: pytest.Item, group: Group, turn: Turn, attempts_done: int) -> Process:
        launcher, items = self._launcher, self._members.of(group)
        setup_error = self._set_up_inherited(item, group, turn)
        forks = _may_fork(group)
        self.shared.clear()
        self._ran = []
        if self._journal_start > _KEPT_JOURNAL_BYTES:
            self._journal_start = 0
        self.shared.journal.cut(self._journal_start)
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
        process = launcher.fork() if forks else launcher.spawn(self._with_memory(spec), group.env)
        if process is None:
            if setup_error:
                fail_next_setup(item, setup_error)
            run_in_forked_child(items, spec, self.shared)
        if forks:
            self.shared.oversight.forked_from_threads = has_own_threads()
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
    """Ask once the inherited fixtures are set up, since they may themselves rule a fork out."""
    obstacle = "start='spawn'" if group.start == "spawn" else "env" if group.env else None
    if group.start == "auto":
        obstacle = obstacle or fork_hazard()
    if group.inherited and obstacle:
        raise CannotStart(
            f"This test cannot inherit {group.inherited[-1][0]}: its child cannot be forked, because of {obstacle}. "
            "With @pytest.mark.isolate(inherit=[]) it sets up its own fixtures."
        )
    return obstacle is None
