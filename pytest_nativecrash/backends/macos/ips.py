"""Finds the crash report, an `.ips` file, that macOS writes some seconds after a process has died.

A record that lacks native frames gets a note with the process and the time of its death. That note tells the user
which report to look for, and it is all that `find_report` needs at the end of the run, in whichever process.
"""

from __future__ import annotations

import functools
import json
import pwd
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from ...evidence import Evidence
from ...logs import read_traces
from ...process.debug_log import ignoring
from ...process.stdlib import open, os, time
from .lldb import MAY_LACK_A_FRAME
from .processes import is_running

#: The system writes a report for a death by one of these signals.
REPORTED_SIGNALS = ("SIGSEGV", "SIGBUS", "SIGILL", "SIGFPE", "SIGABRT", "SIGTRAP", "SIGSYS")
_USERS_FOLDER, _SYSTEMS_FOLDER = "~/Library/Logs/DiagnosticReports", "/Library/Logs/DiagnosticReports"
_NOTE = re.compile(r"macOS had not written its crash report on process (\d{1,9}), which died at (.{25})\. ")
_TIME_FORMAT = "%Y-%m-%d %H:%M:%S %z"
# The wait counts from the death. It is long only while the program that writes the reports is running.
_LONGEST_WAIT, _SHORTEST_WAIT = 60, 3
_POLL_SECONDS = 0.25
# A death may be noticed this much later than the system has seen it.
_LATENESS = 30


class Death(NamedTuple):
    pid: int
    time: float

    @property
    def note(self) -> str:
        when = time.strftime(_TIME_FORMAT, time.localtime(self.time))
        return (
            f"macOS had not written its crash report on process {self.pid}, which died at {when}. "
            f"If one appears in {_USERS_FOLDER}, `pytest-nativecrash explain` reads it."
        )

    @classmethod
    def from_note(cls, note: str) -> Death | None:
        match = _NOTE.match(note)
        return cls(int(match[1]), _seconds(match[2])) if match else None


class _Header(NamedTuple):
    pid: int
    launched: float
    captured: float


def find_report(death: Death, on_wait: Callable[[str], object]) -> Evidence | None:
    """Return what the system's report tells of that death. This waits for the report while it can be expected."""
    while not (path := next((path for path in _files_since(death.time - _LATENESS) if _is_of(path, death)), None)):
        age = abs(time.time() - death.time)  # The clock may have been set back.
        if age > _LONGEST_WAIT or (age > _SHORTEST_WAIT and not is_running("ReportCrash")):
            return None
        on_wait(f"waiting up to {_LONGEST_WAIT} s for the crash reports of macOS (Ctrl-C skips this)")
        time.sleep(_POLL_SECONDS)
    text = _text_of(path)
    evidence = next((trace for trace in read_traces(text.split("\n")) if trace.has_native_frames), None)
    if evidence is None:
        return None
    notes = [f"The native frames are from {path}."]
    # faulthandler raises the signal again, so the report shows its handler. In `abort`, the lost frame is the system's.
    if '"_sigtramp"' in text and evidence.signal != "SIGABRT":
        notes.append(MAY_LACK_A_FRAME)
    return replace(evidence, signal=None, stack_source="ips", notes=(*evidence.notes, *notes))


def _files_since(start: float) -> Iterator[str]:
    folders = [os.path.expanduser(_USERS_FOLDER), _SYSTEMS_FOLDER]
    with ignoring(KeyError):  # A build tool may have changed HOME, which the system does not know of.
        folders.append(_USERS_FOLDER.replace("~", pwd.getpwuid(os.getuid()).pw_dir))
    for folder in dict.fromkeys(folders):
        # The system moves a report to "Retired" once it has been offered to Apple.
        for place in (folder, os.path.join(folder, "Retired")):
            with ignoring(OSError):
                for entry in os.scandir(place):
                    with ignoring(OSError):
                        if entry.name.endswith(".ips") and entry.is_file() and entry.stat().st_mtime >= start:
                            yield entry.path


def _is_of(path: str, death: Death) -> bool:
    """Compare the times as well, since the system gives a pid out again."""
    try:
        header = _header_of(path)
    except (OSError, ValueError, KeyError, TypeError, RecursionError):  # It is half written, or no crash report.
        return False
    is_in_time = death.time - _LATENESS <= header.captured <= death.time + _LONGEST_WAIT
    return header.pid == death.pid and header.launched <= death.time and is_in_time


@functools.cache
def _header_of(path: str) -> _Header:
    report = json.loads(_text_of(path).partition("\n")[2])  # The first line is a JSON document of its own.
    captured = _seconds(report["captureTime"])
    return _Header(report["pid"], _seconds(report["procLaunch"]) if "procLaunch" in report else 0, captured)


def _text_of(path: str) -> str:
    with open(path, encoding="utf-8", errors="replace") as file:
        return file.read()


def _seconds(text: str) -> float:
    """Parse a time such as "2026-01-09 11:00:00.1234 +0100", to the whole second."""
    return datetime.strptime(re.sub(r"\.\d+", "", text), _TIME_FORMAT).timestamp()
