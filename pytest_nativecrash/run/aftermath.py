"""Reports a death that no child can report: at start-up, at shutdown, or while reporting another."""

from __future__ import annotations

import contextlib
import sys
import xml.etree.ElementTree as ET
from pathlib import Path

import pytest

from ..capture.board import Board
from ..capture.cancel import Cancellation
from ..capture.stdlib import os
from ..model import Crash
from ..report import document, github, junit, text
from ..report.headline import headline
from ..report.safety import printable
from ..settings import SETTINGS
from . import journal, private
from .adapters.junit import drop_unfinished_cases
from .death import Death
from .failure import NOT_RUN, STAND_IN, ended_early, name_of_moment
from .history import History
from .invocation import invocation_of
from .order import Order
from .packing import field_of, unpack_report
from .preflight import junit_path


def report_what_is_left(
    config: pytest.Config, board: Board, death: Death | None, reason: str | None, order: Order, cancel: Cancellation
) -> int:
    """`reason` says why the run ends, if `death` is not all of it. Returns the exit status of the run."""
    settings, status = config.stash[SETTINGS], board.status
    history = History(journal.read_events(board.path("journal")))
    deaths = [death] if death else []
    problem = None
    if not status.reported:
        earlier = filter(None, [*history.collection_deaths.values(), history.pending, *history.other_deaths])
        # A child that was started only to report a crash may die of the same one.
        deaths[:0] = [other for other in earlier if not (death and other.crash.signature == death.crash.signature)]
        left = history.tests_left - bool(death and death.in_test and death.crash.nodeid not in history.begun)
        if reason or left > 0:
            problem = ended_early(reason or "a crash outside any test", left)
    fails = settings.exit_crash_fails or not status.reported
    if death and settings.diagnose and fails and not cancel.signal and order.run_folder:
        from ..diagnose import Diagnostician

        invocation = death.invocation or invocation_of(config, parsed=False)
        diagnostician = Diagnostician(config, invocation, order.run_folder, _write_line, cancel)
        deaths[-1] = death._replace(crash=diagnostician.diagnose(death))

    root = str(config.invocation_params.dir)
    for each in deaths:
        title = f" {'ERROR' if fails else 'WARNING'}: native crash at {name_of_moment(each.crash)} "
        _write_line("\n" + title.center(80, "=") + "\n" + text.body(_crashes(each), False, root))
    if problem:
        _write_line(f"\npytest-nativecrash: {printable(problem)}")
    crashes = [crash for each in deaths for crash in _crashes(each)]
    if fails and os.environ.get("GITHUB_ACTIONS") == "true":
        _write_line("\n".join(github.publish(crashes, str(config.rootpath))))
    logged = [] if status.reported else _crashes_in(history)
    # The child that was started to report a crash at the session's end has died of it again, once it had.
    deaths = [each for each in deaths if _identity(each.crash) not in map(_identity, logged)]
    try:
        if settings.json_path:
            path = Path(settings.json_path)
            written = document.loads(path.read_text("utf-8")) if status.reported else logged
            document.write(path, written + [crash for each in deaths for crash in _crashes(each)])
        if fails and (xml := junit_path(config)):
            if not status.reported:
                _write_junit(config, xml, history)
            for each in deaths:
                classname, _, name = _nodeid(each).partition("::")
                junit.add_error(xml, classname, name, headline(each.crash), text.body(_crashes(each), False, root))
            if problem:
                junit.add_error(
                    xml, NOT_RUN.partition("::")[0], NOT_RUN.partition("::")[2], printable(problem), printable(problem)
                )
    except (OSError, ValueError, ET.ParseError) as error:
        _write_line(f"pytest-nativecrash: could not add this crash to the report files: {error}")
        fails = True
    if cancel.signal:
        return pytest.ExitCode.INTERRUPTED
    return int(status.exit_status or (pytest.ExitCode.TESTS_FAILED if fails else 0))


def _crashes(death: Death) -> list[Crash]:
    return [death.crash, *death.subprocess_crashes]


def _identity(crash: Crash) -> tuple[str | None, ...]:
    return crash.nodeid, crash.phase, crash.signature


def _nodeid(death: Death) -> str:
    nodeid = death.crash.nodeid
    return printable(nodeid) if nodeid and death.in_test else STAND_IN.format(name_of_moment(death.crash))


def _packed_reports(history: History) -> list[object]:
    return [event[1] for event in history.results if event[0] == journal.REPORT]


def _crashes_in(history: History) -> list[Crash]:
    return [Crash.from_json(data) for packed in _packed_reports(history) for data in field_of(packed, "native_crashes")]


def _write_junit(config: pytest.Config, path: str, history: History) -> None:
    prefix = config.known_args_namespace.junitprefix
    log = private.new_junit_log(path, prefix, config.getini("junit_suite_name"), config.getini("junit_family"))
    log.pytest_sessionstart()
    for packed in _packed_reports(history):
        log.pytest_runtest_logreport(unpack_report(config, packed))
    drop_unfinished_cases(log)
    log.pytest_sessionfinish()


def _write_line(line: str) -> None:
    with contextlib.suppress(OSError, ValueError):
        encoding = sys.stdout.encoding or "utf-8"
        print(line.encode(encoding, "backslashreplace").decode(encoding), flush=True)
