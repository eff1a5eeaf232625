"""Keeps the JSON report and the JUnit XML current during a run, so that a job that is killed leaves its results.

The guard does this from the journal, between its looks at the child. It reads each event once, and keeps each
finished test and each crash as ready text. pytest's own reports replace these files at the end.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pytest

from ...integration.serialize import field_of, has_passed, nodeid_of, phase_of
from ...outcome.junit import JunitWriter, crashes_in
from ...process import journal
from ...process.debug_log import ignoring, log
from ...process.shared_state import SharedState
from ...process.status import Phase, Stage
from ...process.stdlib import os, time
from ...report import COMPLETE_PROPERTY
from ...report.atomic import is_replaceable, replace_text
from ...settings import SETTINGS, junit_path

if TYPE_CHECKING:
    from ...model import Crash
    from ...report.packing import Packer

SECONDS_BETWEEN_SAVES = 2
_CUT_OFF = "pytest-nativecrash::cut-off"


class RunSoFar:
    """Follows the journal's events, and gives the text of either report at any moment."""

    def __init__(self, config: pytest.Config, writes_junit: bool) -> None:
        self._config, self._writes_junit, self._writer = config, writes_junit, JunitWriter(config)
        self._planned: int | None = None
        self._finished: set[str] = set()
        #: The packed reports of each test that has begun and not ended.
        self._open: dict[str, list[Any]] = {}
        #: Each new child meets the same errors and skips in its collection.
        self._collectors: set[str] = set()
        #: The deaths that no process has reported yet, by node id and phase.
        self._deaths: dict[tuple[str | None, str | None], list[Crash]] = {}
        self._cases: list[str] = []
        self._records: list[str] = []
        self._properties: list[tuple[str, str]] = []
        self._packer: Packer | None = None

    def add(self, event: journal.Event) -> None:
        if type(event) is journal.Logged:
            self._add_report(event.report)
        elif type(event) is journal.Planned:
            self._planned = len(event.nodeids)
        elif type(event) is journal.Collected and nodeid_of(event.report) not in self._collectors:
            self._collectors.add(nodeid_of(event.report))
            self._add_crashes(event.report)
            self._cases += [self._writer.cases([event.report])] if self._writes_junit else []
        elif type(event) is journal.Died or type(event) is journal.WorkerDied:
            from ...outcome.known import with_known

            crash = event.death.crash
            self._deaths[crash.nodeid, crash.phase] = [with_known(self._config, one) for one in event.death.crashes]

    def _add_report(self, report: Any) -> None:
        nodeid = nodeid_of(report)
        self._open.setdefault(nodeid, []).append(report)
        if field_of(report, "native_crashes"):
            self._add_crashes(report)
        if phase_of(report) == "teardown":
            reports = self._open.pop(nodeid)
            self._finished.add(nodeid)
            if self._writes_junit:
                self._cases.append(self._writer.test(reports))

    def _add_crashes(self, report: Any) -> None:
        self._records += map(json.dumps, field_of(report, "native_crashes"))
        crashes = crashes_in(report)
        for crash in crashes:
            self._deaths.pop((crash.nodeid, crash.phase), None)
        if crashes and self._writes_junit:
            from ...report.packing import Packer

            self._packer = self._packer or Packer()
            self._properties += self._packer.properties(crashes)

    def running(self, in_status: Sequence[str]) -> list[str]:
        """List the running tests. The status pages add those that are still in their setup, and so have no report."""
        dead = {nodeid for nodeid, _ in self._deaths}
        begun = [*self._open, *(nodeid for nodeid in in_status if nodeid not in self._finished)]
        return [nodeid for nodeid in dict.fromkeys(begun) if nodeid not in dead]

    def json_text(self, running: Sequence[str]) -> str:
        from ...report.files import document

        unreported = (json.dumps(crash.to_json()) for crashes in self._deaths.values() for crash in crashes)
        return document([*self._records, *unreported], False, running)

    def junit_text(self, running: Sequence[str], ending: str = "The run was cut off") -> str:
        writer, cases, properties = self._writer, [*self._cases], [(COMPLETE_PROPERTY, "false"), *self._properties]
        # A test may have failed before its teardown began to hang.
        cases += [writer.cases(reports) for reports in self._open.values() if not all(map(has_passed, reports))]
        for crashes in self._deaths.values():
            from ...outcome.stand_ins import stand_in_id
            from ...report.packing import Packer

            is_known, is_in_call = all(crash.known for crash in crashes), crashes[0].phase == "call"
            tag = "skipped" if is_known else "failure" if is_in_call else "error"
            cases.append(writer.death(stand_in_id(crashes[0]), crashes, tag))
            properties += Packer().properties(crashes)
        count = "" if self._planned is None else f" Tests finished: {len(self._finished)} of {self._planned}."
        cases += [writer.problem(nodeid, f"{ending} while this test was running.{count}") for nodeid in running]
        if not running:  # The file would otherwise look like that of a run that has passed.
            cases.append(writer.problem(_CUT_OFF, f"{ending} before pytest wrote its reports.{count}"))
        return writer.document(cases, properties)


class InterimReports:
    """Decides when to save, and leaves alone what must not be replaced."""

    def __init__(self, config: pytest.Config, shared: SharedState) -> None:
        settings, flags = config.stash[SETTINGS], config.known_args_namespace
        self._shared = shared
        # `--markers` starts no session, and the report that is to be diagnosed is still needed.
        paths = [] if getattr(flags, "markers", False) else [settings.json_path, junit_path(config)]
        needed = settings.diagnose_from and os.path.realpath(settings.diagnose_from)
        self._paths = [path for path in paths if path and is_replaceable(path) and os.path.realpath(path) != needed]
        self._new_paths = [path for path in self._paths if not os.path.exists(path)]
        self._json_path = settings.json_path
        self._run = RunSoFar(config, junit_path(config) in self._paths)
        self._journal_read, self._due = 0, 0.0
        self._saved_state: object = None
        #: The identity of each file as we left it.
        self._saved: dict[str, object] = {}

    def save(self, watched: Sequence[SharedState], is_last: bool = False) -> None:
        """Catch up with the journal, and save if that is due. With `is_last`, the child is waiting to write its own."""
        progress = self._shared.progress
        is_childs_turn = progress.has_reported or (progress.phase == Phase.EXIT and not is_last)
        if not self._paths or is_childs_turn or progress.stage == Stage.REPLACED:
            return
        with ignoring(Exception):  # A fault in here must not cost the run.
            events, self._journal_read = journal.read_events(self._shared, self._journal_read)
            for event in events:
                try:
                    self._run.add(event)
                except Exception as error:  # Another plugin's kind of report may need its conftest to be rebuilt.
                    log(f"an event is missing from the interim reports: {error!r}")
            if is_last or time.monotonic() >= self._due:
                self._due = time.monotonic() + SECONDS_BETWEEN_SAVES
                self._save(self._run.running([*filter(None, map(_running_test, watched))]))

    def _save(self, running: list[str]) -> None:
        state = self._journal_read, running
        for path in self._paths:
            with ignoring(OSError):
                saved, self._saved[path] = self._saved.get(path), False
                if state == self._saved_state and saved == _identity(path):
                    os.utime(path)  # Its age tells when the run was last known to be alive.
                elif is_replaceable(path):
                    is_json = path == self._json_path
                    replace_text(path, self._run.json_text(running) if is_json else self._run.junit_text(running))
                self._saved[path] = _identity(path)
        self._saved_state = state

    def withdraw(self, exit_status: int) -> None:
        """Deal with a file that pytest has not replaced, as after a usage error or when a conftest has renamed it."""
        for path in self._paths:
            with ignoring(Exception):
                if self._saved.get(path) != _identity(path):
                    continue
                if path in self._new_paths:
                    os.remove(os.path.realpath(path))
                elif path != self._json_path:
                    replace_text(path, self._run.junit_text([], f"The run ended with status {exit_status}"))


def _running_test(shared: SharedState) -> str | None:
    progress = shared.progress
    is_running = Phase(progress.phase).in_test and progress.stage == Stage.WORKING
    return progress.nodeid if is_running else None


def _identity(path: str) -> tuple[int, int, int] | None:
    try:
        found = os.stat(path)
    except FileNotFoundError:
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns
