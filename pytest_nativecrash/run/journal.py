"""An append-only file of what a child has done, which outlives it.

An event is a tuple that starts with one of the names below.
"""

from __future__ import annotations

import os
import pickle
from typing import Any

from ..capture.descriptor import Descriptor

Event = tuple[Any, ...]

ORDER = "order"  # node ids, as first collected
IMPORTED = "imported"  # the node id of a test file
COLLECTED = "collected"  # a packed collect report that did not pass
BEGIN = "begin"  # node id, whether the test runs in this very process
RESUME = "resume"  # the last test begun is being reported by a new child
REPORT = "report"  # a packed report that was logged
MADE = "made"  # a packed report that a rerun plugin is holding back
WARNING = "warning"  # a packed warning
STATE = "state"  # an adapter's name, and what it wants to keep
PINNED = "pinned"  # option values that a new child must keep
BASETEMP = "basetemp"  # path
STOP = "stop"  # how an isolated test asks to end the session, reason, exit status
DEATH = "death"  # a `Death`, added by the watcher


class Journal:
    def __init__(self, path: str) -> None:
        self.file = Descriptor.appending_to(path)

    def add(self, *event: Any) -> None:
        self.file.write(pickle.dumps(event))


def read_events(path: str, offset: int = 0) -> list[Event]:
    """Also cuts off a record that a crash has torn, so that more can be added."""
    events = []
    if not os.path.exists(path):
        return []
    with open(path, "r+b") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(offset)
        try:
            while offset < size:
                events.append(pickle.load(file))
                offset = file.tell()
        except (EOFError, pickle.UnpicklingError):
            file.truncate(offset)
    return events


def append_event(path: str, *event: Any) -> None:
    with open(path, "ab") as file:
        file.write(pickle.dumps(event))
