"""A debugger for `--native-crash-trace`. Fail-fast and heap corruption pass by every handler, and only it sees them.

It attaches to a running process, which thus has the ordinary heap and not the debug heap. Windows ties a debugger to
the thread that has attached, so all calls must come from that one.
"""

from __future__ import annotations

from collections.abc import Callable

from ...process.stdlib import ctypes, time
from .api import BREAKPOINT, DWORD, HANDLE, ExceptionRecord, checked, kernel32, ntdll
from .process import module_at, own_modules

_EXCEPTION, _CREATE_PROCESS, _EXIT_PROCESS, _LOAD_DLL = 1, 3, 5, 6
_CONTINUE, _NOT_HANDLED = 0x00010002, 0x80010001
_INVALID_HANDLE, _HEAP_CORRUPTION = 0xC0000008, 0xC0000374
_ATTACH_SECONDS = 30
# A process with a stream of events must not keep the watcher from its other work.
_LONGEST_BURST = 0.1

#: This is called with a pid, a thread's id and an exception, while the process stands still.
OnException = Callable[[int, int, ExceptionRecord], None]


class _Exception(ctypes.Structure):
    _fields_ = (("record", ExceptionRecord), ("is_first_chance", DWORD))


class _Details(ctypes.Union):
    _fields_ = (("exception", _Exception), ("file", HANDLE))


class _Event(ctypes.Structure):
    """A DEBUG_EVENT."""

    _fields_ = (("code", DWORD), ("pid", DWORD), ("thread", DWORD), ("details", _Details))


class Debugger:
    def __init__(self, on_death: OnException) -> None:
        self._on_death = on_death
        self.attached: set[int] = set()
        #: The processes in which Windows has yet to raise the breakpoint that ends an attach.
        self._attaching: set[int] = set()

    def attach(self, pid: int) -> None:
        checked(kernel32.DebugActiveProcess(pid))
        self.attached.add(pid)
        self._attaching.add(pid)
        deadline = time.monotonic() + _ATTACH_SECONDS
        while pid in self._attaching & self.attached and time.monotonic() < deadline:
            self.handle_events(0.01)

    def detach(self, pid: int) -> None:
        if pid in self.attached:
            self.attached.remove(pid)
            kernel32.DebugActiveProcessStop(pid)

    def handle_events(self, seconds: float) -> None:
        """Answer events until none has come for that long."""
        event, deadline = _Event(), time.monotonic() + _LONGEST_BURST
        while time.monotonic() < deadline and kernel32.WaitForDebugEvent(ctypes.byref(event), round(seconds * 1000)):
            answer = _NOT_HANDLED
            try:
                answer = self._answer(event)
            finally:
                kernel32.ContinueDebugEvent(event.pid, event.thread, answer)

    def _answer(self, event: _Event) -> int:
        if event.code in (_CREATE_PROCESS, _LOAD_DLL) and event.details.file:
            kernel32.CloseHandle(event.details.file)
        elif event.code == _EXIT_PROCESS:
            self.attached.discard(event.pid)
        elif event.code == _EXCEPTION:
            return self._answer_exception(event.pid, event.thread, event.details.exception)
        return _CONTINUE

    def _answer_exception(self, pid: int, thread: int, exception: _Exception) -> int:
        record = exception.record
        # The heap ends the process from a handler of its own, so its exception may get no second chance.
        if not exception.is_first_chance or record.code == _HEAP_CORRUPTION:
            self._on_death(pid, thread, record)
            return _NOT_HANDLED
        # The rest of these are raised only because a debugger is there.
        if record.code == BREAKPOINT and pid in self._attaching:
            self._attaching.remove(pid)
            return _CONTINUE
        if record.code == BREAKPOINT and _is_systems_breakpoint(record.address):
            return _CONTINUE
        return _CONTINUE if record.code == _INVALID_HANDLE else _NOT_HANDLED


def _is_systems_breakpoint(address: int) -> bool:
    """Tell whether ntdll is calling a debugger, as it does before it reports a corrupt heap.

    That library has one address in all processes. Its `DbgBreakPoint` is our handler for SIGABRT, and is left out.
    """
    handler = ctypes.cast(ntdll.DbgBreakPoint, HANDLE).value or 0
    modules = own_modules()
    return address != handler and module_at(modules, address) == module_at(modules, handler)
