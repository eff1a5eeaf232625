"""One wrapper for all additions, since each would cost every phase of every test."""

from __future__ import annotations

from collections.abc import Generator

import pytest

from ...compat.fixtures import add_teardown, report_of_teardown
from ...compat.hooks import outermost
from ...settings import SETTINGS
from ..recorder import recorder_of
from ..spoiled import note_replacement, why_spoiled
from ..whereabouts import WhereaboutsKeeper
from .sanitizers import add_sanitizer_reports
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
        self, item: pytest.Item, call: pytest.CallInfo[None]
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
            recorder.note_made(report, call.excinfo.value if call.excinfo else None)
        if recorder and call.excinfo and (cause := why_spoiled(config, call.excinfo.value)):
            recorder.is_spoiled = True
            note_replacement(report, cause)
        if recorder and recorder.is_spoiled and report.when == "teardown":
            # No later test will tear the rest down. An error in there is not one that this test's xfail excuses.
            add_teardown(report, report_of_teardown(item, None))
        return report

    @outermost
    def pytest_make_collect_report(self) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        error = getattr(getattr(report, "call", None), "excinfo", None)
        if report.failed and error and (recorder_of(self._config) or self._are_for_all):
            add_native_error(self._config, report, error.value, "collect")
        return report
