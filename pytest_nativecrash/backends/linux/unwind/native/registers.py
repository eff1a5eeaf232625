"""Holds a process's threads with ptrace, and reads their registers."""

from __future__ import annotations

import contextlib
import errno
import time
from collections.abc import Iterator
from typing import NamedTuple

from ... import procfs, ptrace
from ...libc import IS_ARM
from ..stacks import SystemCall

#: DWARF's number for the stack pointer.
STACK_POINTER = 31 if IS_ARM else 7

_STOP_SECONDS = 1
# What a system call gives when a stop breaks into its sleep: EINTR, or one of the kernel's codes for "restart".
_BROKEN_SLEEP = tuple(2**64 - code for code in (errno.EINTR, 512, 513, 514, 516))
_ARM_SYSTEM_CALL = bytes.fromhex("010000d4")


class Registers(NamedTuple):
    program_counter: int
    #: By DWARF's numbers. Those that are not known are left out.
    general: dict[int, int]


@contextlib.contextmanager
def traced(threads: list[int]) -> Iterator[list[int]]:
    """Gives the threads that could be held. Afterwards each is as stopped, or as running, as it was."""
    # A thread in uninterruptible sleep cannot stop, and so could not be let go again.
    seized = []
    pending_signals: dict[int, int] = {}
    try:
        for tid in threads:
            if procfs.state(tid) not in ("D", "Z", "") and ptrace.seize(tid):
                seized.append(tid)
                ptrace.interrupt(tid)
        deadline = time.monotonic() + _STOP_SECONDS
        for tid in seized:
            if (number := _wait_for_stop(tid, deadline)) is not None:
                pending_signals[tid] = number
        yield list(pending_signals)
    finally:
        for tid in seized:
            ptrace.detach(tid, pending_signals.get(tid, 0))


def sleeping_call(tid: int) -> SystemCall | None:
    """The system call in which a held thread slept. None if it was running."""
    if not (words := ptrace.registers(tid)):
        return None
    if not IS_ARM:
        number, result = words[15], words[10]
        slept = number < 2**63 and result in _BROKEN_SLEEP
        return SystemCall(number, (words[14], words[13], words[12], words[7])) if slept else None
    # This kernel has already set the thread back onto the instruction of a call that it will restart.
    code = procfs.read_memory(tid, words[32] - 4, 8)
    slept = code[4:] == _ARM_SYSTEM_CALL or (code[:4] == _ARM_SYSTEM_CALL and words[0] in _BROKEN_SLEEP)
    return SystemCall(words[8], tuple(words[:4])) if slept else None


def registers_in_kernel(tid: int) -> Registers | None:
    """The two that /proc tells of a thread that sleeps, and that cannot be held."""
    fields = procfs.read(f"/proc/{tid}/syscall").split()
    if len(fields) < 3 or not int(fields[-1], 16):
        return None
    return Registers(int(fields[-1], 16), {STACK_POINTER: int(fields[-2], 16)})


def _wait_for_stop(tid: int, deadline: float) -> int | None:
    """The signal that the thread was about to get, 0 if there is none, and None if it did not stop."""
    with contextlib.suppress(ChildProcessError):  # It has ended.
        while not (stop := ptrace.next_stop(tid)) and time.monotonic() < deadline:
            time.sleep(0.0002)
        return stop.pending_signal if stop else None
    return None
