"""Redirects pytest's capture of output and of log records into files that outlive the process."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable
from functools import partial, wraps
from logging import StreamHandler
from typing import Any

import pytest

from ..process.debug_log import ignoring
from ..process.stdlib import open, os


def capture_into(config: pytest.Config, open_file: Callable[[str], int]) -> bool:
    """Swap the files behind pytest's capture of descriptors. Return False if descriptors are not captured."""
    manager = config.pluginmanager.get_plugin("capturemanager")
    if manager is None or manager._method != "fd" or manager._global_capturing is None:
        return False
    for name, capture in (
        ("stdout", manager._global_capturing.out),
        ("stderr", manager._global_capturing.err),
    ):
        file = open_file(name)
        os.dup2(file, capture.tmpfile.fileno(), inheritable=False)
        if capture._state == "started":
            os.dup2(file, capture.targetfd)
        os.close(file)
        capture.snap = partial(_snap_unless_empty, capture)
    return True


def _snap_unless_empty(capture: Any) -> Any:
    """Skip pytest's truncation after a phase that printed nothing. It costs much more for a file that has a name."""
    capture.tmpfile.flush()
    return type(capture).snap(capture) if os.lseek(capture.tmpfile.fileno(), 0, os.SEEK_END) else capture.EMPTY_BUFFER


def uncaptured_input(config: pytest.Config) -> int | None:
    """Give the descriptor that stdin was before capture, which a child's debugger needs."""
    capturing = getattr(config.pluginmanager.get_plugin("capturemanager"), "_global_capturing", None)
    return getattr(getattr(capturing, "in_", None), "targetfd_save", None)


def tests_reach_terminal(config: pytest.Config) -> bool:
    """Tell whether an option lets a running test write to the terminal."""
    logging = config.pluginmanager.get_plugin("logging-plugin")
    shows_more = any(config.getoption(name, False) for name in ("usepdb", "trace", "setupshow"))
    has_live_logs = isinstance(getattr(logging, "log_cli_handler", None), StreamHandler)
    return config.getoption("capture", "no") != "fd" or shows_more or has_live_logs


def may_suspend_capture(item: pytest.Item) -> bool:
    """Tell whether the test has a fixture with which it can write to the terminal, as `capsys.disabled()` does."""
    return any(name.startswith(("capsys", "capfd", "capteesys")) for name in getattr(item, "fixturenames", ()))


def capturing(item: pytest.Item, phase: str) -> contextlib.AbstractContextManager[object]:
    manager = item.config.pluginmanager.get_plugin("capturemanager")
    return manager.item_capture(phase, item) if manager else contextlib.nullcontext()


def capture_suspended(config: pytest.Config) -> contextlib.AbstractContextManager[object]:
    manager = config.pluginmanager.get_plugin("capturemanager")
    return manager.global_and_fixture_disabled() if manager else contextlib.nullcontext()


def copy_log_records(config: pytest.Config, copy: Callable[[str], None]) -> None:
    """Call `copy` with the text of each log record, without adding a handler that the code under test could see."""
    if plugin := config.pluginmanager.get_plugin("logging-plugin"):
        handler = plugin.report_handler

        def format_and_copy(record: object) -> str:
            text: str = type(handler).format(handler, record)
            copy(text)
            return text

        handler.format = format_and_copy
    _copy_qt_messages(copy)


def _copy_qt_messages(copy: Callable[[str], None]) -> None:
    """Copy the messages that pytest-qt keeps from standard error, since Qt aborts straight after a fatal one."""
    capture: Any = getattr(sys.modules.get("pytestqt.logging"), "_QtMessageCapture", None)
    if append := getattr(capture, "_append_new_record", None):
        append = getattr(append, "__wrapped__", append)  # A forked child must not copy to its parent's log too.

        @wraps(append)
        def append_and_copy(self: Any, *arguments: Any, **keywords: Any) -> None:
            append(self, *arguments, **keywords)
            with ignoring(AttributeError, LookupError):
                copy(f"{self._records[-1].type_name}: {self._records[-1].message}")

        capture._append_new_record = append_and_copy


def append_to_log_file(config: pytest.Config, path: str) -> None:
    if plugin := config.pluginmanager.get_plugin("logging-plugin"):
        plugin.log_file_handler.setStream(open(path, "a", encoding="utf-8")).close()


def seek_to_end_of_log_file(config: pytest.Config) -> None:
    if plugin := config.pluginmanager.get_plugin("logging-plugin"):
        with ignoring(OSError, AttributeError):
            plugin.log_file_handler.stream.seek(0, os.SEEK_END)
