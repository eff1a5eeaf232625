"""In a local xdist worker: joins the guard's watcher, and reports the tests that killed other workers."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

import pytest

from ..compat.hooks import outermost
from ..ipc.child_spec import ChildSpec, Contact
from ..ipc.death import Death
from ..ipc.shared_state import Address
from ..settings import SETTINGS
from .notices import COLLECTION_LANE, KEY, Notice, key_of, notices_in


def worker_spec(config: pytest.Config, workerinput: dict[str, Any]) -> ChildSpec | None:
    """None for a worker on another machine, or without the guard."""
    if KEY not in workerinput:
        return None
    given = workerinput[KEY]
    contact = Contact(*given["contact"]) if given["contact"] else None
    attach = config.stash[SETTINGS].gdb_mode == "attach"
    return ChildSpec("worker", Address(*given["shared"]), contact, attach, run_folder=given["folder"])


class WorkerPast:
    def __init__(self, workerinput: dict[str, Any]) -> None:
        self._notices = notices_in(workerinput[KEY]["folder"])
        self._lane = workerinput[KEY]["lane"]
        self._notice: Notice | None = None

    def is_done(self, item: pytest.Item) -> bool:
        key = key_of(self._lane, item.nodeid)
        self._notice = self._notices.read(key)
        if self._notice is None:
            return False
        self._notices.remove(key)
        return self._notice.death is None

    def take_death(self, item: pytest.Item) -> Death | None:
        return self._notice.death if self._notice else None

    def death_in_collection(self, nodeid: str) -> Death | None:
        notice: Notice | None = self._notices.read(key_of(COLLECTION_LANE, nodeid))
        return notice.death if notice else None

    @outermost
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Generator[None]:
        if self._notice:
            vars(report)["native_crash_worker"] = self._notice.worker_id
            if report.when == "teardown":
                self._notice = None
        return (yield)
