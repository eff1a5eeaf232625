"""Joins a local xdist worker to the guard's watcher, and reports there the tests that killed other workers.

The controller leaves a notice for each such test, which the worker that gets the test finds.
"""

from __future__ import annotations

from collections.abc import Generator
from typing import Any, NamedTuple

import pytest

from ...child.recorder import recorder_of
from ...integration.hooks import outermost
from ...integration.listeners import echo_listeners
from ...integration.reporting import backdate_session_timeout
from ...outcome.replay import DeadTest, Replay
from ...process.channel import Contact
from ...process.journal import Death, Succeeded, read_events
from ...process.notices import Notices
from ...process.shared_state import Address, SharedState
from ...process.spec import ChildSpec

#: The key in `workerinput`.
KEY = "nativecrash"
#: A file that crashes in collection does so for every worker.
ALL_COLLECTORS = "collection"


class Notice(NamedTuple):
    """What the controller has to say about a dead worker's test, to the worker that gets it next."""

    #: This is None when the test has been reported in full.
    death: Death | None
    worker_id: str


def predecessors_in(run_folder: str) -> Notices:
    """Give the address of each dead worker's shared state, by `key_of` the first test that it has left."""
    return Notices(run_folder, "predecessors")


def notices_in(run_folder: str) -> Notices:
    """Give the notices of a run, which are stored under `key_of`."""
    return Notices(run_folder, "deaths")


def key_of(audience: str, nodeid: str | None) -> str:
    return f"{audience} {nodeid}"


def worker_spec(workerinput: dict[str, Any]) -> ChildSpec | None:
    """Make the worker's spec, or return None for a worker on another machine or without the guard."""
    if KEY not in workerinput:
        return None
    given = workerinput[KEY]
    contact = Contact(*given["contact"]) if given["contact"] else None
    return ChildSpec("worker", Address(*given["shared"]), contact, run_folder=given["folder"])


class WorkerPast:
    def __init__(self, workerinput: dict[str, Any]) -> None:
        self._notices = notices_in(workerinput[KEY]["folder"])
        self._audience = workerinput[KEY]["audience"]
        self._run_started: float | None = workerinput[KEY]["run_started"]
        self._notice: Notice | None = None
        self._predecessors = predecessors_in(workerinput[KEY]["folder"])
        self._succeeded: set[Address] = set()

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        if self._run_started:
            backdate_session_timeout(session.config, self._run_started)

    def is_done(self, item: pytest.Item) -> bool:
        key = key_of(self._audience, item.nodeid)
        if predecessor := self._predecessors.read(key):
            self._succeed(predecessor, item.session)
        notice: Notice | None = self._notices.take(key)
        self._notice = notice if notice and notice.death else None
        return notice is not None and notice.death is None

    def _succeed(self, predecessor: Address, session: pytest.Session) -> None:
        """Let this worker's plugins remember a dead worker's tests, as they would if it had lived on here."""
        recorder = recorder_of(session.config)
        if predecessor in self._succeeded or not recorder or predecessor == recorder.shared.address:
            return
        self._succeeded.add(predecessor)
        recorder.note(Succeeded(predecessor))
        if any(echo_listeners(session.config, session.config.hook, is_logged=False).values()):
            events, _ = read_events(SharedState(predecessor))
            for event in events:
                if isinstance(event, Succeeded):
                    self._succeed(event.predecessor, session)
            Replay(session.config, {item.nodeid: item for item in session.items}, logs=False).echo(events)

    def take_death(self, item: pytest.Item) -> DeadTest | None:
        return DeadTest(self._notice.death) if self._notice and self._notice.death else None

    def death_in_collection(self, nodeid: str) -> Death | None:
        notice: Notice | None = self._notices.read(key_of(ALL_COLLECTORS, nodeid))
        return notice.death if notice else None

    @outermost
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Generator[None]:
        if self._notice:
            vars(report)["native_crash_worker"] = self._notice.worker_id
            if report.when == "teardown":
                self._notice = None
        return (yield)
