"""Hands the watcher those limits of other plugins that they cannot enforce, or would enforce by ending the process."""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator
from typing import Any, NamedTuple

import pytest

from ..integration import debuggers, timeouts
from ..integration.early import override_ini
from ..integration.hooks import Proceed, intercept, outermost
from ..process.debug_log import ignoring
from ..process.stdlib import time
from .recorder import recorder_of

__tracebackhide__ = True

_LIMITS = pytest.StashKey["_Limits"]()
_PYTEST_TIMEOUT, _FAULTHANDLER, _RUN = "pytest-timeout", "faulthandler_timeout", ""
#: SIGALRM's handler may wait this long for native code to return.
_SIGNAL_GRACE = 2.0
#: The timer's thread may take this long to say that a debugger is at work.
_THREAD_GRACE = 0.1
#: A test's `finally` and `with` blocks get at least this long once pytest-timeout has raised.
_UNWINDING = 10.0


class _Limit(NamedTuple):
    due: float
    seconds: float
    owner: str
    #: It does not hold while an editor debugs the process.
    spares_debugger: bool = True


class _Limits:
    """Keeps the limits that are running, and tells the watcher of the earliest."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._running: dict[str, _Limit] = {}

    def start(self, owner: str, seconds: float, due_in: float, spares_debugger: bool = True) -> None:
        debuggers.on_stop(self._stop_for_debugger)
        if spares_debugger and debuggers.is_attached():
            return
        self._running[owner] = _Limit(time.monotonic() + due_in, seconds, owner, spares_debugger)
        self._publish()

    def stop(self, owner: str) -> None:
        if self._running.pop(owner, None):
            self._publish()

    def stop_all(self) -> None:
        for owner in list(self._running):
            self.stop(owner)

    def _stop_for_debugger(self) -> None:
        for limit in list(self._running.values()):
            if limit.spares_debugger:
                self.stop(limit.owner)

    def _publish(self) -> None:
        if recorder := recorder_of(self._config):
            first = min(self._running.values(), default=_Limit(0, 0, ""))
            recorder.borrow_limit(first.due, first.seconds, first.owner)


class _PytestTimeout:
    def __init__(self, config: pytest.Config, limits: _Limits) -> None:
        self._config, self._limits = config, limits
        self._settings: Any = None
        #: Where a test's marker overrides the run's limit, this applies while the marker's timer does not run.
        self._untimed_limit = 0.0
        timeouts.on_expiry(config, self._on_signal, self._on_thread)

    @outermost
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        recorder = recorder_of(self._config)
        if recorder and recorder.timeout and (marked := timeouts.marked_seconds(item)) is not None:
            if not recorder.has_own_limit:
                recorder.set_limit(0)
            self._untimed_limit = max(marked, recorder.timeout) * recorder.slowdown if marked > 0 else 0
            self._start_untimed()
        try:
            return (yield)
        finally:
            self._untimed_limit = 0
            self._limits.stop_all()

    @pytest.hookimpl(wrapper=True)
    def pytest_timeout_set_timer(self, settings: Any) -> Generator[None, object, object]:
        self._settings = settings
        self._limits.stop(_RUN)
        if not self._is_paused():
            by_signal = settings.method == "signal" and threading.current_thread() is threading.main_thread()
            grace = _SIGNAL_GRACE if by_signal else _THREAD_GRACE
            self._start_timed(settings.timeout + grace)
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_timeout_cancel_timer(self) -> Generator[None, object, object]:
        self._limits.stop(_PYTEST_TIMEOUT)
        self._start_untimed()
        return (yield)

    def pytest_enter_pdb(self) -> None:
        self._untimed_limit = 0
        self._limits.stop(_RUN)
        if timeouts.pauses_for_debugger(self._settings):
            self._limits.stop(_PYTEST_TIMEOUT)

    def _on_signal(self, fail_test: Callable[[], None]) -> None:
        recorder = recorder_of(self._config)
        if self._is_paused():
            self._limits.stop(_PYTEST_TIMEOUT)
        elif recorder:
            self._start_timed(max(self._settings.timeout, _UNWINDING))
            recorder.have_subprocesses_read()  # The exception may end them.
        fail_test()

    def _on_thread(self, end_process: Callable[[], None]) -> None:
        if self._is_paused():
            self._limits.stop(_PYTEST_TIMEOUT)
        elif recorder_of(self._config) is None:
            end_process()

    def _is_paused(self) -> bool:
        return timeouts.pauses_for_debugger(self._settings) and timeouts.is_debugging()

    def _start_timed(self, due_in: float) -> None:
        settings = self._settings
        self._limits.start(_PYTEST_TIMEOUT, settings.timeout, due_in, timeouts.pauses_for_debugger(settings))

    def _start_untimed(self) -> None:
        if self._untimed_limit:
            self._limits.start(_RUN, self._untimed_limit, self._untimed_limit)


class _Faulthandler:
    def __init__(self, config: pytest.Config, limits: _Limits, seconds: float) -> None:
        self._config, self._limits, self._seconds = config, limits, seconds

    # This runs inside pytest's own wrapper, which has just set the timer.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_protocol(self) -> Generator[None, object, object]:
        if recorder := recorder_of(self._config):
            recorder.handlers.cancel_timed_dump()
            self._limits.start(_FAULTHANDLER, self._seconds, self._seconds)
        try:
            return (yield)
        finally:
            self._limits.stop(_FAULTHANDLER)

    def pytest_enter_pdb(self) -> None:
        self._limits.stop(_FAULTHANDLER)

    @pytest.hookimpl(tryfirst=True)
    def pytest_exception_interact(self) -> None:
        self._limits.stop(_FAULTHANDLER)


def borrow_limits(config: pytest.Config) -> None:
    """Take over the other plugins' limits. Call this once all plugins are loaded, and before a child is forked."""
    limits = config.stash[_LIMITS] = _Limits(config)
    if timeouts.has_pytest_timeout(config):
        config.pluginmanager.register(_PytestTimeout(config, limits))
    if seconds := timeouts.faulthandler_exit_seconds(config):
        config.pluginmanager.register(_Faulthandler(config, limits, seconds))


def stretch_other_limits(config: pytest.Config, factor: int) -> None:
    """Multiply the limits of pytest-timeout and of pytest's faulthandler plugin, for tests that a check slows down."""

    def set_timer(proceed: Proceed, arguments: dict[str, Any]) -> Any:
        settings = arguments["settings"]
        arguments["settings"] = settings._replace(timeout=settings.timeout * factor)
        return proceed()

    if timeouts.has_pytest_timeout(config):
        intercept(config, {"pytest_timeout_set_timer": set_timer})
    with ignoring(TypeError, ValueError):  # The plugin is switched off, or complains of a bad value itself.
        override_ini(config, "faulthandler_timeout", float(config.getini("faulthandler_timeout") or 0) * factor)


def stop_borrowed_limits(config: pytest.Config) -> None:
    if _LIMITS in config.stash:
        config.stash[_LIMITS].stop_all()
