"""In a local xdist worker: joins the guard's watcher, and reports the tests that killed other workers."""

from __future__ import annotations

import hashlib
import os
import pickle
from typing import TYPE_CHECKING, Any

import pytest

from ...settings import SETTINGS
from .. import private
from ..order import Order
from ..private import Proceed

if TYPE_CHECKING:
    from ..death import Death

#: The key in `workerinput`.
KEY = "nativecrash"


def worker_order(config: pytest.Config, workerinput: dict[str, Any]) -> Order | None:
    """None for a worker on another machine, or without the guard."""
    if KEY not in workerinput:
        return None
    folder, contact = workerinput[KEY]["folder"], workerinput[KEY]["contact"]
    if contact:
        from ...capture.hold import Contact

        contact = Contact(*contact)
    attach = config.stash[SETTINGS].gdb_mode == "attach"
    return Order("worker", board_folder(folder, workerinput["workerid"]), contact, attach, run_folder=folder)


def board_folder(run_folder: str, worker_id: str) -> str:
    return os.path.join(run_folder, "worker-" + hashlib.sha256(worker_id.encode()).hexdigest()[:16])


class Noticeboard:
    """Deaths that wait for a worker to report them, as files that every local worker can see."""

    def __init__(self, run_folder: str) -> None:
        self._folder = os.path.join(run_folder, "deaths")
        os.makedirs(self._folder, exist_ok=True)

    def post(self, lane: str, nodeid: str, death: Death, worker_id: str) -> None:
        path = self._path(lane, nodeid)
        with open(path + ".new", "wb") as file:
            pickle.dump((death, worker_id), file)
        os.replace(path + ".new", path)

    def read(self, lane: str, nodeid: str) -> tuple[Death, str] | None:
        try:
            with open(self._path(lane, nodeid), "rb") as file:
                notice: tuple[Death, str] = pickle.load(file)
        except FileNotFoundError:
            return None
        return notice

    def remove(self, lane: str, nodeid: str) -> None:
        os.remove(self._path(lane, nodeid))

    def _path(self, lane: str, nodeid: str) -> str:
        return os.path.join(self._folder, hashlib.sha256(f"{lane} {nodeid}".encode(errors="replace")).hexdigest())


#: A file that crashes in collection does so for every worker.
COLLECTION_LANE = "collection"


class WorkerPast:
    def __init__(self, config: pytest.Config, order: Order, workerinput: dict[str, Any]) -> None:
        self._notices = Noticeboard(order.run_folder or "")
        self._lane = workerinput[KEY]["lane"]
        self._dead_worker: str | None = None
        private.intercept(config, {"pytest_runtest_logreport": self._log_report})

    def is_done(self, item: pytest.Item) -> bool:
        return False

    def take_death(self, item: pytest.Item) -> Death | None:
        notice = self._notices.read(self._lane, item.nodeid)
        if notice is None:
            return None
        self._notices.remove(self._lane, item.nodeid)
        death, self._dead_worker = notice
        return death

    def death_in_collection(self, nodeid: str) -> Death | None:
        notice = self._notices.read(COLLECTION_LANE, nodeid)
        return notice[0] if notice else None

    def _log_report(self, proceed: Proceed, arguments: dict[str, Any]) -> Any:
        if self._dead_worker:
            report = arguments["report"]
            report.native_crash_worker = self._dead_worker
            if report.when == "teardown":
                self._dead_worker = None
        return proceed()
