"""Reaches into pytest's reporting: the terminal, the session's clock, the cache of failures, and a failure's text."""

from __future__ import annotations

import contextlib
import io
import sys
from typing import Any

import pytest
from _pytest._code import code

from ..process.stdlib import time
from .adapters.reporters import teamcity_reporter

#: By a plugin's class, the attributes that hold the session's start: as seconds, or as pytest's `Instant`.
_START_TIMES = {
    ("_pytest.terminal", "TerminalReporter"): ("_session_start", "_sessionstarttime"),
    ("_pytest.junitxml", "LogXML"): ("suite_start", "suite_start_time"),
    ("pytest_jsonreport.plugin", "JSONReport"): ("_start_time",),
    ("pytest_html.basereport", "BaseReport"): ("_suite_start_time",),
}


class _Sink(io.StringIO):
    def write(self, text: str | bytes) -> int:
        return len(text)


class Mute:
    """Keeps reporters from repeating what another process has printed, while they go on counting tests and columns."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._outlets: list[tuple[object, str, object]] = []

    def turn(self, on: bool) -> None:
        if on and not self._outlets:
            writer = getattr(self._config.pluginmanager.get_plugin("terminalreporter"), "_tw", None)
            messages = getattr(teamcity_reporter(self._config), "teamcity", None)
            for owner, name in ((writer, "_file"), (messages, "output")):
                if owner:
                    self._outlets.append((owner, name, getattr(owner, name)))
                    setattr(owner, name, _Sink())
        while self._outlets and not on:
            setattr(*self._outlets.pop())


def printing_nothing() -> contextlib.AbstractContextManager[object]:
    """Silence reporters that use `print`. Use this only between tests, where capture does not swap the stream too."""
    return contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), "utf-8", "replace"))


def write_line(config: pytest.Config, line: str) -> None:
    if reporter := config.pluginmanager.get_plugin("terminalreporter"):
        reporter.write_line(line, yellow=True)


def backdate_session_timeout(config: pytest.Config, started: float) -> None:
    """Make pytest-timeout's `--session-timeout` count from the start of the run, and not from this process's."""
    module: Any = sys.modules.get("pytest_timeout")
    if hasattr(module, "SESSION_EXPIRE_KEY") and config.stash.get(module.SESSION_EXPIRE_KEY, 0):
        config.stash[module.SESSION_EXPIRE_KEY] = started + config.stash[module.SESSION_TIMEOUT_KEY]


def backdate_session(config: pytest.Config, started: float) -> None:
    """Make the duration in each report of the run cover the children before this one."""
    backdate_session_timeout(config, started)
    for plugin in config.pluginmanager.get_plugins():
        for kind in type(plugin).__mro__:
            for name in _START_TIMES.get((kind.__module__, kind.__name__), ()):
                start = getattr(plugin, name, None)
                if isinstance(start, float):
                    setattr(plugin, name, started)
                elif start is not None:
                    object.__setattr__(start, "time", started)
                    object.__setattr__(start, "perf_count", time.perf_counter() - (time.time() - started))


def count_as_collected(config: pytest.Config) -> None:
    """Count one more test, so that the progress does not pass 100%."""
    reporter: Any = config.pluginmanager.get_plugin("terminalreporter")
    session = getattr(reporter, "_session", None)
    if session and session.testscollected:
        session.testscollected += 1
    if getattr(reporter, "tests_count", 0):  # pytest-sugar keeps a count of its own.
        reporter.tests_count += 1


def forget_last_failed(config: pytest.Config, nodeid: str) -> None:
    failed = getattr(config.pluginmanager.get_plugin("lfplugin"), "lastfailed", {})
    for key in [key for key in failed if str(key) == nodeid]:
        del failed[key]


def plain_longrepr(text: str, path: str, line: int, message: str) -> Any:
    """Make a failure text that xdist can carry, with the one-line message that JUnit XML and the summary use."""
    traceback = code.ReprTraceback([code.ReprEntryNative([text])], extraline=None, style="native")
    return code.ReprExceptionInfo(reprtraceback=traceback, reprcrash=code.ReprFileLocation(path, line, message))


def failure_report(item: pytest.Item, error: BaseException) -> pytest.TestReport:
    """Report the call as failed, in a short style that calls no `__repr__` of the test's."""
    longrepr = pytest.ExceptionInfo.from_exception(error).getrepr(style="short")
    return pytest.TestReport(item.nodeid, item.location, dict.fromkeys(item.keywords, 1), "failed", longrepr, "call")


def prepend_to_longrepr(longrepr: Any, text: str) -> None:
    traceback = longrepr.chain[0][0] if getattr(longrepr, "chain", None) else longrepr.reprtraceback
    traceback.reprentries = [code.ReprEntryNative([text + "\n"]), *traceback.reprentries]
