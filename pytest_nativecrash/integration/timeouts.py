"""Reads the time limits of pytest-timeout and of pytest's faulthandler plugin, and hears when they run out."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import pytest

from ..process.debug_log import ignoring

__tracebackhide__ = True

#: This is given pytest-timeout's own reaction, which it may call or not.
Expiry = Callable[[Callable[[], None]], None]


def has_pytest_timeout(config: pytest.Config) -> bool:
    return "pytest_timeout" in sys.modules and hasattr(config.hook, "pytest_timeout_set_timer")


def on_expiry(config: pytest.Config, by_signal: Expiry, by_thread: Expiry) -> None:
    """Stand in for the two functions that pytest-timeout calls when a timer runs out, since it has no hook for that."""
    module = sys.modules["pytest_timeout"]

    def expire(own: Callable[..., None], ours: Expiry, item: pytest.Item, *arguments: object) -> None:
        if item.config is config:
            ours(partial(own, item, *arguments))
        else:  # The test belongs to a nested `pytest.main()`.
            own(item, *arguments)

    for name, ours in (("timeout_sigalrm", by_signal), ("timeout_timer", by_thread)):
        own = getattr(module, name)
        setattr(module, name, partial(expire, own, ours))
        config.add_cleanup(partial(setattr, module, name, own))


def pauses_for_debugger(settings: Any) -> bool:
    return not getattr(settings, "disable_debugger_detection", False)


def is_debugging() -> bool:
    return bool(sys.modules["pytest_timeout"].is_debugging())


def marked_seconds(item: pytest.Item) -> float | None:
    """Give the seconds of a test's `timeout` mark, or None if it only picks the method or is about to be refused."""
    if mark := item.get_closest_marker("timeout"):
        with ignoring(TypeError, ValueError):
            return float(mark.args[0] if mark.args else mark.kwargs.get("timeout"))  # type: ignore[arg-type]
    return None


def faulthandler_exit_seconds(config: pytest.Config) -> float:
    """Give the seconds after which pytest 9 would end the process for `faulthandler_timeout`, or else 0."""
    if pytest.version_tuple >= (9,) and config.pluginmanager.has_plugin("faulthandler"):
        with ignoring(TypeError, ValueError):  # pytest complains of a bad value itself.
            if config.getini("faulthandler_exit_on_timeout"):
                return float(config.getini("faulthandler_timeout") or 0)
    return 0
