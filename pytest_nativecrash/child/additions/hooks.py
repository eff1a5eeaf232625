"""One wrapper for all additions, since each would cost every phase of every test."""

from __future__ import annotations

from collections.abc import Generator

import pytest

from ...compat.hooks import outermost
from ...settings import SETTINGS
from ..recorder import recorder_of
from ..whereabouts import WhereaboutsKeeper
from .sanitizers import add_sanitizer_reports
from .spoiled import note_if_spoiled
from .survived import add_native_error, add_subprocess_crashes

__tracebackhide__ = True


class Additions:
    def __init__(self, config: pytest.Config) -> None:
        self._config, settings = config, config.stash[SETTINGS]
        #: Otherwise only isolated tests get any.
        self._are_for_all = bool(settings.guard or settings.json_path)
        config.pluginmanager.register(WhereaboutsKeeper(config))

    @outermost
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        config, recorder = self._config, recorder_of(self._config)
        if not (recorder or self._are_for_all):
            return report
        if report.sections:
            add_sanitizer_reports(config, report)
        if call.excinfo and report.failed:
            add_native_error(config, report, call.excinfo.value, report.when)
        if recorder:
            add_subprocess_crashes(config, report, recorder)
            recorder.note_made(report)
        if recorder and call.excinfo:
            note_if_spoiled(config, report, call.excinfo.value, recorder)
        return report

    @outermost
    def pytest_make_collect_report(self) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        error = getattr(getattr(report, "call", None), "excinfo", None)
        if report.failed and error and (recorder_of(self._config) or self._are_for_all):
            add_native_error(self._config, report, error.value, "collect")
        return report
