"""Job objects, which hold a process together with all that it starts, and limit its memory."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from ...process.stdlib import ctypes, os
from .api import DWORD, QWORD, SIZE, THIS_PROCESS, checked, kernel32

_ACCOUNTING, _EXTENDED_LIMITS = 1, 9
_LIMIT_PROCESS_MEMORY, _BREAKAWAY_OK, _KILL_ON_CLOSE = 0x100, 0x800, 0x2000
_RIGHT_TO_TERMINATE = 0x8


class _BasicLimits(ctypes.Structure):
    _fields_ = (
        ("_times", QWORD * 2),
        ("flags", DWORD),
        ("_working_set", SIZE * 2),
        ("_processes", DWORD),
        ("_affinity", SIZE),
        ("_classes", DWORD * 2),
    )


class _Limits(ctypes.Structure):
    """A JOBOBJECT_EXTENDED_LIMIT_INFORMATION."""

    _fields_ = (("basic", _BasicLimits), ("_io", QWORD * 6), ("process_memory", SIZE), ("_other_memory", SIZE * 3))


class _Accounting(ctypes.Structure):
    _fields_ = (("_times", QWORD * 4), ("_totals", DWORD * 2), ("active", DWORD), ("_terminated", DWORD))


class Job:
    """A job that a process has been put into. Until `release`, its members die with the process that made it."""

    def __init__(self, process: int | ctypes.c_void_p, name: str | None = None) -> None:
        self._handle = checked(kernel32.CreateJobObjectW(None, name))
        try:
            self.set_limits(_KILL_ON_CLOSE if name else 0)
            checked(kernel32.AssignProcessToJobObject(self._handle, process))
        except OSError:
            self.close()
            raise

    def set_limits(self, flags: int, memory: int = 0) -> None:
        # Without the right to break away, a test that asks for it could not start its program.
        limits = _Limits(_BasicLimits(flags=flags | _BREAKAWAY_OK), process_memory=memory)
        size = ctypes.sizeof(limits)
        checked(kernel32.SetInformationJobObject(self._handle, _EXTENDED_LIMITS, ctypes.byref(limits), size))

    def release(self) -> None:
        """Lift the limits. What the tests have left running then outlives the run, as under plain pytest."""
        self.set_limits(0)

    def count_processes(self) -> int:
        counts = _Accounting()
        kernel32.QueryInformationJobObject(self._handle, _ACCOUNTING, ctypes.byref(counts), ctypes.sizeof(counts), None)
        return int(counts.active)

    def terminate(self, status: int) -> None:
        kernel32.TerminateJobObject(self._handle, status)

    def close(self) -> None:
        kernel32.CloseHandle(self._handle)


def job_name(pid: int, folder: str) -> str:
    """Name a watched process's job. xdist's controller needs the name, since it is not its workers' watcher."""
    return f"{os.path.basename(folder)}-{pid}"


def terminate_named(name: str) -> None:
    if handle := kernel32.OpenJobObjectW(_RIGHT_TO_TERMINATE, False, name):
        kernel32.TerminateJobObject(handle, 1)
        kernel32.CloseHandle(handle)


@contextlib.contextmanager
def memory_limited(size: int) -> Iterator[None]:
    """Within the block, make allocations fail once this process, or one that it starts, has committed that much."""
    with contextlib.closing(Job(THIS_PROCESS)) as job:
        job.set_limits(_LIMIT_PROCESS_MEMORY, min(size, SIZE(-1).value))
        try:
            yield
        finally:
            job.release()
