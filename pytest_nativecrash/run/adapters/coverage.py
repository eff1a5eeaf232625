"""coverage.py and pytest-cov save at the end of a process, which a crashed or isolated one never reaches."""

from __future__ import annotations

import contextlib
import sys
from typing import Any

import pytest

from ...capture.stdlib import os


def _current() -> Any:
    module = sys.modules.get("coverage")
    return module.Coverage.current() if module and hasattr(module, "Coverage") else None


def flush() -> None:
    """Not `save()`, which would also warn of modules that later tests are yet to import."""
    if measurement := _current():
        with contextlib.suppress(Exception):  # Losing coverage is no reason to lose the run.
            _adopt(measurement._data)
            measurement._collector.flush_data()


def share_data_file() -> None:
    """Before a fork. Starts the data file, so that the children add to it instead of starting it again."""
    if measurement := _current():
        flush()
        with contextlib.suppress(Exception):
            measurement._data._start_using()


def reload() -> None:
    """After a child has written to the data file."""
    if measurement := _current():
        with contextlib.suppress(Exception):
            measurement._data._reset()
            measurement._data.read()


def _adopt(data: Any) -> None:
    # After a fork coverage erases its file, unless each process has a file of its own.
    if data._pid != os.getpid() and not data._suffix:
        data._pid = os.getpid()
        data._reset()
        data.read()


def excuse_dead_worker(config: pytest.Config, dead: object) -> None:
    """pytest-cov would say that its data is lost."""
    if controller := getattr(config.pluginmanager.get_plugin("_cov"), "cov_controller", None):
        controller.failed_workers[:] = [node for node in controller.failed_workers if node is not dead]


def leave_reporting_to_parent(config: pytest.Config) -> None:
    """pytest-cov would combine every data file, the one that the parent has open too."""
    plugin = config.pluginmanager.get_plugin("_cov")
    if controller := getattr(plugin, "cov_controller", None):

        def finish() -> None:
            flush()
            controller.cov.stop()

        controller.finish = finish
        vars(getattr(plugin, "options")).update(cov_report={}, cov_fail_under=None)  # noqa: B009
