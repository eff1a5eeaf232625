"""Turns a dead xdist worker into a record, in the controller, and has another worker report its test."""

from __future__ import annotations

from collections import Counter
from collections.abc import Generator
from typing import Any

import pytest

from ...child.launcher import new_shared_state
from ...child.recorder import Recorder
from ...integration.adapters import adapters_of
from ...integration.hooks import hook_without, outermost
from ...integration.options import invocation_of
from ...integration.reporting import write_line
from ...integration.serialize import is_subtest, phase_of
from ...integration.xdist_session import HeldTeardowns, XdistSession, has_said_goodbye, process_of, tolerate_death_of
from ...model import Crash
from ...outcome.ending import death_of
from ...outcome.results import results_of
from ...outcome.stand_ins import log_reports, report_stray_death, stand_in_reports
from ...process.cancel import sigterm_interrupts
from ...process.debug_log import ignoring
from ...process.journal import Began, Death, Logged, Planned, WorkerDied, read_events
from ...process.shared_state import Address
from ...process.status import Stage
from ...process.stdlib import time
from ...settings import SETTINGS
from .worker import ALL_COLLECTORS, KEY, Notice, key_of, notices_in, predecessors_in

_REMOTE = (
    "Worker {} is not on this machine, so nothing is known of its death. "
    "With --native-crash-isolate or @pytest.mark.isolate, such a worker sends a full record."
)

_EXIT_SECONDS = 10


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
        tolerate_death_of(node)
        if process_of(node):
            worker = self._workers[node] = LocalWorker(self._config, node, self._folder)
            self._addresses[node] = worker.shared.address
            contact = self._recorder.spec.contact
            node.workerinput[KEY] = {
                "shared": tuple(worker.shared.address),
                "folder": self._folder,
                "contact": contact and tuple(contact),
                "audience": self._audience(node),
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
            self._wait_for_exit(node, worker)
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
            self._wait_for_the_rest()

    def _audience(self, node: Any) -> str:
        """Name the workers that may report this one's death. With `--dist=each`, only its own replacement may."""
        return str(id(node.gateway.spec)) if self._config.option.dist == "each" else ""

    def _wait_for_exit(self, node: Any, worker: LocalWorker) -> None:
        death, worker_id = self._death_of(node, worker), node.gateway.id
        is_reenacting = worker.shared.progress.stage == Stage.REENACTING
        finished = None if worker.is_test_complete else worker.finished_test
        if death and death.in_test and is_reenacting and not worker.is_after_test(death):
            finished = death.crash.nodeid  # It has run already, and the controller reports what is still owed.
        if finished:  # xdist will hand it out again.
            self._notices.add(key_of(self._audience(node), finished), Notice(None, worker_id))
        if death is None:
            if worker.shared.progress.stage != Stage.RETIRED:
                self._report_unwatched(node)
        elif death.in_test and worker.is_after_test(death):
            self._fruitless_deaths = 0
            self._report_stray(death)
        elif death.in_test and not is_reenacting:
            self._fruitless_deaths = 0
            self._posted[worker_id] = death
            self._recorder.note(WorkerDied(death))
            results_of(self._config).announce(death.crash)
            key = key_of(self._audience(node), death.crash.nodeid)
            self._notice_paths[worker_id] = self._notices.add(key, Notice(death, worker_id))
        elif death.crash.phase == "collect" and death.crash.nodeid:
            self._notices.claim(key_of(ALL_COLLECTORS, death.crash.nodeid), Notice(death, worker_id))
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
            predecessors_in(self._folder).post(key_of(self._audience(node), nodeid), self._addresses[node])
        if node in self._requeue and not self._is_handled_by_user(nodeid, node):
            self._xdist.requeue(nodeid)

    def _is_handled_by_user(self, nodeid: str, node: Any) -> bool:
        """Tell whether a `pytest_handlecrashitem` hook has queued the test again or dropped it, by changing the
        outcome.
        """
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

    def _wait_for_the_rest(self) -> None:
        """Look at how the living workers end. xdist does not, so a crash at shutdown would pass unseen."""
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


class LocalWorker:
    """The controller's view of a worker that is its own child."""

    def __init__(self, config: pytest.Config, node: Any, run_folder: str) -> None:
        self._config, self._node, self._process = config, node, process_of(node)
        self.shared = new_shared_state(run_folder)
        #: The reports that have come of its latest attempt at a test.
        self._heard: list[pytest.TestReport] = []
        #: xdist knows that the test of those reports is over, and will not hand it out again.
        self.is_test_complete = False

    def hear(self, report: pytest.TestReport) -> None:
        if report.when == "setup" or self.is_test_complete:
            self._heard.clear()
        self.is_test_complete = False
        self._heard.append(report)

    @property
    def finished_test(self) -> str | None:
        heard = self._heard
        is_over = heard and heard[-1].when == "teardown" and all(str(one.outcome) != "rerun" for one in heard)
        return heard[-1].nodeid if is_over else None

    def is_after_test(self, death: Death) -> bool:
        """Tell whether it died when all of that test was reported. The next test may have the same id."""
        return death.crash.nodeid == self.finished_test and "teardown" in death.logged

    def await_last_report(self) -> None:
        deadline = time.monotonic() + _EXIT_SECONDS
        while self._process.poll() is None and time.monotonic() < deadline:
            if has_said_goodbye(self._node) or self.shared.progress.has_finished:
                break
            time.sleep(0.005)

    def death(self) -> Death | None:
        """Wait for the process to end, and return its death if it has died."""
        if self._had_to_be_killed() and self.shared.progress.has_finished:
            return None  # xdist does not wait for a slow shutdown either.
        return death_of(self.shared, self._process.pid, self._process.returncode, invocation_of(self._config))

    def _had_to_be_killed(self) -> bool:
        """Wait for the process, and kill it if it overstays. One that the watcher is reading gets more time."""
        settings, process = self._config.stash[SETTINGS], self._process
        deadline = time.monotonic() + _EXIT_SECONDS + settings.timeout
        while process.poll() is None:
            if time.monotonic() > deadline + (2 * settings.tool_timeout if self.shared.watcher.inspecting else 0):
                process.kill()
                process.wait()
                return True
            time.sleep(0.005)
        return False

    def as_heard(self, death: Death) -> Death:
        """Count only the reports that have arrived: a worker notes a report as logged before it sends it."""
        is_earlier = self.is_test_complete and "teardown" not in death.logged
        heard = {report.when for report in self._heard if report.nodeid == death.crash.nodeid and not is_earlier}
        unsent = death.logged - heard
        if not unsent:
            return death
        events, _ = read_events(self.shared)
        reports = [event.report for event in events if isinstance(event, Logged) and phase_of(event.report)]
        made = [report for report in reports[-len(death.logged) :] if phase_of(report) in unsent]
        return death._replace(logged=death.logged - unsent, made=(*death.made, *made))
