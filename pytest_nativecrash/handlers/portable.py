"""Arms a process with faulthandler alone, which writes the Python stacks to a file."""

from __future__ import annotations

import sys
from collections.abc import Iterable

from ..ipc.shared_state import SharedState
from ..system.debug_log import ignoring
from ..system.stdlib import ctypes, faulthandler, os, signal, time
from . import second_timer
from .base import Handlers

#: These end a process too, but `faulthandler.enable` leaves them out.
LAST_SIGNALS = ("SIGTRAP", "SIGSYS", "SIGXCPU")
# The watcher asks for the stacks with this one, which is ignored by default and which few programs use.
_DUMP_SIGNAL = "SIGURG"
_DUMP_SECONDS = 0.5
_DUMPED_SIGNALS = (*LAST_SIGNALS, "SIGTERM", _DUMP_SIGNAL)

# Unlike `signal.getsignal`, this also sees the handlers of native code. It gives None for the default action.
_handler_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
#: The address of faulthandler's handler, for each signal that `dump_at` has given to it.
_registered: dict[int, int] = {}


class DumpToFile(Handlers):
    def __init__(self, shared: SharedState, ends_itself: bool) -> None:
        """`ends_itself` is for a process that no watcher would end at its limit."""
        self._shared, self._ends_itself = shared, ends_itself
        self._file = shared.appender("faulthandler")
        self._has_limit = False
        self.arm()

    def arm(self) -> None:
        faulthandler.enable(self._file.number)
        dump_at(_DUMPED_SIGNALS, self._file.number)

    def reclaim(self) -> None:
        self.arm()

    def check(self) -> None:
        if not self._file.is_intact():
            self._file.reopen()
            self.arm()

    def begin_test(self) -> None:
        # On Windows faulthandler also writes of exceptions that are then handled.
        self._shared.empty("faulthandler")
        # Python leaves the default action behind when a handler of its own is taken off.
        dump_at(_DUMPED_SIGNALS, self._file.number)

    def set_limit(self, seconds: float) -> None:
        if seconds:
            second_timer.serve_others()
            faulthandler.dump_traceback_later(seconds, file=self._file.number, exit=self._ends_itself)
        elif self._has_limit:
            faulthandler.cancel_dump_traceback_later()
        self._has_limit = bool(seconds)


def dump_at(names: Iterable[str], descriptor: int) -> None:
    """Have the Python stacks written at each of these signals, which then takes its course. Windows has no way to.

    Signals that have a handler of someone else's are left alone.
    """
    if sys.platform != "win32":
        for number in (signal.Signals[name] for name in names):
            if _handler_of(number) in (None, _registered.get(number)):
                if not _registered:
                    os.register_at_fork(after_in_child=_stop_dumping)
                faulthandler.unregister(number)  # It does not notice when its handler has been replaced.
                faulthandler.register(number, descriptor, chain=True)
                _registered[number] = _handler_of(number)


def _stop_dumping() -> None:
    """A pool's workers are ended with SIGTERM in normal work, and their stacks would pass for their parent's."""
    if sys.platform != "win32":
        for number, handler in _registered.items():
            if _handler_of(number) == handler:
                faulthandler.unregister(number)


def ask_for_stacks(pid: int, shared: SharedState) -> None:
    """In the watcher: have a process write its Python stacks before it is killed."""
    if sys.platform != "win32":
        with ignoring(OSError):
            shared.empty("faulthandler")
            os.kill(pid, signal.Signals[_DUMP_SIGNAL])
            size, deadline = 0, time.monotonic() + _DUMP_SECONDS
            while time.monotonic() < deadline:
                time.sleep(0.05)
                before, size = size, shared.size("faulthandler")
                if 0 < size == before:
                    return


def has_ended_itself(shared: SharedState, returncode: int) -> bool:
    """faulthandler's timer writes its banner and the stacks, and exits with status 1."""
    return returncode == 1 and b"Timeout (" in shared.tail("faulthandler", 1 << 20)
