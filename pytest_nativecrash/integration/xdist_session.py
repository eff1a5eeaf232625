"""Reaches into xdist's controller: its session, its schedulers and its nodes."""

from __future__ import annotations

import queue
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import pytest

from ..process.debug_log import ignoring


class XdistSession:
    def __init__(self, config: pytest.Config, on_crashitem: Callable[[str, Any], None]) -> None:
        """Have `on_crashitem` called in place of xdist's own report of a dead worker's test, whose phase is "???"."""
        self._session = cast(Any, config.pluginmanager.get_plugin("dsession"))
        self._session.handle_crashitem = on_crashitem
        self._finish_collection = self._session.worker_collectionfinish
        self._session.worker_collectionfinish = self._finish_collection_if_scheduled

    def _finish_collection_if_scheduled(self, node: Any, **arguments: Any) -> None:
        """Ignore a worker that was sent away as the run wound down. xdist forgets that if a death revives the run."""
        if node in self.scheduler.nodes:
            self._finish_collection(node, **arguments)

    @property
    def scheduler(self) -> Any:
        return self._session.sched

    @property
    def worker_count(self) -> int:
        return len(self._session.nodemanager.specs)

    def limit_restarts(self, most: int | None) -> None:
        self._session._max_worker_restart = most

    def requeue(self, nodeid: str) -> None:
        # xdist has put the dead worker's other tests last. A scheduler of the user's may have an order of its own.
        if type(self.scheduler).__name__ in ("LoadScheduling", "WorkStealingScheduling"):
            self.scheduler.pending.sort()
        # The scope schedulers have done it by themselves, and have no way to be asked to.
        with ignoring(NotImplementedError):
            self.scheduler.mark_test_pending(nodeid)

    def keep_whole_share(self, node: Any, with_running_test: bool) -> None:
        """Keep the `each` scheduler from dropping the first pending test and forgetting a replacement's collection."""
        scheduler = self.scheduler
        if pending := scheduler.node2pending.get(node):
            scheduler.node2collection.setdefault(node, next(iter(scheduler.node2collection.values())))
            if with_running_test:
                pending.insert(0, pending[0])

    def hold_back(self, node: Any) -> None:
        """Keep the `each` scheduler from starting a replacement that is still collecting when another one is done."""
        if self.scheduler.collection_is_completed:
            self.scheduler._started.append(node)

    def give_own_share(self, node: Any) -> None:
        """Give a replacement the tests of the worker that it replaces, and not those of the first dead one like it."""
        shares = self.scheduler._removed2pending
        if own := {dead: share for dead, share in shares.items() if dead.gateway.spec is node.gateway.spec}:
            self.scheduler._removed2pending = {**own, **shares}
            self.scheduler._started[:] = [other for other in self.scheduler._started if other is not node]

    def take_running_test(self, node: Any) -> str | None:
        scheduler = self.scheduler
        for unit in getattr(scheduler, "assigned_work", {}).get(node, {}).values():
            for nodeid, completed in unit.items():
                if not completed:
                    unit[nodeid] = True
                    return str(nodeid)
        pending = getattr(scheduler, "node2pending", {}).get(node)
        return str(next(iter(scheduler.node2collection.values()))[pending[0]]) if pending else None

    def log_queued_reports(self) -> None:
        with ignoring(queue.Empty):
            while True:
                name, arguments = self._session.queue.get_nowait()
                if name == "testreport":
                    self._session.worker_testreport(**arguments)


class HeldTeardowns:
    """Keeps a worker's passing teardown report back until the test's whole protocol is over.

    A crash in the hooks that follow the report can then take its place, and the test is listed once.
    """

    def __init__(self, config: pytest.Config, on_complete: Callable[[Any], None]) -> None:
        """Have `on_complete` called with the node each time that xdist learns that one has finished a test."""
        session = config.pluginmanager.get_plugin("dsession")
        self._held: dict[Any, list[Callable[[], None]]] = {}
        self._on_complete = on_complete
        for event in ("logstart", "testreport", "logfinish", "runtest_protocol_complete"):
            name = f"worker_{event}"
            setattr(session, name, partial(self._hear, event, getattr(session, name)))

    def release(self, node: Any) -> None:
        for handle in self._held.pop(node, ()):
            handle()

    def release_all(self) -> None:
        for node in list(self._held):
            self.release(node)

    def drop(self, node: Any) -> None:
        self._held.pop(node, None)

    def _hear(self, event: str, handler: Callable[..., None], node: Any, **arguments: Any) -> None:
        handle, report = partial(handler, node, **arguments), arguments.get("rep")
        if event == "logfinish" and node in self._held:
            self._held[node].append(handle)
            return
        self.release(node)
        if report and report.when == "teardown" and report.passed and not hasattr(report, "native_crashes"):
            self._held[node] = [handle]
            return
        handle()
        if event == "runtest_protocol_complete":
            self._on_complete(node)


def tolerate_death_of(node: Any) -> None:
    """Let the scheduler send tests to a worker that has just died. xdist hands them out again once it learns that."""
    send = node.sendcommand

    def send_if_alive(name: str, **arguments: object) -> None:
        with ignoring(OSError):
            send(name, **arguments)

    node.sendcommand = send_if_alive


def process_of(node: Any) -> Any:
    """Give the worker's `Popen`, if it is a child of this process."""
    spec = node.gateway.spec
    return getattr(node.gateway._io, "popen", None) if spec.popen and not spec.via else None


def has_said_goodbye(node: Any) -> bool:
    return hasattr(node, "workeroutput")
