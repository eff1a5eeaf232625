"""Arms a process with faulthandler alone, which writes the Python stacks to a file."""

from __future__ import annotations

import datetime
import functools
import sys
from _thread import LockType, allocate_lock, start_new_thread
from collections.abc import Iterable
from typing import IO

from ...backend import Handlers, backend
from ...process.debug_log import ignoring
from ...process.shared_state import SharedState
from ...process.stdlib import ctypes, faulthandler, os, signal, time

#: These signals end a process too, but `faulthandler.enable` leaves them out.
LAST_SIGNALS = ("SIGTRAP", "SIGSYS", "SIGXCPU")
# The watcher asks for the stacks with this signal, which is ignored by default and which few programs use.
_DUMP_SIGNAL = "SIGURG"
_DUMP_SECONDS = 0.5
_DUMPED_SIGNALS = (*LAST_SIGNALS, "SIGTERM", _DUMP_SIGNAL)

# Unlike `signal.getsignal`, this also sees the handlers of native code. It gives None for the default action.
# It is called twelve times for each test, and is quicker with no type declared for its argument.
handler_of = ctypes.pythonapi["PyOS_getsig"]
handler_of.restype = ctypes.c_void_p
#: The address of faulthandler's handler, for each signal that `dump_at` has given to it.
_registered: dict[int, int] = {}


class DumpToFile(Handlers):
    def __init__(self, shared: SharedState) -> None:
        self._shared = shared
        self._file = shared.appender("faulthandler")
        self._has_limit = False
        self.arm()

    def arm(self) -> None:
        faulthandler.enable(self._file.number)
        dump_at(_DUMPED_SIGNALS, self._file.number)

    def disarm(self) -> None:
        faulthandler.disable()

    def cancel_timed_dump(self) -> None:
        faulthandler.cancel_dump_traceback_later()
        _timer.cancel()

    def reclaim(self) -> None:
        self.arm()

    def check(self) -> None:
        if not self._file.is_intact():
            self._file.reopen()
            self.arm()

    def begin_test(self) -> None:
        # On Windows faulthandler also reports exceptions that the program then handles.
        self._shared.empty("faulthandler")
        # Python leaves the default action behind when a test removes a handler of its own.
        dump_at(_DUMPED_SIGNALS, self._file.number)

    def set_limit(self, seconds: float) -> None:
        if seconds:
            _replace_public_timer()
            faulthandler.dump_traceback_later(seconds, file=self._file.number)
        elif self._has_limit:
            faulthandler.cancel_dump_traceback_later()
        self._has_limit = bool(seconds)


def dump_at(names: Iterable[str], descriptor: int) -> None:
    """Write the Python stacks at each of these signals, before the signal has its usual effect.

    A signal that has someone else's handler is left alone. On Windows this does nothing.
    """
    if backend.has_signals:
        for number in (signal.Signals[name] for name in names):
            if handler_of(number) in (None, _registered.get(number)):
                if not _registered:
                    os.register_at_fork(after_in_child=_stop_dumping)
                faulthandler.unregister(number)  # It does not notice when its handler has been replaced.
                faulthandler.register(number, descriptor, chain=True)
                _registered[number] = handler_of(number)


def _stop_dumping() -> None:
    """Remove our handlers in a forked child.

    A pool ends its workers with SIGTERM in normal work, and their stacks would be taken for their parent's.
    """
    if backend.has_signals:
        for number, handler in _registered.items():
            if handler_of(number) == handler:
                faulthandler.unregister(number)


def ask_for_stacks(pid: int, shared: SharedState) -> None:
    """Make a watched process write its Python stacks, and wait briefly until it has done so."""
    if backend.has_signals:
        with ignoring(OSError):
            shared.empty("faulthandler")
            os.kill(pid, signal.Signals[_DUMP_SIGNAL])
            size, deadline = 0, time.monotonic() + _DUMP_SECONDS
            while time.monotonic() < deadline:
                time.sleep(0.05)
                before, size = size, shared.size("faulthandler")
                if 0 < size == before:
                    return


class _Timer:
    """Stands in for faulthandler's only timer, which our time limit needs, for users such as `faulthandler_timeout`.

    It needs the GIL. While native code keeps the GIL it stays silent, and our own limit shows the stacks.
    """

    def __init__(self) -> None:
        #: This lock is released to cancel the timer.
        self._pending: LockType | None = None

    def start(
        self, timeout: float, repeat: bool = False, file: int | IO[str] | None = None, exit: bool = False
    ) -> None:
        if timeout <= 0:
            raise ValueError("timeout must be greater than 0")
        stream = sys.stderr if file is None else file
        descriptor = stream if isinstance(stream, int) else stream.fileno()
        self.cancel()
        self._pending = allocate_lock()
        self._pending.acquire()
        # Unlike a `threading.Thread`, this stays out of sight of tests that count their threads.
        start_new_thread(_wait, (self._pending, timeout, repeat, descriptor, exit))

    def cancel(self) -> None:
        pending, self._pending = self._pending, None
        if pending:
            pending.release()


_timer = _Timer()


@functools.cache
def _replace_public_timer() -> None:
    vars(sys.modules["faulthandler"]).update(
        dump_traceback_later=_timer.start, cancel_dump_traceback_later=_timer.cancel
    )


def _wait(pending: LockType, seconds: float, repeat: bool, descriptor: int, exit: bool) -> None:
    while not pending.acquire(timeout=seconds):
        with ignoring(OSError):
            os.write(descriptor, f"Timeout ({datetime.timedelta(seconds=seconds)})!\n".encode())
            faulthandler.dump_traceback(descriptor)
        if exit:
            os._exit(1)
        if not repeat:
            return
