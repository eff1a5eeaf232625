"""Arms a process so that a dying thread waits until the watcher has read it, and so that no dialog waits for a click.

No code of ours may run in that thread, which may lack the GIL, a sound heap or room on its stack. So the handlers are
functions of the system:

- The filter for unhandled exceptions is `Sleep`. It takes the address of the exception for a number of milliseconds,
  and the watcher gets that address back from the sleeping thread's stack.
- The C runtime's handler for SIGABRT is `DbgBreakPoint`, which makes `abort` an unhandled exception.
"""

from __future__ import annotations

import functools
from typing import Any

from ...process.channel import Contact, FinishReading, Join, ask
from ...process.shared_state import SharedState
from ...process.stdlib import ctypes, faulthandler, os, signal
from ..portable.handlers import DumpToFile
from .api import DWORD, POINTER, kernel32, ntdll

#: Python's C runtime, its debug build, and the one of older MinGW builds. Each has its own handlers and dialogs.
C_RUNTIMES = ("ucrtbase.dll", "ucrtbased.dll", "msvcrt.dll")

# These are SEM_FAILCRITICALERRORS, SEM_NOGPFAULTERRORBOX and SEM_NOOPENFILEERRORBOX.
_NO_SYSTEM_DIALOGS = 0x8003
_OUT_TO_STDERR = 1
_DEBUG_ERROR, _DEBUG_ASSERT, _DEBUG_TO_FILE, _DEBUG_STDERR = 1, 2, 1, -5
#: After a stack overflow, faulthandler and the system's dispatcher need this much more stack.
_SPARE_STACK = 32 << 10

_set_pythons_handler = ctypes.PYFUNCTYPE(POINTER, ctypes.c_int, POINTER)(("PyOS_setsig", ctypes.pythonapi))


class WaitForWatcher(DumpToFile):
    def __init__(self, shared: SharedState, contact: Contact | None) -> None:
        self._contact = contact
        ask(contact, Join(os.getpid(), shared.address))
        self._is_watched = shared.watcher.attached
        kernel32.SetErrorMode(kernel32.GetErrorMode() | _NO_SYSTEM_DIALOGS)
        _load_runtime("msvcrt.dll")  # An extension that needs it may crash in the very test that imports it.
        if self._is_watched:
            kernel32.SetThreadStackGuarantee(ctypes.byref(DWORD(_SPARE_STACK)))
            kernel32.SetUnhandledExceptionFilter(kernel32.Sleep)
        super().__init__(shared)

    def arm(self) -> None:
        """Put faulthandler above our handler for SIGABRT, which it calls once it has written the Python stacks."""
        faulthandler.disable()
        self._prepare_runtimes()
        super().arm()
        if self._is_watched:
            # The runtime would pass an illegal instruction to faulthandler's signal handler, which ends the process.
            _set_pythons_handler(signal.SIGILL, None)

    def reclaim(self) -> None:
        super().arm()

    def catch_exit(self) -> None:
        self._prepare_runtimes()

    def check(self) -> None:
        super().check()
        self._prepare_runtimes()
        if self._shared.size("faulthandler"):  # The exception may be that of a thread that the last test has left.
            self.wait_if_dying()

    def wait_if_dying(self) -> None:
        if self._is_watched:
            ask(self._contact, FinishReading())

    def _prepare_runtimes(self) -> None:
        for runtime in _loaded_runtimes():
            # The only sure way to learn a handler is to replace it. One that is there already is put back.
            if self._is_watched and (earlier := runtime.signal(signal.SIGABRT, ntdll.DbgBreakPoint)):
                runtime.signal(signal.SIGABRT, earlier)


def _loaded_runtimes() -> list[Any]:
    return [_load_runtime(name) for name in C_RUNTIMES if kernel32.GetModuleHandleW(name)]


@functools.cache
def _load_runtime(name: str) -> Any:
    """Bind a C runtime, and have it print what it would otherwise show in a dialog."""
    runtime = ctypes.CDLL(name)
    runtime.signal.restype, runtime.signal.argtypes = POINTER, (ctypes.c_int, POINTER)
    runtime._set_error_mode(_OUT_TO_STDERR)
    if hasattr(runtime, "_CrtSetReportFile"):
        for report in (_DEBUG_ERROR, _DEBUG_ASSERT):
            runtime._CrtSetReportMode(report, _DEBUG_TO_FILE)
            runtime._CrtSetReportFile(report, POINTER(_DEBUG_STDERR))
    return runtime
