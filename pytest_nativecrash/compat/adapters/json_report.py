"""pytest-json-report puts a test's output, log and metadata on its reports, so it stays on where the test runs."""

from __future__ import annotations

from ..hooks import intercept, skip
from .base import Adapter


class JsonReport(Adapter):
    def is_needed(self) -> bool:
        return hasattr(self.config, "_json_report")

    def leave_reporting_to_parent(self) -> None:
        self.config.option.json_report_file = None
        intercept(self.config, {"pytest_json_modifyreport": skip})
