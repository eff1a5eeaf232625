"""gdb attached from the start: tells the stops that mean death from those that the program survives."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ....process.debug_log import ignoring
from ....process.stdlib import open, os, signal, time
from .. import procfs
from ..libc import PARKED_SIGNALS
from ..tool import ToolError
from .session import Gdb, Record

_FATAL = {number.name: number for number in PARKED_SIGNALS}
_BREAKPOINT_BYTES = 4
#: Gets the pid of a new process that has not run yet, and must call the function that makes gdb let go of it.
OnFork = Callable[[int, Callable[[], None]], None]


class FatalStop(NamedTuple):
    thread: int
    #: None at `_exit`.
    signal: str | None = None
    fault_address: int | None = None
    stack_pointer: int | None = None


class Tracer:
    def __init__(self, program: str, pid: int, exit_address: int, seconds: float, on_fork: OnFork) -> None:
        self._exit_address, self._seconds, self._on_fork = exit_address, seconds, on_fork
        self._exit_code = procfs.read_memory(pid, exit_address, _BREAKPOINT_BYTES)
        self._handled: tuple[object, FatalStop] | None = None
        self._last_seen_running = time.monotonic()
        self.ended = False
        self.gdb = Gdb(program, pid, seconds)

    def attach(self) -> None:
        self.gdb.attach()
        self.gdb.console("handle all nostop noprint pass")
        self.gdb.console("handle SIGINT nostop noprint pass")
        self.gdb.console(f"handle {' '.join(name for name in _FATAL if name != 'SIGTRAP')} stop print pass")
        # Passed only to a new process, which gdb may step before it lets go.
        self.gdb.console("handle SIGSTOP stop print pass")
        # Not `catch syscall`, which would stop the process twice in every system call.
        self.gdb.command(f"-break-insert *{self._exit_address:#x}")
        self.gdb.console("catch fork")
        self.gdb.console("catch vfork")
        self.resume()

    def resume(self) -> None:
        self.gdb.command("-exec-continue")
        self._last_seen_running = time.monotonic()

    def poll(self) -> FatalStop | None:
        """Lets the process go on from every stop but its last."""
        while (stop := self.gdb.poll_stop()) is not None:
            if str(stop.get("reason")).startswith("exited"):
                return None
            if fatal := self._judge(stop):
                return fatal
            if "newpid" in stop:
                self._on_fork(int(stop["newpid"]), self.resume)
            elif stop.get("signal-name") == "SIGTRAP":
                self.gdb.console("signal SIGTRAP")
            else:
                self.resume()
        return None

    def wait_until_stopped(self) -> FatalStop | None:
        """After the watcher's SIGSTOP. A fatal stop may get there first."""
        while "newpid" in (stop := self.gdb.wait_for_stop()):
            self.resume()
        return self._judge(stop)

    def check_alive(self) -> None:
        if procfs.state(self.gdb.pid) not in ("t", "Z"):
            self._last_seen_running = time.monotonic()
        elif time.monotonic() - self._last_seen_running > self._seconds:
            raise ToolError(f"left the process stopped for {self._seconds:g} s (native_crash_tool_timeout)")

    def end(self) -> None:
        """Also takes out the breakpoint, which a killed gdb leaves behind to kill the process at its exit."""
        with ignoring(OSError), open(f"/proc/{self.gdb.pid}/mem", "r+b", buffering=0) as memory:
            os.pwrite(memory.fileno(), self._exit_code, self._exit_address)
        self.gdb.tool.end()
        self.ended = True

    def _judge(self, stop: Record) -> FatalStop | None:
        if stop.get("signal-name") == "SIGSTOP":
            self.gdb.console("queue-signal 0")
        if stop.get("reason") == "breakpoint-hit":
            return FatalStop(self.gdb.thread_of(stop))
        number = _FATAL.get(stop.get("signal-name", ""))
        if number is None:
            return None
        thread = self.gdb.thread_of(stop)
        address, stack_pointer = self.gdb.fault()
        has_address = number in (signal.SIGSEGV, signal.SIGBUS)
        fatal = FatalStop(thread, number.name, address if has_address else None, stack_pointer)
        place = thread, stack_pointer, stop["frame"]["addr"]
        if number in procfs.signals_in(thread, "SigCgt") | procfs.signals_in(thread, "SigIgn"):
            self._handled = place, fatal
            return None
        # When there is no stack left to run a handler on, the kernel sends a second signal with no address.
        return self._handled[1] if self._handled and self._handled[0] == place else fatal
