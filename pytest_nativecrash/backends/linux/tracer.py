"""Traces the programs that a process under gdb starts, up to the signal that would end them.

No handler of ours survives their `exec`. gdb itself would stop the test and all of them for each one's events.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ...process.debug_log import ignoring
from ...process.status import Progress
from ...process.stdlib import signal, time
from . import procfs, ptrace
from .libc import PARKED_SIGNALS

_STOPPING = (signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
_PATIENCE = 2.0


class ProgramFault(NamedTuple):
    """The process is stopped and traced no longer. It has still to be sent the signal."""

    pid: int
    thread: int
    signal: signal.Signals
    fault_address: int | None


class Followed:
    def __init__(self) -> None:
        #: Thread -> its process.
        self._threads: dict[int, int] = {}

    def __bool__(self) -> bool:
        return bool(self._threads)

    def adopt(self, progress: Progress, pid: int, let_go: Callable[[], None]) -> None:
        """Takes a new process over from gdb, unless it may be one of ours, which needs a tracer of its own."""
        if not progress.runs_users_code:
            let_go()
            return
        procfs.send(pid, signal.SIGSTOP)
        try:
            let_go()
            deadline = time.monotonic() + _PATIENCE
            while procfs.state(pid) not in ("T", "Z", "") and time.monotonic() < deadline:
                time.sleep(0.0005)
            with ignoring(OSError):
                if ptrace.seize(pid, with_offspring=True):
                    self._threads[pid] = pid
        finally:
            procfs.send(pid, signal.SIGCONT)

    def poll(self) -> ProgramFault | None:
        """Lets each thread go on from every stop but a fatal one."""
        for tid in list(self._threads):
            while stop := self._next_stop(tid):
                if fault := self._fault_at(tid, stop):
                    # To this very thread: while another took the signal, it would fault again with no tracer.
                    self._detach(tid, signal.SIGSTOP)
                    self.release(fault.pid)
                    return fault
                if stop.event == ptrace.EVENT_STOP and stop.signal in _STOPPING:
                    ptrace.stay_stopped(tid)
                else:
                    ptrace.resume(tid, stop.pending_signal)
        return None

    def release(self, pid: int | None = None) -> None:
        """One process, so that the unwinder can trace it, or all."""
        deadline = time.monotonic() + _PATIENCE
        while threads := [tid for tid, process in self._threads.items() if pid in (None, process)]:
            for tid in threads:
                if stop := self._next_stop(tid):
                    self._detach(tid, stop.pending_signal)
                else:
                    ptrace.interrupt(tid)
            if time.monotonic() > deadline:  # in a system call that nothing interrupts
                return
            time.sleep(0.0005)

    def _next_stop(self, tid: int) -> ptrace.Stop | None:
        with ignoring(ChildProcessError):
            stop = ptrace.next_stop(tid)
            if stop and stop.event in ptrace.BIRTHS and (born := ptrace.newborn(tid)):
                self._threads[born] = int(procfs.status_field(born, "Tgid") or born)
            return stop
        self._threads.pop(tid, None)
        return None

    def _fault_at(self, tid: int, stop: ptrace.Stop) -> ProgramFault | None:
        if stop.event or stop.signal not in PARKED_SIGNALS:
            return None
        pid, origin = self._threads[tid], ptrace.origin(tid)
        is_handled = stop.signal in procfs.signals_in(tid, "SigCgt") | procfs.signals_in(tid, "SigIgn")
        if is_handled or origin.sender not in (None, pid):  # What another process sends is no fault.
            return None
        return ProgramFault(pid, tid, signal.Signals(stop.signal), origin.fault_address)

    def _detach(self, tid: int, pending: int) -> None:
        ptrace.detach(tid, pending)
        del self._threads[tid]
