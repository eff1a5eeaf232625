"""Crashes in pytest's terminal: in colour, as long as --tb asks for, and each stack once."""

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
            # Without the section that holds the crashes as plain text.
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
        stack = crash.signature, summary.path_to_fault(crash)
        if stack in self._shown and crash.frames:
            return text.repeated(crash, self._shown[stack], root)
        self._shown[stack] = self._name
        verbose = self._config.get_verbosity() >= 2 or option.fulltrace
        return text.render(crash, verbose, root, _FRAMES_WHEN_SHORT if option.tbstyle == "short" else text.FRAMES_SHOWN)


@contextlib.contextmanager
def shown_once(config: pytest.Config, gathered: Gathered) -> Iterator[None]:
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
    reporter: Any = config.pluginmanager.get_plugin("terminalreporter")
    if reporter:
        reporter.ensure_newline()
        start = "\n" if config.get_terminal_writer().width_of_current_line else ""
        reporter.write_line(start + printable(f"CRASHED {summary.name_of(crash)} - {headline(crash)}"), yellow=True)
        reporter.flush()


def write_summary(reporter: Any, gathered: Gathered, warned: Sequence[Crash]) -> None:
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
    listed = [crash for report, crashes in gathered if not (report.passed or report.skipped) for crash in crashes]
    # A death test names the crash that it expects. An xfail mark may be meant for something else.
    excused = [crash for report, crashes in gathered if report.skipped for crash in crashes]
    if (listed or unseen or excused) and not reporter.no_summary:
        reporter.write_sep("=", "native crashes", red=bool(listed), yellow=not listed)
        for row in summary.table(listed + unseen + excused):
            reporter.write_line(row)
        if excused:
            reporter.write_line(f"An xfail mark covers {len(excused)} of these; --runxfail shows their reports.")
