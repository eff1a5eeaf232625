"""In a local xdist worker: joins the guard's watcher, and reports the tests that killed other workers."""

from __future__ import annotations

import hashlib
from typing import TYPE_CHECKING, Any

import pytest

from ...capture.board import BoardAddress
from ...capture.stdlib import open, os, pickle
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
    return Order("worker", BoardAddress(*workerinput[KEY]["board"]), contact, attach, run_folder=folder)


class Noticeboard:
    """Deaths that wait for a worker to report them, as files that every local worker can see."""

    def __init__(self, run_folder: str) -> None:
        self._folder = os.path.join(run_folder, "deaths")

    def post(self, lane: str, nodeid: str, death: Death | None, worker_id: str) -> None:
        """Without a death, it says that the test has been reported in full."""
        os.makedirs(self._folder, exist_ok=True)
        path = self._path(lane, nodeid)
        with open(path + ".new", "wb") as file:
            pickle.dump((death, worker_id), file)
        os.replace(path + ".new", path)

    def read(self, lane: str, nodeid: str) -> tuple[Death | None, str] | None:
        try:
            with open(self._path(lane, nodeid), "rb") as file:
                notice: tuple[Death | None, str] = pickle.load(file)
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
        self._notice: tuple[Death | None, str] | None = None
        private.intercept(config, {"pytest_runtest_logreport": self._log_report})

    def is_done(self, item: pytest.Item) -> bool:
        self._notice = self._notices.read(self._lane, item.nodeid)
        if self._notice is None:
            return False
        self._notices.remove(self._lane, item.nodeid)
        return self._notice[0] is None

    def take_death(self, item: pytest.Item) -> Death | None:
        death, self._dead_worker = self._notice or (None, None)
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
