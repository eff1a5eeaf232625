"""The journal of a guarded run, sorted into what is done and what is still to be reported."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from . import journal
from .journal import Event
from .packing import phase_of

if TYPE_CHECKING:
    from .death import Death


class History:
    def __init__(self, events: Iterable[Event]) -> None:
        #: Node ids as first collected; None when no child got that far.
        self.order: list[str] | None = None
        self.basetemp: str | None = None
        self.pinned_options: tuple[tuple[str, object], ...] = ()
        #: Reports, warnings and plugins' state, to be replayed.
        self.results: list[Event] = []
        #: Node ids of the tests that were begun, once for each time.
        self.begun: list[str] = []
        #: The last test's death, while no child has reported it in full.
        self.pending: Death | None = None
        self.collection_deaths: dict[str, Death] = {}
        #: Deaths that belong to no test and no file.
        self.other_deaths: list[Death] = []
        self.collect_reports: list[Any] = []
        for event in events:
            self._add(event)

    @property
    def tests_left(self) -> int:
        return len(self.order or ()) - len(self.begun)

    def _add(self, event: Event) -> None:
        name = event[0]
        if name in (journal.REPORT, journal.WARNING, journal.STATE):
            self.results.append(event)
            if self.pending and name == journal.REPORT and _carries_death(event[1]):
                self.pending = None
        elif name == journal.BEGIN:
            self.begun.append(event[1])
            self.pending = None
        elif name == journal.ORDER:
            self.order = event[1]
        elif name == journal.PINNED:
            self.pinned_options = event[1]
        elif name == journal.BASETEMP:
            self.basetemp = event[1]
        elif name == journal.COLLECTED:
            self.collect_reports.append(event[1])
        elif name == journal.DEATH:
            self._add_death(event[1])

    def _add_death(self, death: Death) -> None:
        if death.in_test and not self.pending:
            self.pending = take_back_teardown(self.results, death)
        elif death.crash.phase == "collect" and death.crash.nodeid:
            self.collection_deaths[death.crash.nodeid] = death
        else:
            self.other_deaths.append(death)


def take_back_teardown(events: list[Event], death: Death) -> Death:
    """A crash just after a test's last report replaces that report, or the test would be listed twice."""
    if "teardown" in death.logged:
        index = last_teardown(events)
        if index is not None:
            del events[index]
    return death._replace(logged=death.logged - {"teardown"})


def last_teardown(events: list[Event]) -> int | None:
    for index in reversed(range(len(events))):
        if events[index][0] == journal.REPORT:
            return index if phase_of(events[index][1]) == "teardown" else None
    return None


def _carries_death(packed: Any) -> bool:
    return type(packed) is dict and "native_crashes" in packed
