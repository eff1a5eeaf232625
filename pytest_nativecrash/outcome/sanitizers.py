"""Keeps the sanitizers' reports that ended no process, which would vanish with the output of a passing test."""

from __future__ import annotations

import itertools
from dataclasses import replace

import pytest

from ..integration.reporting import plain_longrepr
from ..logs import read_traces
from ..model import Crash
from ..process.invocation import Invocation
from ..process.stdlib import os
from ..report.headline import headline
from .records import record_of

_MOST_REPORTS = 20
_FAILURE = "A sanitizer reported an error, and native_crash_sanitizers is fail."


def survived_reports(stderr: str, report: pytest.TestReport, invocation: Invocation) -> list[Crash]:
    # A report of the kind that ends a process is another's, unless it names this one, which was told to go on.
    names_us = f"=={os.getpid()}==" in stderr
    traces = (trace for trace in read_traces([stderr]) if trace.kind == "sanitizer" and (names_us or not trace.fatal))
    return [
        record_of(replace(trace, fatal=False), report.nodeid, report.when, "test", invocation)
        for trace in itertools.islice(traces, _MOST_REPORTS)
    ]


def fail_for(crash: Crash, report: pytest.TestReport, reason: str = _FAILURE) -> None:
    """Make the report a failed one. A test that has failed, or is expected to, keeps its own outcome."""
    if not report.failed and not hasattr(report, "wasxfail"):
        path, line, _ = report.location
        report.outcome, report.longrepr = (
            "failed",
            plain_longrepr(f"{reason}\n", path, (line or 0) + 1, headline(crash)),
        )
