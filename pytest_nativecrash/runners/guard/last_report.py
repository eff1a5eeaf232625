"""Reports what no child can report: a crash at start-up, at shutdown, or while another was being reported."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import pytest

from ...diagnose.session import Diagnostician
from ...integration.options import early_invocation
from ...model import Crash
from ...outcome.context import with_context
from ...outcome.history import History
from ...outcome.junit import JunitWriter, crashes_in, extended
from ...outcome.known import with_known
from ...outcome.late import LateStacks
from ...outcome.results import publish_each
from ...outcome.stand_ins import NOT_RUN, ended_early, name_of_moment, stand_in_id
from ...process.cancel import Cancellation
from ...process.debug_log import ignoring
from ...process.journal import Death, Logged, read_events
from ...process.shared_state import SharedState
from ...report import summary, text
from ...report.atomic import is_replaceable, replace_text
from ...report.lines import printable
from ...report.packing import Packer
from ...settings import SETTINGS, junit_path


def report_what_is_left(
    config: pytest.Config, shared: SharedState, death: Death | None, reason: str | None, cancellation: Cancellation
) -> int:
    """Print and save what is left, and return the run's exit status. `reason` says why it ends, if not by `death`."""
    settings, reported = config.stash[SETTINGS], shared.progress.has_reported
    history = History([] if reported else read_events(shared)[0])
    if death:
        late = LateStacks(death.invocation or early_invocation(config), _write_line, lambda: not cancellation.signal)
        death = _with_known(config, death._replace(crash=late.completed(death.crash)))
    # Only a crash that comes after the whole run has been reported can leave it green.
    is_after_run = reported and not reason
    is_excused = is_after_run and _is_known(death) and not getattr(config.known_args_namespace, "runxfail", False)
    fails = not is_after_run or (settings.exit_crash_fails and not is_excused)
    if death:
        with_invocation = death._replace(invocation=death.invocation or early_invocation(config))
        death = death._replace(crash=with_context(config, death.crash, with_invocation))
    if death and settings.diagnose and fails and not death.crash.known and not cancellation.signal:
        invocation = death.invocation or early_invocation(config)
        diagnostician = Diagnostician(config, invocation, shared.folder, _write_line, cancellation)
        death = death._replace(crash=diagnostician.diagnose(death))
    earlier = filter(None, [*history.collection_deaths.values(), history.pending, *history.other_deaths])
    # A child that was started only to report a crash may die of the same one.
    deaths = [
        _with_known(config, one) for one in earlier if not (death and one.crash.signature == death.crash.signature)
    ]
    deaths += [death] if death else []
    for each in deaths:
        _print(config, each, "ERROR" if fails else "KNOWN" if is_excused else "WARNING")

    reports = [event.report for event in history.results if isinstance(event, Logged)]
    logged = [crash for report in reports for crash in crashes_in(report)]
    # The child that was started to report a crash at the session's end has died of it again, once it had.
    unlogged = [each for each in deaths if _identity(each.crash) not in map(_identity, logged)]
    left = history.tests_left - bool(death and death.in_test and death.crash.nodeid not in history.begun)
    early_end = printable(ended_early(reason or "a crash outside any test", left)) if reason or left > 0 else None
    if early_end:
        _write_line(f"\npytest-nativecrash: {early_end}")

    crashes = [*logged, *(crash for each in unlogged for crash in each.crashes)]
    lines, problems = publish_each(config, crashes, crashes if fails else [], add=reported)
    if (fails or is_excused) and (path := junit_path(config)):
        try:
            writer = JunitWriter(config)
            tag = "skipped" if is_excused else "error"
            cases = [writer.death(stand_in_id(each.crash), each.crashes, tag) for each in unlogged]
            cases += [writer.problem(NOT_RUN, early_end)] if early_end else []
            _write_junit(path, writer, None if reported else reports, cases, crashes)
        except Exception as error:
            problems.append(f"pytest-nativecrash: could not write the JUnit report: {error}")
    for line in (*lines, *problems):
        _write_line(line)
    if cancellation.signal:
        return pytest.ExitCode.INTERRUPTED
    return int(shared.progress.exit_status or (pytest.ExitCode.TESTS_FAILED if fails or problems else 0))


def _with_known(config: pytest.Config, death: Death) -> Death:
    crash, *others = (with_known(config, crash) for crash in death.crashes)
    return death._replace(crash=crash, subprocess_crashes=tuple(others))


def _is_known(death: Death | None) -> bool:
    return death is not None and all(crash.known for crash in death.crashes)


def _print(config: pytest.Config, death: Death, label: str) -> None:
    title = f" {label}: native crash at {name_of_moment(death.crash)} "
    if label == "KNOWN":
        body = "\n".join(summary.table(death.crashes))
    else:
        body = text.body(death.crashes, False, str(config.invocation_params.dir))
    _write_line("\n" + title.center(80, "=") + "\n" + body)


def _write_junit(
    path: str, writer: JunitWriter, reports: Sequence[Any] | None, cases: list[str], crashes: Sequence[Crash]
) -> None:
    """Write the whole file from the journal's reports, or without those add to the one that pytest has written."""
    properties = Packer().properties(crashes)
    if reports is not None:
        replace_text(path, writer.document([writer.cases(reports), *cases], properties))
    elif is_replaceable(path):
        replace_text(path, extended(path, cases, properties))
    else:
        raise OSError(f"{path} is no plain file, and has been written already")


def _identity(crash: Crash) -> tuple[str | None, ...]:
    return crash.nodeid, crash.phase, crash.signature


def _write_line(line: str) -> None:
    with ignoring(OSError, ValueError):
        encoding = sys.stdout.encoding or "utf-8"
        print(line.encode(encoding, "backslashreplace").decode(encoding), flush=True)
