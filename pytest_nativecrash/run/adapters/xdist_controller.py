"""In xdist's controller: turns a dead worker into a record, and has another worker report its test."""

from __future__ import annotations

import contextlib
import queue
from typing import TYPE_CHECKING, Any, cast

import pytest

from ...capture.board import Board
from ...capture.stdlib import time
from ...settings import SETTINGS
from .. import journal, private
from ..packing import phase_of
from ..preflight import new_board
from ..private import Proceed
from ..results import results_of
from . import coverage, syrupy
from .xdist_worker import COLLECTION_LANE, KEY, Noticeboard

if TYPE_CHECKING:
    from ..death import Death
    from ..runner import Runner

_EXIT_SECONDS = 10


def take_control(config: pytest.Config) -> None:
    results_of(config)
    if config.stash[SETTINGS].guard:
        from ..runner import runner_of

        runner = runner_of(config)
        if runner.recorder and runner.recorder.order.run_folder:
            config.pluginmanager.register(Controller(runner, runner.recorder.order.run_folder))


class Controller:
    def __init__(self, runner: Runner, folder: str) -> None:
        self._runner, self._config, self._folder = runner, runner.config, folder
        self._session = cast(Any, self._config.pluginmanager.get_plugin("dsession"))
        self._notices = Noticeboard(folder)
        self._nodes: dict[str, Any] = {}
        self._boards: dict[Any, Board] = {}
        #: What each worker has reported of its latest attempt at a test.
        self._heard: dict[Any, list[pytest.TestReport]] = {}
        self._with_outcome: set[str] = set()
        self._collected = 0
        self._seen_out: set[Any] = set()
        #: Deaths that a worker is yet to report, by the dead worker's id.
        self._posted: dict[str, Death] = {}
        self._stray_signatures: set[str] = set()
        self._requeue: set[Any] = set()
        self._fruitless_deaths = 0
        self._session.handle_crashitem = self._handle_crashitem
        if self._config.option.maxworkerrestart is None:
            self._session._max_worker_restart = None
        private.intercept(
            self._config,
            {"pytest_runtest_logreport": self._log_report, "pytest_sessionfinish": self._finish_session},
        )

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        self._nodes[node.gateway.id] = node
        if _process_of(node) and self._runner.recorder:
            contact = self._runner.recorder.order.contact
            board = self._boards[node] = new_board(self._folder)
            node.workerinput[KEY] = {
                "board": tuple(board.address),
                "folder": self._folder,
                "contact": contact and tuple(contact),
                "lane": self._lane(node),
            }

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: list[str]) -> None:
        if not self._collected and self._runner.recorder:
            self._collected = len(ids)
            self._runner.recorder.journal.add(journal.ORDER, list(ids))

    @pytest.hookimpl(optionalhook=True, trylast=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        if not error or hasattr(node, "workeroutput"):
            return
        syrupy.ignore_unused(self._config)
        if _process_of(node):
            coverage.excuse_dead_worker(self._config, node)
        self._seen_out.add(node)
        self._requeue.add(node)
        death = self._death_of(node)
        finished = self._finished_test(node)
        if finished:  # xdist may not know yet, and hand it out again.
            self._notices.post(self._lane(node), finished, None, node.gateway.id)
        if death is None:
            self._report_unwatched(node)
        elif death.in_test and death.crash.nodeid == finished:
            self._fruitless_deaths = 0
            self._report_stray(death)
        elif death.in_test and not self._board(node).status.reenacting and not self._board(node).status.idle:
            self._fruitless_deaths = 0
            self._posted[node.gateway.id] = death = self._as_heard(node, death)
            self._notices.post(self._lane(node), death.crash.nodeid or "", death, node.gateway.id)
        elif death.crash.phase == "collect" and (nodeid := death.crash.nodeid):
            if self._notices.read(COLLECTION_LANE, nodeid) is None:
                self._notices.post(COLLECTION_LANE, nodeid, death, node.gateway.id)
        else:
            self._report_stray(death)
            self._count_fruitless_death()
        if self._config.option.dist == "each":
            self._keep_whole_share(node)
        if node in self._boards:
            self._boards.pop(node).close()

    def _finished_test(self, node: Any) -> str | None:
        heard = self._heard.get(node, [])
        is_over = heard and heard[-1].when == "teardown" and all(str(one.outcome) != "rerun" for one in heard)
        return heard[-1].nodeid if is_over else None

    def _as_heard(self, node: Any, death: Death) -> Death:
        """A worker notes a report as logged before it sends it."""
        heard = {report.when for report in self._heard.get(node, []) if report.nodeid == death.crash.nodeid}
        unsent = death.logged - heard
        if not unsent:
            return death
        events = journal.read_events(self._board(node).path("journal"))
        reports = [event[1] for event in events if event[0] == journal.REPORT and phase_of(event[1])]
        made = [report for report in reports[-len(death.logged) :] if phase_of(report) in unsent]
        return death._replace(logged=death.logged - unsent, made=(*death.made, *made))

    def _lane(self, node: Any) -> str:
        """With `--dist=each` every worker runs every test, and a death is for its own replacement to report."""
        return str(id(node.gateway.spec)) if self._config.option.dist == "each" else ""

    def _board(self, node: Any) -> Board:
        return self._boards[node]

    def _death_of(self, node: Any) -> Death | None:
        from ..death import conclude, end_dependants

        process = _process_of(node)
        if process is None:
            return None
        board = self._board(node)
        killed = self._wait(process, board)
        if killed and board.status.finished:
            return None  # xdist does not wait for a slow shutdown either.
        events = journal.read_events(board.path("journal"))
        death = conclude(board, process.returncode, events, self._runner.invocation)
        if death:
            end_dependants(process.pid, board)
        return death

    def _wait(self, process: Any, board: Board) -> bool:
        """True if the worker had to be killed. One that the watcher has stopped is being read, and gets its time."""
        settings = self._config.stash[SETTINGS]
        deadline = time.monotonic() + _EXIT_SECONDS + settings.timeout
        while process.poll() is None:
            if time.monotonic() > deadline + (2 * settings.tool_timeout if board.status.inspecting else 0):
                process.kill()
                process.wait()
                return True
            time.sleep(0.005)
        return False

    def _handle_crashitem(self, nodeid: str, node: Any) -> None:
        """In place of xdist's own report, which has the phase "???"."""
        # The scope schedulers have requeued it by themselves, and have no way to be asked to.
        if node in self._requeue:
            with contextlib.suppress(NotImplementedError):
                self._session.sched.mark_test_pending(nodeid)

    def _keep_whole_share(self, node: Any) -> None:
        """The `each` scheduler drops the first pending test, and forgets the collection of a replacement."""
        scheduler = self._session.sched
        if pending := scheduler.node2pending.get(node):
            scheduler.node2collection.setdefault(node, next(iter(scheduler.node2collection.values())))
            if node in self._requeue:
                pending.insert(0, pending[0])

    def _report_unwatched(self, node: Any) -> None:
        from ...model import Crash
        from ..death import Death

        nodeid = self._take_running_test(node)
        note = (
            f"Worker {node.gateway.id} is not on this machine, so nothing is known of its death. "
            "With --native-crash-isolate or @pytest.mark.isolate, such a worker sends a full record."
        )
        crash = Crash(
            "killed",
            nodeid,
            "call" if nodeid else None,
            "test",
            signature="killed | remote worker",
            notes=(note,),
        )
        self._log_for(node, Death(crash))
        if nodeid is None:
            self._count_fruitless_death()

    def _take_running_test(self, node: Any) -> str | None:
        scheduler = self._session.sched
        self._requeue.discard(node)
        for unit in getattr(scheduler, "assigned_work", {}).get(node, {}).values():
            for nodeid, completed in unit.items():
                if not completed:
                    unit[nodeid] = True
                    return str(nodeid)
        pending = getattr(scheduler, "node2pending", {}).get(node)
        return str(next(iter(scheduler.node2collection.values()))[pending[0]]) if pending else None

    def _report_stray(self, death: Death) -> None:
        from ..failure import report_stray_death

        # Every worker may die in the same way.
        if death.crash.signature not in self._stray_signatures:
            self._stray_signatures.add(death.crash.signature)
            report_stray_death(self._config, death)

    def _count_fruitless_death(self) -> None:
        self._fruitless_deaths += 1
        if self._fruitless_deaths > 2 * len(self._session.nodemanager.specs):
            self._session._max_worker_restart = self._session._failed_nodes_count

    def _log_report(self, proceed: Proceed, arguments: dict[str, Any]) -> Any:
        report = arguments["report"]
        if (node := getattr(report, "node", None)) and not private.is_subtest(report):
            self._heard[node] = [*([] if report.when == "setup" else self._heard.get(node, [])), report]
        has_outcome = report.when == "call" or not report.passed
        if node and has_outcome and report.nodeid not in self._with_outcome and self._runner.recorder:
            self._with_outcome.add(report.nodeid)
            self._runner.recorder.journal.add(journal.BEGIN, report.nodeid, False)
        if worker_id := report.__dict__.pop("native_crash_worker", None):
            # JUnit XML keeps a testcase for each pair of test and node, and the dead node has opened this one.
            report.node, report.worker_id = self._nodes[worker_id], worker_id
            if hasattr(report, "native_crashes"):
                self._posted.pop(worker_id, None)
        return proceed()

    def _finish_session(self, proceed: Proceed, arguments: dict[str, Any]) -> Any:
        """xdist looks at no worker's exit status, so a crash at shutdown would pass unseen."""
        from ..failure import fail_session_if_due

        remaining = [node for node in self._nodes.values() if node not in self._seen_out and _process_of(node)]
        for node in remaining:
            if not hasattr(node, "workeroutput"):  # The run was interrupted. Its reports are still wanted.
                node.shutdown()
        for node in remaining:
            self._await_last_report(node)
            with contextlib.suppress(OSError, ValueError):
                node.gateway.exit()
        self._log_queued_reports()
        for node in remaining:
            if death := self._death_of(node):
                if death.in_test:
                    self._posted[node.gateway.id] = death
                else:
                    self._report_stray(death)
        self._report_posted()
        fail_session_if_due(arguments["session"], arguments)
        left = self._collected - len(self._with_outcome)
        if self._seen_out and left > 0 and self._session.terminal:
            self._session.terminal.write_line(f"pytest-nativecrash: tests not run: {left}", yellow=True)
        return proceed()

    def _await_last_report(self, node: Any) -> None:
        process, status = _process_of(node), self._board(node).status
        deadline = time.monotonic() + _EXIT_SECONDS
        while process.poll() is None and not (hasattr(node, "workeroutput") or status.finished):
            if time.monotonic() > deadline:
                break
            time.sleep(0.005)

    def _log_queued_reports(self) -> None:
        with contextlib.suppress(queue.Empty):
            while True:
                name, arguments = self._session.queue.get_nowait()
                if name == "testreport":
                    self._session.worker_testreport(**arguments)

    def _report_posted(self) -> None:
        """Deaths that no worker got to, because the run was stopping."""
        for worker_id, death in list(self._posted.items()):
            self._log_for(self._nodes[worker_id], death)

    def _log_for(self, node: Any, death: Death) -> None:
        from ..failure import log_reports, stand_in_reports

        reports = stand_in_reports(self._config, death)
        for report in reports:
            vars(report)["node"] = node
        log_reports(self._config, reports)


def _process_of(node: Any) -> Any:
    """The worker's `Popen`, if it is a child of this process."""
    spec = node.gateway.spec
    return getattr(node.gateway._io, "popen", None) if spec.popen and not spec.via else None
