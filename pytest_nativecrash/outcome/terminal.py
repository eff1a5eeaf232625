"""Prints crashes in pytest's terminal: in colour, at the length that --tb asks for, and each stack once."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import pytest

from ..model import Crash
from ..report import summary, text
from ..report.headline import headline
from ..report.lines import SECTION, Line, is_own_death, printable
from ..settings import SETTINGS
from .known import known_entries, possibly_fixed, with_known

Gathered = Sequence[tuple[Any, list[Crash]]]
#: The first test that was printed with each signature and path to the fault.
_Shown = dict[tuple[str, tuple[str, ...]], str]

_MARKUP = {
    "headline": {"red": True, "bold": True},
    "title": {"bold": True},
    "culprit": {"yellow": True, "bold": True},
    "python": {"cyan": True},
    "command": {"green": True},
    "faint": {"light": True},
}
_FRAMES_WHEN_SHORT = 8
_INTERRUPTED = pytest.ExitCode.INTERRUPTED
_SELECTING_OPTIONS = ("keyword", "markexpr", "deselect", "ignore", "ignore_glob", "lf", "stepwise")


class _Failure:
    """Stands in for a report's `longrepr` while the terminal prints it."""

    def __init__(self, config: pytest.Config, report: Any, crashes: list[Crash], shown: _Shown) -> None:
        self._config, self._crashes, self._shown = config, crashes, shown
        self._original, self._name = report.longrepr, report.nodeid
        if hasattr(report.longrepr, "reprcrash"):
            self.reprcrash = report.longrepr.reprcrash

    def __str__(self) -> str:
        return str(self._original)

    def toterminal(self, writer: Any) -> None:
        if not is_own_death(self._crashes[0]):
            # The section that holds the crashes as plain text is left out, since they follow in colour.
            sections = self._original.sections
            self._original.sections = [section for section in sections if section[0] != SECTION]
            self._original.toterminal(writer)
            self._original.sections = sections
        if self._config.option.tbstyle == "line":
            return
        for crash, count in text.distinct(self._crashes):
            if not is_own_death(crash):
                writer.sep("-", SECTION)
            for line in (*self._lines(crash), *text.repetition(count, crash)):
                writer.line(line.text, **_MARKUP.get(line.style, {}))

    def _lines(self, crash: Crash) -> Iterator[Line]:
        option, root = self._config.option, str(self._config.invocation_params.dir)
        if option.showcapture == "no":
            crash = replace(crash, output=None)
        stack = summary.stack_key(crash)
        if stack in self._shown and crash.frames:
            return text.repeated(crash, self._shown[stack], root)
        self._shown[stack] = self._name
        verbose = self._config.get_verbosity() >= 2 or option.fulltrace
        return text.render(crash, verbose, root, _FRAMES_WHEN_SHORT if option.tbstyle == "short" else text.FRAMES_SHOWN)


@contextlib.contextmanager
def shown_once(config: pytest.Config, gathered: Gathered) -> Iterator[None]:
    """Make the terminal print each distinct stack once within the block."""
    shown: _Shown = {}
    swapped = [
        (report, report.longrepr, crashes)
        for report, crashes in gathered
        if report.failed and (is_own_death(crashes[0]) or hasattr(report.longrepr, "sections"))
    ]
    for report, _, crashes in swapped:
        report.longrepr = _Failure(config, report, crashes, shown)
    try:
        yield
    finally:
        for report, original, _ in swapped:
            report.longrepr = original


def announce(config: pytest.Config, crash: Crash) -> None:
    """Print a crash's headline on a line of its own, between pytest's signs of progress."""
    if config.pluginmanager.has_plugin("terminalreporter"):
        writer = config.get_terminal_writer()
        if writer.width_of_current_line:
            writer.line()
        mark = " (known)" if crash.known or with_known(config, crash).known else ""
        writer.line(printable(f"CRASHED {summary.name_of(crash)}{mark} - {headline(crash)}"), yellow=True)
        writer.flush()


def write_summary(reporter: Any, gathered: Gathered, warned: Sequence[Crash]) -> None:
    """Print the crashes that failed no test, and then the closing table."""
    config = reporter.config
    # pytest prints nothing of a test that passed, so what died on the way is printed here.
    unseen = [crash for report, crashes in gathered if report.passed for crash in crashes if not is_own_death(crash)]
    unseen += warned
    if unseen and config.option.tbstyle not in ("no", "line") and not reporter.no_summary:
        reporter.write_sep("=", "native crashes that failed no test", yellow=True)
        for crash, _ in text.distinct(unseen):
            reporter.write_sep("_", crash.nodeid or "shutdown", yellow=True)
            for line in text.render(crash, config.get_verbosity() >= 2, str(config.invocation_params.dir)):
                reporter.write_line(line.text, **_MARKUP.get(line.style, {}))
    # A death test has named the crash that it expects, so the table leaves that out.
    rows = [crash for report, crashes in gathered if not report.passed for crash in crashes] + unseen
    if rows and not reporter.no_summary:
        has_failed = any(report.failed for report, _ in gathered)
        reporter.write_sep("=", "native crashes", red=has_failed, yellow=not has_failed)
        in_short_summary = {report.nodeid for report, _ in gathered if reporter.hasopt(_report_character(report))}
        for row in summary.table(rows, in_short_summary):
            reporter.write_line(row)
        if any(report.skipped for report, _ in gathered):
            reporter.write_line("Known crashes fail no test; --runxfail shows their reports.")


def _report_character(report: Any) -> str:
    """Return the letter of `-r` that puts this report's test into pytest's short summary."""
    if report.failed:
        return "f" if report.when == "call" else "E"
    return "x" if report.skipped and hasattr(report, "wasxfail") else "none"


def write_possibly_fixed(reporter: Any, crashes: Sequence[Crash]) -> None:
    """Name the entries of the known list whose tests have run without their crash."""
    config = reporter.config
    session = config.pluginmanager.get_plugin("session")
    if reporter.no_summary or session.shouldfail or session.shouldstop or session.exitstatus == _INTERRUPTED:
        return
    passed: dict[str, bool] = {}
    for category in ("passed", "xpassed", "failed", "error", "skipped", "xfailed", "deselected"):
        passed.update((each.nodeid, category.endswith("passed")) for each in reporter.stats.get(category, ()))
    # xdist's controller hears of no deselected test, so the options are asked too.
    is_selection = "deselected" in reporter.stats or any(config.getoption(name, None) for name in _SELECTING_OPTIONS)
    is_whole_suite = not is_selection and config.args_source is not config.ArgsSource.ARGS
    if entries := possibly_fixed(known_entries(config), crashes, passed, is_whole_suite):
        reporter.write_sep("=", "known crashes that are possibly fixed", green=True)
        reporter.write_line(
            printable(f"Their tests passed without these crashes of {config.stash[SETTINGS].known_path}:")
        )
        for entry in entries:
            reporter.write_line(printable(f"  {entry}"))
