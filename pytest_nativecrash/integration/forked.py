"""Completes the report that pytest-forked makes up when a test's process has died. That report passes no hook."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import pytest

__tracebackhide__ = True


def on_forked_death(config: pytest.Config, complete: Callable[[pytest.TestReport, int], None]) -> None:
    """Call `complete` with each such report and the number of the signal, which is 0 if the process has exited."""
    module: Any = sys.modules.get("pytest_forked")
    own = getattr(module, "report_process_crash", None)
    if own is None:
        return

    def report_process_crash(item: pytest.Item, result: Any) -> Any:
        report = own(item, result)
        if item.config is config:  # Otherwise it belongs to a nested `pytest.main()`.
            complete(report, result.signal)
        return report

    module.report_process_crash = report_process_crash
    config.add_cleanup(partial(setattr, module, "report_process_crash", own))
