"""Adds to a report what a sanitizer printed during its phase without ending the process."""

from __future__ import annotations

import pytest

from ...compat.invocation import invocation_of
from ...settings import SETTINGS

__tracebackhide__ = True

# These spare ordinary output the parsers.
_SIGNS = (": runtime error: ", "Sanitizer: ")


def add_sanitizer_reports(config: pytest.Config, report: pytest.TestReport) -> None:
    mode = config.stash[SETTINGS].sanitizers
    stderr = dict(report.sections).get(f"Captured stderr {report.when}", "")
    if mode == "off" or not any(sign in stderr for sign in _SIGNS):
        return
    from ...outcome.failure import attach
    from ...outcome.sanitizers import fail_for, survived_reports

    if crashes := survived_reports(stderr, report, invocation_of(config)):
        if mode == "fail":
            fail_for(crashes[0], report)
        attach(config, report, crashes)
