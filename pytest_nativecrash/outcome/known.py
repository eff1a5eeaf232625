"""Applies the list of known crashes to a run: turns failures into xfails, and finds entries that may be fixed."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pytest

from ..analysis.known import Entry, fits, marked, parse_list
from ..model import Crash
from ..process.stdlib import open, os
from ..report.headline import headline
from ..report.lines import printable
from ..settings import SETTINGS

_ENTRIES = pytest.StashKey[list[Entry]]()
#: The start of the xfail reason that a known crash gives to its report.
_KNOWN = "known crash: "


def known_entries(config: pytest.Config) -> list[Entry]:
    """Read the run's list once, or raise a usage error."""
    path = config.stash[SETTINGS].known_path
    if path and _ENTRIES not in config.stash:
        try:
            with open(path, "rb") as file:
                config.stash[_ENTRIES] = parse_list(file.read())
        except (OSError, ValueError) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            raise pytest.UsageError(printable(f"--native-crash-known: {path}: {reason}")) from None
    return config.stash.get(_ENTRIES, [])


def with_known(config: pytest.Config, crash: Crash) -> Crash:
    """Set `known` if the list has the crash."""
    try:
        entries = known_entries(config)
    except pytest.UsageError as error:  # A new interpreter reads the list for itself, and it may be gone by now.
        return replace(crash, notes=(*crash.notes, str(error)))
    return marked(crash, entries, os.path.basename(config.stash[SETTINGS].known_path or ""))


def apply_to_report(config: pytest.Config, report: Any, crashes: Sequence[Crash]) -> list[Crash]:
    """Return the crashes with `known` set, and make a failed test's report an xfail if all its crashes are known."""
    crashes = [with_known(config, crash) for crash in crashes]
    reason = getattr(report, "wasxfail", None) if report.skipped else None
    if reason is not None and not (reason.startswith(_KNOWN) and getattr(report, "native_crashes", None)):
        reason = reason.removeprefix("reason: ") or "an xfail mark covers it"
        return [replace(crash, known=crash.known or reason) for crash in crashes]
    if reason is not None:  # The list has excused earlier crashes of this report, and these count too.
        del report.wasxfail
        report.outcome = "failed"
    if isinstance(report, pytest.TestReport) and excuses(config, report, crashes):
        report.outcome, report.wasxfail = "skipped", xfail_reason(crashes[0])
    return crashes


def excuses(config: pytest.Config, report: Any, crashes: Sequence[Crash]) -> bool:
    """Tell whether a report has failed by known crashes alone."""
    known = [*(crash.known for crash in crashes), *(data["known"] for data in getattr(report, "native_crashes", ()))]
    if not report.failed or not all(known) or config.getoption("runxfail", False):
        return False
    if len(known) == len(crashes) and all(crash.kind == "sanitizer" and not crash.fatal for crash in crashes):
        # The test has lived through these, so it may have failed for a reason of its own.
        message = getattr(getattr(report.longrepr, "reprcrash", None), "message", None)
        return any(message == headline(crash) for crash in crashes)
    return True


def xfail_reason(crash: Crash) -> str:
    return printable(f"{_KNOWN}{crash.known}")


def possibly_fixed(
    entries: Iterable[Entry], crashes: Sequence[Crash], passed: Mapping[str, bool], is_whole_suite: bool
) -> list[Entry]:
    """Find the entries that matched no crash, although their tests ran and passed.

    `passed` tells for each test that the run knows of whether it did. One that was skipped, deselected or failed in
    another way may never have reached the faulty code.
    """
    files = {nodeid.partition("::")[0]: True for nodeid in passed}

    def has_run(entry: Entry) -> bool:
        if not entry.tests:
            return is_whole_suite and any(passed.values())
        # A crash in collection has its file for a node id.
        found = [
            [has_passed for nodeid, has_passed in (*passed.items(), *files.items()) if fits(pattern, nodeid)]
            for pattern in entry.tests
        ]
        return (any(found) if is_whole_suite else all(found)) and all(map(all, found))

    return [entry for entry in entries if not any(map(entry.matches, crashes)) and has_run(entry)]
