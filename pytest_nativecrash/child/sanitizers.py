"""Adds to a report what a sanitizer printed during its phase without ending the process."""

from __future__ import annotations

from collections.abc import Generator

import pytest

from ..compat.hooks import outermost
from ..compat.invocation import invocation_of
from ..settings import SETTINGS
from .recorder import recorder_of

__tracebackhide__ = True

# These spare ordinary output the parsers.
_SIGNS = (": runtime error: ", "Sanitizer: ")


class SanitizerReports:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config

    @outermost
    def pytest_runtest_makereport(self) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.sections:
            self._read(report)
        return report

    def _read(self, report: pytest.TestReport) -> None:
        config, settings = self._config, self._config.stash[SETTINGS]
        stderr = dict(report.sections).get(f"Captured stderr {report.when}", "")
        is_in_use = recorder_of(config) or settings.guard or settings.json_path
        if settings.sanitizers == "off" or not is_in_use or not any(sign in stderr for sign in _SIGNS):
            return
        from ..outcome.failure import attach
        from ..outcome.sanitizers import fail_for, survived_reports

        if crashes := survived_reports(stderr, report, invocation_of(config)):
            if settings.sanitizers == "fail":
                fail_for(crashes[0], report)
            attach(config, report, crashes)
