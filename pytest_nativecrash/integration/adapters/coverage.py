"""Saves coverage data after each test. coverage.py does so at exit, which a dead or isolated process never reaches."""

from __future__ import annotations

import sys
from typing import Any

import pytest

from ...process.debug_log import ignoring
from ...process.stdlib import os
from .base import Adapter


def current_measurement() -> Any:
    module = sys.modules.get("coverage")
    return module.Coverage.current() if module and hasattr(module, "Coverage") else None


class Coverage(Adapter):
    """The adapter for coverage.py and pytest-cov. It ignores all errors, since coverage is not worth the run."""

    def is_needed(self) -> bool:
        return "coverage" in sys.modules

    def save(self, item: pytest.Item, report: pytest.TestReport) -> None:
        if report.when == "teardown":
            _flush()

    def before_fork(self) -> None:
        """Start the data file, so that the children add to it and do not start it again."""
        if measurement := current_measurement():
            _flush()
            with ignoring(Exception):
                measurement._data._start_using()

    def after_child(self) -> None:
        if measurement := current_measurement():
            with ignoring(Exception):
                _reload(measurement._data)

    def leave_reporting_to_parent(self) -> None:
        """Keep pytest-cov from combining the data files, since the parent has one of them open."""
        plugin: Any = self.config.pluginmanager.get_plugin("_cov")
        if controller := getattr(plugin, "cov_controller", None):

            def finish() -> None:
                _flush()
                controller.cov.stop()

            controller.finish = finish
            vars(plugin.options).update(cov_report={}, cov_fail_under=None)

    def after_worker_died(self, node: Any, is_local: bool) -> None:
        """Keep pytest-cov from saying that the worker's data is lost."""
        controller = getattr(self.config.pluginmanager.get_plugin("_cov"), "cov_controller", None)
        if controller and is_local:
            controller.failed_workers[:] = [other for other in controller.failed_workers if other is not node]


def _flush() -> None:
    """Write the data out. `save()` would also warn of modules that later tests are yet to import."""
    if measurement := current_measurement():
        with ignoring(Exception):
            data = measurement._data
            # After a fork coverage erases its file, unless each process has a file of its own.
            if data._pid != os.getpid() and not data._suffix:
                data._pid = os.getpid()
                _reload(data)
            measurement._collector.flush_data()


def _reload(data: Any) -> None:
    data._reset()
    data.read()
