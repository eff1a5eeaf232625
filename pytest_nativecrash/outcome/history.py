"""Sorts the journal of a guarded run into what is done and what is still to be reported."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from ..integration.serialize import field_of, has_passed, phase_of
from ..process import journal
from ..process.journal import Death, Event
from ..process.spec import Parameters


class History:
    def __init__(self, events: Iterable[Event]) -> None:
        #: The node ids as they were first collected, or None when no child got that far.
        self.planned: list[str] | None = None
        self.parameters: dict[str, Parameters] = {}
        self.unmatched: list[str] = []
        self.basetemp: str | None = None
        self.pinned_options: tuple[tuple[str, object], ...] = ()
        self.fingerprint: journal.Fingerprinted | None = None
        #: The test files that were imported, in that order.
        self.files: dict[str, None] = {}
        self.fork_hazard: str | None = None
        #: The reports, warnings and plugins' state that are to be replayed.
        self.results: list[Event] = []
        #: The node ids of the tests that were begun, once for each time.
        self.begun: list[str] = []
        #: The last test's death, while no child has reported it in full.
        self.pending: Death | None = None
        self.collection_deaths: dict[str, Death] = {}
        #: The deaths that belong to no test and no file.
        self.other_deaths: list[Death] = []
        self.collect_reports: list[Any] = []
        for event in events:
            self.add(event)

    @property
    def tests_left(self) -> int:
        return len(self.planned or ()) - len(self.begun)

    def add(self, event: Event) -> None:
        match event:
            case journal.Logged(report):
                self.results.append(event)
                if self.pending and field_of(report, "native_crashes"):
                    self.pending = None
            case journal.Began(nodeid):
                self.begun.append(nodeid)
                self.pending = None
            case journal.Warned() | journal.PluginState():
                self.results.append(event)
            case journal.Planned(nodeids, parameters):
                self.planned, self.parameters = nodeids, parameters
            case journal.ParametersChanged(nodeids):
                self.unmatched += nodeids
            case journal.Configured(_, pinned_options):
                self.pinned_options = pinned_options
            case journal.BasetempMade(path):
                self.basetemp = path
            case journal.Imported(file):
                self.files[file] = None
            case journal.Fingerprinted():
                self.fingerprint = event
            case journal.ForkRefused(reason):
                self.fork_hazard = reason
            case journal.Collected(report):
                self.collect_reports.append(report)
            case journal.Died(death):
                self._add_death(death)

    def _add_death(self, death: Death) -> None:
        if death.in_test and not self.pending:
            self.pending = take_back_teardown(self.results, death)
        elif death.crash.phase == "collect" and death.crash.nodeid:
            self.collection_deaths[death.crash.nodeid] = death
        else:
            self.other_deaths.append(death)


def as_journaled(death: Death, events: Sequence[Event]) -> Death:
    """Correct a death by the dead process's events, so that no report of its test is made twice or left out.

    A process writes an event first and its status afterwards, and it can die between the two.
    """
    starts = [index for index, event in enumerate(events) if isinstance(event, journal.Began | journal.Resumed)]
    if not starts or not isinstance(began := events[starts[-1]], journal.Began):
        return death
    logged = [event.report for event in events[starts[-1] :] if isinstance(event, journal.Logged)]
    reports = {phase_of(report): report for report in logged if phase_of(report)}
    if not reports and (death.logged or death.crash.phase is None):  # The status is still that of the test before.
        crash = replace(death.crash, nodeid=began.nodeid, phase="setup")
        return death._replace(crash=crash, attempt=1, logged=frozenset(), made=())
    if not death.in_test:
        return death
    phases = set(death.logged)
    if death.attempt == 1:
        phases.update(map(str, reports))
    elif "setup" in phases:  # Until then, the journal's last report may be of the attempt before.
        phases.add(next(filter(None, map(phase_of, reversed(logged)))))
    phase = death.crash.phase
    if phases - {"setup"}:
        phase = "teardown"
    elif phases and phase == "setup":
        phase = "call" if has_passed(reports["setup"]) else "teardown"
    return death._replace(crash=replace(death.crash, phase=phase), logged=frozenset(phases))


def take_back_teardown(events: list[Event], death: Death) -> Death:
    """Remove a test's last report if the crash came just after it, or the test would be listed twice."""
    if "teardown" in death.logged and (last := last_teardown(events)):
        del events[last[0]]
    return death._replace(logged=death.logged - {"teardown"})


def last_teardown(events: list[Event]) -> tuple[int, Any] | None:
    """Return the index and the packed form of the last report, if that is a teardown's."""
    for index in reversed(range(len(events))):
        if isinstance(event := events[index], journal.Logged):
            return (index, event.report) if phase_of(event.report) == "teardown" else None
    return None


def what_came_before(events: Sequence[Event], in_test: bool) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the tests that a process ran itself before the current one, and the test files that it imported."""
    begun = [event for event in events if isinstance(event, journal.Began | journal.Resumed)]
    before = begun[:-1] if in_test else begun
    tests = [event.nodeid for event in before if isinstance(event, journal.Began) and event.runs_here]
    return tuple(tests), tuple(dict.fromkeys(event.file for event in events if isinstance(event, journal.Imported)))
