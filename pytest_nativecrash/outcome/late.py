"""Completes records with the native stacks that a system writes only some time after a death, as macOS does.

A test's report is made at once, without them. Its record and its texts are replaced after the last test, which is
before the JSON report, the JUnit file and the terminal's summary are written.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import pytest

from ..backend import backend
from ..integration.adapters.junit import junit_log
from ..integration.options import invocation_of
from ..integration.reporting import plain_longrepr
from ..model import Crash
from ..process.invocation import Invocation
from ..report import text
from ..report.headline import headline
from ..report.lines import is_own_death, printable
from .records import record_of

_FROM_STACKS = (
    *("kind", "message", "fault_address", "culprit", "threads"),
    *("stack_source", "signature", "notes", "environment"),
)


class _StopWaiting(Exception):
    pass


class LateStacks:
    """Asks the backend for each crash's stacks. It tells the user once that it waits, and Ctrl-C ends all waiting."""

    def __init__(
        self, invocation: Invocation, say: Callable[[str], object], may_wait: Callable[[], bool] = lambda: True
    ) -> None:
        self._invocation, self._say, self._may_wait = invocation, functools.cache(say), may_wait
        self._is_interrupted = False

    def completed(self, crash: Crash) -> Crash:
        """Return the same object if there is nothing to add."""
        try:
            evidence = backend.with_late_stacks(crash, self._before_waiting)
            if evidence is None:
                return crash
            new = record_of(evidence, crash.nodeid, crash.phase, crash.process or "test", self._invocation)
        except (KeyboardInterrupt, _StopWaiting):
            self._is_interrupted = True
            return crash
        except Exception as error:  # A fault of ours must not cost the crash.
            return replace(crash, notes=(*crash.notes, f"Reading the system's crash report failed: {error!r}"))
        advice = {one.id: one for one in (*crash.advice, *new.advice)}
        return replace(crash, advice=tuple(advice.values()), **{name: getattr(new, name) for name in _FROM_STACKS})

    def _before_waiting(self, message: str) -> None:
        if self._is_interrupted or not self._may_wait():
            raise _StopWaiting
        self._say(f"pytest-nativecrash: {message}")


def complete_reports(session: pytest.Session, gathered: Sequence[tuple[Any, list[Crash]]]) -> None:
    """Replace the first crash of each failed report for which the system now has stacks."""
    config, ending = session.config, sys.exc_info()[1]
    # pytest and xdist raise subclasses of KeyboardInterrupt for ordinary failures too.
    is_cancelled = type(ending) is KeyboardInterrupt or str(ending).startswith("cancelled by")
    late = LateStacks(invocation_of(config), functools.partial(_write_at_once, config), lambda: not is_cancelled)
    for report, crashes in gathered:
        old = crashes[0]
        if report.failed and is_own_death(old) and (new := late.completed(old)) is not old:
            crashes[0], report.native_crashes[0] = new, new.to_json()
            body = text.body(crashes, config.getoption("verbose", 0) >= 2, str(config.invocation_params.dir))
            if place := getattr(report.longrepr, "reprcrash", None):
                report.longrepr = plain_longrepr(body, place.path, place.lineno, headline(new))
            else:
                report.longrepr = body
            _replace_in_junit(config, old, new, body)


def _write_at_once(config: pytest.Config, line: str) -> None:
    if reporter := config.pluginmanager.get_plugin("terminalreporter"):
        reporter.write(f"\n{line}\n", yellow=True, flush=True)


def _replace_in_junit(config: pytest.Config, old: Crash, new: Crash, body: str) -> None:
    """Find the failure by its notes, which name the process. The log has forgotten which testcase is whose."""
    log = junit_log(config)
    for case in log.node_reporters_ordered if log else ():
        for element in case.to_xml():
            if element.tag in ("failure", "error") and all(printable(note) in element.text for note in old.notes):
                element.text = body
                element.set("message", element.get("message").replace(headline(old), headline(new)))
