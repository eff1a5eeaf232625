"""Turns the files that valgrind writes into records: during a process's life, and once it has ended.

Each process under valgrind has a file of its own. One of ours moves its file beside its shared state, and marks how
much of it has been reported. The files that stay behind are those of the tests' own forks.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from ..analysis.valgrind import Error, freed_too_early_by, most_telling, read_counts, read_death, read_findings
from ..backend import backend
from ..evidence import NO_FRAMES, Evidence
from ..model import Crash
from ..process.checks import OWN_MESSAGES, log_path
from ..process.debug_log import ignoring
from ..process.forking import fork
from ..process.invocation import Invocation
from ..process.journal import Death, Died, post_event
from ..process.observation import observe
from ..process.shared_state import SharedState, tail_of
from ..process.stdlib import open, os, time
from .records import record_of, with_source

_FILE = re.compile(r"valgrind-(\d+)\.xml")
_PARENT = re.compile(r"<ppid>(\d+)</ppid>")
_COMPLAINT = re.compile(r"unhandled instruction.*|Unrecognised instruction.*|valgrind: .*(?:impossible|Assertion).*")
_END_OF_ERROR = b"</error>"
_COUNTING_SECONDS = 120
_REPEATED = "valgrind keeps only the first stacks of an error, so these are from {}, where it happened before."
_FREED_TOO_EARLY = "The culprit freed an object that Python went on to use, as a Py_DECREF too many does."


class Finding(NamedTuple):
    error: Error
    #: This is "subprocess" for a fork of the test's process.
    process: str = "test"
    notes: tuple[str, ...] = ()

    def record(self, nodeid: str | None, phase: str | None, invocation: Invocation) -> Crash:
        crash = record_of(replace(self.error.evidence, notes=self.notes), nodeid, phase, self.process, invocation)
        if freer := freed_too_early_by(self.error):
            return replace(crash, culprit=with_source(freer, invocation.folder), notes=(_FREED_TOO_EARLY, *crash.notes))
        return crash


class ValgrindLog:
    """Reads what valgrind has found in this process and its forks since the last call."""

    def __init__(self, folder: str, shared: SharedState, parent: ValgrindLog | None) -> None:
        """Raise OSError unless our valgrind runs this process. A fork gives the log of its `parent`."""
        self._folder, self.pid = folder, os.getpid()
        self._path, self._mark = (log_path(shared.folder, self.pid, suffix) for suffix in ("xml", "read"))
        os.replace(log_path(folder, self.pid), self._path)
        # A test may empty the temporary folder.
        self._descriptor = backend.move_up(os.open(self._path, os.O_RDONLY), 500)
        self._offset = 0
        self._note_offset()
        #: Each finding so far has the place where it first happened and its count, by its number.
        self._known: dict[str, tuple[Error, str, int]] = dict(parent._known) if parent else {}
        self._offsets_of_forks: dict[int, int] = {}
        #: These are no forks of this process, or read their files themselves.
        self._strangers = {self.pid}

    def take(self, place: str, with_repeats: bool) -> list[Finding]:
        """Return the new findings. `place` names the test or file that they belong to."""
        errors = read_findings(self._read_own())
        self._known |= {error.number: (error, place, 0) for error in errors}
        findings = [Finding(error) for error in most_telling(errors)]
        repeats = self._repeats() if self._known and (errors or with_repeats) else []
        return (findings or repeats) + self._of_forks()

    def _read_own(self) -> str:
        try:
            data = os.pread(self._descriptor, os.fstat(self._descriptor).st_size - self._offset, self._offset)
        except (OSError, ValueError):  # A test has closed our descriptor.
            data = _read(self._path, self._offset)
        if size := _complete_size(data):
            self._offset += size
            self._note_offset()
        return data[:size].decode(errors="replace")

    def _note_offset(self) -> None:
        with ignoring(OSError), open(self._mark, "w") as file:
            file.write(str(self._offset))

    def _repeats(self) -> list[Finding]:
        """Find the known errors that have happened again, which valgrind only counts."""
        counts, again = self._counts(), []
        for number, (error, first_place, count) in self._known.items():
            if 0 < count < counts.get(number, 0):
                again.append(error)
            self._known[number] = error, first_place, counts.get(number, count)
        places = {error.number: self._known[error.number][1] for error in again}
        return [Finding(error, notes=(_REPEATED.format(places[error.number]),)) for error in most_telling(again)]

    def _counts(self) -> dict[str, int]:
        """Let a fork end, since valgrind gives its counts only at the end of a process."""
        if (child := fork()) is None:
            os._exit(0)
        deadline = time.monotonic() + _COUNTING_SECONDS
        while child.poll() is None and time.monotonic() < deadline:
            time.sleep(0.01)
        child.kill()
        xml = _read(log_path(self._folder, child.pid)).decode(errors="replace")
        _remove(self._folder, child.pid)
        return read_counts(xml)

    def _of_forks(self) -> list[Finding]:
        os.makedirs(self._folder, mode=0o700, exist_ok=True)  # valgrind ends a fork for which it can open no file.
        offsets, findings = self._offsets_of_forks, []
        for pid in sorted(set(_pids_in(self._folder)) - self._strangers):
            has_ended, path = not backend.is_alive(pid), log_path(self._folder, pid)
            data = _read(path, offsets.get(pid, 0))
            if pid not in offsets and (parent := _PARENT.search(data.decode(errors="replace"))):
                if int(parent[1]) in (self.pid, *offsets) and not os.path.exists(log_path(self._folder, pid, "read")):
                    offsets[pid] = 0
                else:
                    self._strangers.add(pid)
            if pid in offsets:
                offsets[pid] += _complete_size(data)
                findings += read_findings(data.decode(errors="replace"))
                if has_ended:
                    _remove(self._folder, pid)
        return [Finding(error, "subprocess") for error in most_telling(findings)]


def post_last_findings(shared: SharedState, pid: int) -> list[Finding]:
    """Give an ended process the observation that valgrind has of it, and return the other unreported findings."""
    offset = int(_read(log_path(shared.folder, pid, "read")) or 0)
    xml = _read(log_path(shared.folder, pid), offset).decode(errors="replace")
    _remove(shared.folder, pid)
    errors = read_findings(xml)
    death, findings = read_death(xml, errors), [Finding(error) for error in most_telling(errors)]
    observations, _ = shared.observed.read()
    if observations:  # The watcher has ended it, and what it has unwound is valgrind's own stack.
        shared.observed.cut()
        shared.observed.post(observations[0]._replace(evidence=_without_native_frames(observations[0].evidence)))
    elif death and death.signal not in ("SIGINT", "SIGKILL"):
        backend.end_tree(pid, shared.folder)
        notes = _complaints(shared) if death.signal == "SIGILL" else ()
        shared.observed.post(observe(shared, replace(death, notes=notes)))
    elif "<errorcounts>" not in xml and not shared.progress.means_to_exit and (notes := _complaints(shared)):
        shared.observed.post(observe(shared, Evidence(notes=notes)))
    elif findings and shared.progress.means_to_exit:
        shared.observed.post(observe(shared, findings.pop(0).error.evidence))
    return findings


def with_findings(death: Death, findings: Iterable[Finding], invocation: Invocation) -> Death:
    """Add what valgrind found in the phase in which a process died, which is often the cause."""
    crash, invocation = death.crash, death.invocation or invocation
    records = (finding.record(crash.nodeid, crash.phase, invocation) for finding in findings)
    return death._replace(subprocess_crashes=(*records, *death.subprocess_crashes))


def post_findings_of_program(shared: SharedState, pid: int, invocation: Invocation) -> bool:
    """Put the findings in an ended program and its forks into the journal, and tell whether there are any."""
    findings = post_last_findings(shared, pid)
    files = (_read(log_path(shared.folder, other)) for other in sorted(_pids_in(shared.folder)))
    errors = (error for data in files for error in read_findings(data.decode(errors="replace")))
    findings += [Finding(error, "subprocess") for error in most_telling(errors)]
    for finding in findings:
        post_event(shared, Died(Death(finding.record(None, None, invocation))))
    return bool(findings)


def _complaints(shared: SharedState) -> tuple[str, ...]:
    """Quote valgrind where it has itself ended the process. Its log is in the folder of the whole run."""
    paths = (os.path.join(folder, OWN_MESSAGES) for folder in (shared.folder, os.path.dirname(shared.folder)))
    found = _COMPLAINT.findall(b"".join(tail_of(path, 1 << 16) for path in paths).decode(errors="replace"))
    return (f"valgrind could not go on, which need not be the program's fault: {found[-1][:200]}",) if found else ()


def _without_native_frames(evidence: Evidence) -> Evidence:
    python = (replace(one, frames=tuple(f for f in one.frames if f.language == "python")) for one in evidence.threads)
    notes = [note for note in evidence.notes if not note.startswith(NO_FRAMES)]
    notes.append(f"{NO_FRAMES} a process under valgrind cannot be read from outside.")
    return replace(evidence, threads=tuple(thread for thread in python if thread.frames), notes=tuple(notes))


def _pids_in(folder: str) -> list[int]:
    return [int(match[1]) for match in map(_FILE.fullmatch, os.listdir(folder)) if match]


def _read(path: str, offset: int = 0) -> bytes:
    return tail_of(path, 1 << 28, offset)


def _complete_size(data: bytes) -> int:
    """Measure up to the end of the last whole error. Another process may be writing the next."""
    end = data.rfind(_END_OF_ERROR)
    return end + len(_END_OF_ERROR) if end >= 0 else 0


def _remove(folder: str, pid: int) -> None:
    for suffix in ("xml", "read"):
        with ignoring(OSError):
            os.remove(log_path(folder, pid, suffix))
