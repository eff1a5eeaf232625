"""Reports what no child can report: a crash at start-up, at shutdown, or while another was being reported."""

from __future__ import annotations

import sys

import pytest

from ...diagnose.session import Diagnostician
from ...integration.adapters.junit import write_junit
from ...integration.options import early_invocation
from ...integration.serialize import field_of, unpack_report
from ...model import Crash
from ...outcome.history import History
from ...outcome.results import publish_each
from ...outcome.stand_ins import NOT_RUN, STAND_IN, ended_early, name_of_moment
from ...process.cancel import Cancellation
from ...process.debug_log import ignoring
from ...process.journal import Death, Logged, read_events
from ...process.shared_state import SharedState
from ...report import files as junit
from ...report import text
from ...report.headline import headline
from ...report.lines import printable
from ...settings import SETTINGS, junit_path


def report_what_is_left(
    config: pytest.Config, shared: SharedState, death: Death | None, reason: str | None, cancellation: Cancellation
) -> int:
    """`reason` says why the run ends, if `death` is not all of it. Returns the exit status of the run."""
    settings, reported = config.stash[SETTINGS], shared.progress.has_reported
    history = History([] if reported else read_events(shared)[0])
    fails = settings.exit_crash_fails or not reported or bool(reason)
    if death and settings.diagnose and fails and not cancellation.signal:
        invocation = death.invocation or early_invocation(config)
        diagnostician = Diagnostician(config, invocation, shared.folder, _write_line, cancellation)
        death = death._replace(crash=diagnostician.diagnose(death))
    earlier = filter(None, [*history.collection_deaths.values(), history.pending, *history.other_deaths])
    # A child that was started only to report a crash may die of the same one.
    deaths = [other for other in earlier if not (death and other.crash.signature == death.crash.signature)]
    deaths += [death] if death else []

    root = str(config.invocation_params.dir)
    for each in deaths:
        title = f" {'ERROR' if fails else 'WARNING'}: native crash at {name_of_moment(each.crash)} "
        _write_line("\n" + title.center(80, "=") + "\n" + text.body(each.crashes, False, root))
    reports = [event.report for event in history.results if isinstance(event, Logged)]
    logged = [Crash.from_json(data) for report in reports for data in field_of(report, "native_crashes")]
    # The child that was started to report a crash at the session's end has died of it again, once it had.
    unlogged = [each for each in deaths if _identity(each.crash) not in map(_identity, logged)]
    errors = [(_nodeid(each), headline(each.crash), text.body(each.crashes, False, root)) for each in unlogged]
    left = history.tests_left - bool(death and death.in_test and death.crash.nodeid not in history.begun)
    if reason or left > 0:
        problem = printable(ended_early(reason or "a crash outside any test", left))
        _write_line(f"\npytest-nativecrash: {problem}")
        errors.append((NOT_RUN, problem, problem))

    crashes = [*logged, *(crash for each in unlogged for crash in each.crashes)]
    lines, problems = publish_each(config, crashes, crashes if fails else [], add=reported)
    if fails and (xml := junit_path(config)):
        try:
            if not reported:
                write_junit(config, xml, (unpack_report(config, report) for report in reports))
            for nodeid, message, body in errors:
                classname, _, name = nodeid.partition("::")
                junit.add_error(xml, classname, name, message, body)
        except Exception as error:
            problems.append(f"pytest-nativecrash: could not write the JUnit report: {error}")
    for line in (*lines, *problems):
        _write_line(line)
    fails = fails or bool(problems)
    if cancellation.signal:
        return pytest.ExitCode.INTERRUPTED
    return int(shared.progress.exit_status or (pytest.ExitCode.TESTS_FAILED if fails else 0))


def _identity(crash: Crash) -> tuple[str | None, ...]:
    return crash.nodeid, crash.phase, crash.signature


def _nodeid(death: Death) -> str:
    nodeid = death.crash.nodeid
    return printable(nodeid) if nodeid and death.in_test else STAND_IN.format(name_of_moment(death.crash))


def _write_line(line: str) -> None:
    with ignoring(OSError, ValueError):
        encoding = sys.stdout.encoding or "utf-8"
        print(line.encode(encoding, "backslashreplace").decode(encoding), flush=True)
