"""In xdist's controller: turns a dead worker into a record, and has another worker report its test."""

from __future__ import annotations

from collections import Counter
from collections.abc import Generator
from typing import Any

import pytest

from ..child.recorder import Recorder
from ..compat.adapters import adapters_of
from ..compat.hooks import hook_without, outermost
from ..compat.reporting import write_line
from ..compat.serialize import is_subtest
from ..compat.xdist_session import HeldTeardowns, XdistSession, has_said_goodbye, process_of
from ..ipc.cancel import sigterm_interrupts
from ..ipc.death import Death
from ..ipc.journal import Began, Planned
from ..ipc.shared_state import Address
from ..ipc.status import Stage
from ..model import Crash
from ..outcome.stand_ins import log_reports, report_stray_death, stand_in_reports
from ..system.debug_log import ignoring
from ..system.stdlib import time
from .local_worker import LocalWorker
from .notices import COLLECTION_LANE, KEY, Notice, key_of, notices_in, predecessors_in

_REMOTE = (
    "Worker {} is not on this machine, so nothing is known of its death. "
    "With --native-crash-isolate or @pytest.mark.isolate, such a worker sends a full record."
)


class Controller:
    def __init__(self, config: pytest.Config, recorder: Recorder, run_folder: str) -> None:
        self._config, self._recorder, self._folder = config, recorder, run_folder
        self._xdist = XdistSession(config, self._handle_crashitem)
        self._teardowns = HeldTeardowns(config, self._note_complete)
        self._started = time.time()
        self._notices = notices_in(run_folder)
        #: Where the notice of each posted death is, by the dead worker's id.
        self._notice_paths: dict[str, str] = {}
        self._nodes: dict[str, Any] = {}
        #: The local workers that have not died.
        self._workers: dict[Any, LocalWorker] = {}
        #: Deaths that a worker is yet to report, by the dead worker's id.
        self._posted: dict[str, Death] = {}
        self._addresses: dict[Any, Address] = {}
        self._strays: set[tuple[str, str | None]] = set()
        self._requeue: set[Any] = set()
        #: How often each id was collected, less how often it has had an outcome.
        self._left: Counter[str] = Counter()
        self._deaths = self._fruitless_deaths = 0
        if config.option.maxworkerrestart is None:
            self._xdist.limit_restarts(None)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        self._nodes[node.gateway.id] = node
        if process_of(node):
            worker = self._workers[node] = LocalWorker(self._config, node, self._folder)
            self._addresses[node] = worker.shared.address
            contact = self._recorder.spec.contact
            node.workerinput[KEY] = {
                "shared": tuple(worker.shared.address),
                "folder": self._folder,
                "contact": contact and tuple(contact),
                "lane": self._lane(node),
                "run_started": self._started if self._deaths else None,
            }

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodeready(self, node: Any) -> None:
        if self._config.option.dist == "each":
            self._xdist.hold_back(node)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, node: Any, ids: list[str]) -> None:
        if self._config.option.dist == "each":
            self._xdist.give_own_share(node)
        if not self._left:
            self._left.update(ids)
            self._recorder.note(Planned(list(ids), {}))

    @outermost
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Generator[None]:
        node = getattr(report, "node", None)
        if node in self._workers and not is_subtest(report):
            self._workers[node].hear(report)
        is_outcome = (report.when == "call" or not report.passed) and str(report.outcome) != "rerun"
        if node and is_outcome and not is_subtest(report) and self._left[report.nodeid] > 0:
            self._left[report.nodeid] -= 1
            self._recorder.note(Began(report.nodeid, runs_here=False))
        if worker_id := report.__dict__.pop("native_crash_worker", None):
            # JUnit XML keeps a testcase for each pair of test and node, and the dead node has opened this one.
            vars(report).update(node=self._nodes[worker_id], worker_id=worker_id)
            if hasattr(report, "native_crashes"):
                self._posted.pop(worker_id, None)
        return (yield)

    @pytest.hookimpl(optionalhook=True, trylast=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        if not error or has_said_goodbye(node):
            self._teardowns.release(node)
            return
        self._deaths += 1
        worker = self._workers.get(node)
        for adapter in adapters_of(self._config):
            adapter.after_worker_died(node, is_local=worker is not None)
        if worker:
            self._requeue.add(node)
            self._see_out(node, worker)
            self._workers.pop(node).shared.close()
        else:
            self._teardowns.release(node)
            self._report_unwatched(node)
        if self._config.option.dist == "each":
            self._xdist.keep_whole_share(node, with_running_test=node in self._requeue)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        try:
            with sigterm_interrupts():  # It outlives a SIGTERM to the whole group, to report where the workers were.
                return (yield)
        except KeyboardInterrupt:
            self._recorder.progress.interrupted = True
            raise
        finally:
            self._see_out_the_rest()

    def _lane(self, node: Any) -> str:
        """With `--dist=each` every worker runs every test, and a death is for its own replacement to report."""
        return str(id(node.gateway.spec)) if self._config.option.dist == "each" else ""

    def _see_out(self, node: Any, worker: LocalWorker) -> None:
        death, worker_id = self._death_of(node, worker), node.gateway.id
        is_reenacting = worker.shared.progress.stage == Stage.REENACTING
        finished = None if worker.is_test_complete else worker.finished_test
        if death and death.in_test and is_reenacting and not worker.is_after_test(death):
            finished = death.crash.nodeid  # It has run already, and the controller reports what is still owed.
        if finished:  # xdist will hand it out again.
            self._notices.add(key_of(self._lane(node), finished), Notice(None, worker_id))
        if death is None:
            if worker.shared.progress.stage != Stage.RETIRED:
                self._report_unwatched(node)
        elif death.in_test and worker.is_after_test(death):
            self._fruitless_deaths = 0
            self._report_stray(death)
        elif death.in_test and not is_reenacting:
            self._fruitless_deaths = 0
            self._posted[worker_id] = death
            key = key_of(self._lane(node), death.crash.nodeid)
            self._notice_paths[worker_id] = self._notices.add(key, Notice(death, worker_id))
        elif death.crash.phase == "collect" and death.crash.nodeid:
            self._notices.claim(key_of(COLLECTION_LANE, death.crash.nodeid), Notice(death, worker_id))
        else:
            self._report_stray(death)
            self._count_fruitless_death()

    def _death_of(self, node: Any, worker: LocalWorker) -> Death | None:
        """Wait for the worker to end. A crash in a test takes the place of the teardown report that is held."""
        death = worker.death()
        if death and death.in_test and worker.shared.progress.stage != Stage.REENACTING:
            self._teardowns.drop(node)
        self._teardowns.release(node)
        return worker.as_heard(death) if death and death.in_test else death

    def _note_complete(self, node: Any) -> None:
        if node in self._workers:
            self._workers[node].is_test_complete = True

    def _handle_crashitem(self, nodeid: str, node: Any) -> None:
        if node in self._addresses:
            predecessors_in(self._folder).post(key_of(self._lane(node), nodeid), self._addresses[node])
        if node in self._requeue and not self._is_handled_by_user(nodeid, node):
            self._xdist.requeue(nodeid)

    def _is_handled_by_user(self, nodeid: str, node: Any) -> bool:
        """A `pytest_handlecrashitem` hook that changes the outcome has queued the test again, or wants it dropped."""
        # pytest-rerunfailures has its say in the worker that reports the crash.
        hook: Any = hook_without(self._config.hook, self._config, "pytest_handlecrashitem", ("pytest_rerunfailures.",))
        death = self._posted.get(node.gateway.id)
        if death is None or not hook.get_hookimpls():
            return False
        reports = self._reports_for(node, death)
        hook(crashitem=nodeid, report=reports[0], sched=self._xdist.scheduler)
        if reports[0].failed:
            return False
        del self._posted[node.gateway.id]
        self._notices.withdraw(self._notice_paths[node.gateway.id])
        log_reports(self._config, reports)
        return True

    def _report_unwatched(self, node: Any) -> None:
        self._requeue.discard(node)
        nodeid = self._xdist.take_running_test(node)
        notes = (_REMOTE.format(node.gateway.id),)
        crash = Crash("killed", nodeid, nodeid and "call", "test", signature="killed | remote worker", notes=notes)
        log_reports(self._config, self._reports_for(node, Death(crash)))
        if nodeid is None:
            self._count_fruitless_death()

    def _report_stray(self, death: Death) -> None:
        # Every worker may die in the same way at start-up or shutdown. A death after a test is that test's own.
        identity = death.crash.signature, death.crash.nodeid if death.in_test else None
        if identity not in self._strays:
            self._strays.add(identity)
            report_stray_death(self._config, death)

    def _count_fruitless_death(self) -> None:
        self._fruitless_deaths += 1
        if self._fruitless_deaths > 2 * self._xdist.worker_count:
            self._xdist.limit_restarts(self._deaths - 1)

    def _see_out_the_rest(self) -> None:
        """xdist looks at no worker's exit status, so a crash at shutdown would pass unseen."""
        for node in self._workers:
            if not has_said_goodbye(node):  # The run was interrupted. Its reports are still wanted.
                node.shutdown()
        for node, worker in self._workers.items():
            worker.await_last_report()
            with ignoring(OSError, ValueError):
                node.gateway.exit()
        self._xdist.log_queued_reports()
        for node, worker in self._workers.items():
            death = self._death_of(node, worker)
            if death and death.in_test and not worker.is_after_test(death):
                self._posted[node.gateway.id] = death
            elif death:
                self._report_stray(death)
        self._teardowns.release_all()
        # No worker got to these, because the run was stopping.
        for worker_id, death in list(self._posted.items()):
            log_reports(self._config, self._reports_for(self._nodes[worker_id], death))
        left = self._left.total()
        if self._deaths and left > 0:
            write_line(self._config, f"pytest-nativecrash: tests not run: {left}")

    def _reports_for(self, node: Any, death: Death) -> list[pytest.TestReport]:
        reports = stand_in_reports(self._config, death)
        for report in reports:
            vars(report)["node"] = node
        return reports
