"""pytest's terminal, its cache of failures, and the text of a failure."""

from __future__ import annotations

import io
from typing import Any

import pytest
from _pytest._code import code

from ..system.stdlib import time
from .adapters.junit import junit_log


class Mute(io.StringIO):
    """Keeps the terminal from repeating what an earlier process has printed, while it goes on counting columns."""

    def __init__(self, config: pytest.Config) -> None:
        super().__init__()
        self._config = config
        self._real: Any = None

    def write(self, text: str) -> int:
        return len(text)

    def turn(self, on: bool) -> None:
        reporter = self._config.pluginmanager.get_plugin("terminalreporter")
        if reporter and on and self._real is None:
            self._real, reporter._tw._file = reporter._tw._file, self
        elif reporter and not on and self._real is not None:
            self._real, reporter._tw._file = None, self._real


def write_line(config: pytest.Config, line: str) -> None:
    if reporter := config.pluginmanager.get_plugin("terminalreporter"):
        reporter.write_line(line, yellow=True)


def backdate_session(config: pytest.Config, started: float) -> None:
    """Makes the terminal's and the XML's duration cover the children before this one."""
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    for owner, instant, number in (
        (reporter, "_session_start", "_sessionstarttime"),
        (junit_log(config), "suite_start", "suite_start_time"),
    ):
        if hasattr(owner, instant):
            object.__setattr__(getattr(owner, instant), "time", started)
            object.__setattr__(getattr(owner, instant), "perf_count", time.perf_counter() - (time.time() - started))
        elif owner:
            setattr(owner, number, started)


def count_as_collected(config: pytest.Config) -> None:
    """Or the progress would pass 100%."""
    session = getattr(config.pluginmanager.get_plugin("terminalreporter"), "_session", None)
    if session and session.testscollected:
        session.testscollected += 1


def forget_last_failed(config: pytest.Config, nodeid: str) -> None:
    failed = getattr(config.pluginmanager.get_plugin("lfplugin"), "lastfailed", {})
    for key in [key for key in failed if str(key) == nodeid]:
        del failed[key]


def plain_longrepr(text: str, path: str, line: int, message: str) -> Any:
    """A failure text that xdist can carry, with the one-line message that JUnit XML and the summary use."""
    traceback = code.ReprTraceback([code.ReprEntryNative([text])], extraline=None, style="native")
    return code.ReprExceptionInfo(reprtraceback=traceback, reprcrash=code.ReprFileLocation(path, line, message))


def prepend_to_longrepr(longrepr: Any, text: str) -> None:
    traceback = longrepr.chain[0][0] if getattr(longrepr, "chain", None) else longrepr.reprtraceback
    traceback.reprentries = [code.ReprEntryNative([text + "\n"]), *traceback.reprentries]
