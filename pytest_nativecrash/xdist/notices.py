"""What the controller tells its local workers."""

from __future__ import annotations

from typing import NamedTuple

from ..ipc.death import Death
from ..ipc.notices import Notices

#: The key in `workerinput`.
KEY = "nativecrash"
#: A file that crashes in collection does so for every worker.
COLLECTION_LANE = "collection"


class Notice(NamedTuple):
    """About a test of a dead worker, for the worker that gets it next."""

    #: None when the test has been reported in full.
    death: Death | None
    worker_id: str


def predecessors_in(run_folder: str) -> Notices:
    """Give the address of each dead worker's shared state, by `key_of` the first test that it has left."""
    return Notices(run_folder, "predecessors")


def notices_in(run_folder: str) -> Notices:
    """By `key_of`."""
    return Notices(run_folder, "deaths")


def key_of(lane: str, nodeid: str | None) -> str:
    return f"{lane} {nodeid}"
