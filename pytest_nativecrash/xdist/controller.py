"""In xdist's controller: turns a dead worker into a record, and has another worker report its test."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

import pytest

from ..child.recorder import Recorder
from ..compat.adapters import adapters_of
from ..compat.hooks import hook_without, outermost
from ..compat.reporting import write_line
from ..compat.serialize import is_subtest
from ..compat.xdist_session import XdistSession, has_said_goodbye, process_of
from ..ipc.cancel import sigterm_interrupts
from ..ipc.death import Death
from ..ipc.journal import Began, Planned
from ..ipc.shared_state import Address
from ..ipc.status import Stage
from ..model import Crash
from ..outcome.stand_ins import log_reports, report_stray_death, stand_in_reports
from ..system.debug_log import ignoring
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
        self._notices = notices_in(run_folder)
        self._nodes: dict[str, Any] = {}
        #: The local workers that have not died.
        self._workers: dict[Any, LocalWorker] = {}
        #: Deaths that a worker is yet to report, by the dead worker's id.
        self._posted: dict[str, Death] = {}
        self._stray_signatures: set[str] = set()
        self._addresses: dict[Any, Address] = {}
        self._requeue: set[Any] = set()
        self._with_outcome: set[str] = set()
        self._collected = self._deaths = self._fruitless_deaths = 0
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
            }

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodeready(self, node: Any) -> None:
        if self._config.option.dist == "each":
            self._xdist.hold_back(node)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, node: Any, ids: list[str]) -> None:
        if self._config.option.dist == "each":
            self._xdist.give_own_share(node)
        if not self._collected:
            self._collected = len(ids)
            self._recorder.note(Planned(list(ids), {}))

    @outermost
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Generator[None]:
        node = getattr(report, "node", None)
        if node in self._workers and not is_subtest(report):
            self._workers[node].hear(report)
        if node and (report.when == "call" or not report.passed) and report.nodeid not in self._with_outcome:
            self._with_outcome.add(report.nodeid)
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
            return
        self._deaths += 1
        worker = self._workers.pop(node, None)
        for adapter in adapters_of(self._config):
            adapter.after_worker_died(node, is_local=worker is not None)
        if worker:
            self._requeue.add(node)
            self._see_out(node, worker)
            worker.shared.close()
        else:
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
        death, finished, worker_id = worker.death(), worker.finished_test, node.gateway.id
        if finished:  # xdist may not know yet, and hand it out again.
            self._notices.post(key_of(self._lane(node), finished), Notice(None, worker_id))
        if death is None:
            if worker.shared.progress.stage != Stage.RETIRED:
                self._report_unwatched(node)
        elif death.in_test and death.crash.nodeid == finished:
            self._fruitless_deaths = 0
            self._report_stray(death)
        elif death.in_test and worker.shared.progress.stage == Stage.WORKING:
            self._fruitless_deaths = 0
            self._posted[worker_id] = death
            self._notices.post(key_of(self._lane(node), death.crash.nodeid), Notice(death, worker_id))
        elif death.crash.phase == "collect" and death.crash.nodeid:
            self._notices.claim(key_of(COLLECTION_LANE, death.crash.nodeid), Notice(death, worker_id))
        else:
            self._report_stray(death)
            self._count_fruitless_death()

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
        self._notices.remove(key_of(self._lane(node), death.crash.nodeid))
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
        # Every worker may die in the same way.
        if death.crash.signature not in self._stray_signatures:
            self._stray_signatures.add(death.crash.signature)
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
            death = worker.death()
            if death and death.in_test and death.crash.nodeid != worker.finished_test:
                self._posted[node.gateway.id] = death
            elif death:
                self._report_stray(death)
        # No worker got to these, because the run was stopping.
        for worker_id, death in list(self._posted.items()):
            log_reports(self._config, self._reports_for(self._nodes[worker_id], death))
        left = self._collected - len(self._with_outcome)
        if self._deaths and left > 0:
            write_line(self._config, f"pytest-nativecrash: tests not run: {left}")

    def _reports_for(self, node: Any, death: Death) -> list[pytest.TestReport]:
        reports = stand_in_reports(self._config, death)
        for report in reports:
            vars(report)["node"] = node
        return reports
