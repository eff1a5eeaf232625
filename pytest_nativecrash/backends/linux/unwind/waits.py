"""Finds what a thread of a stuck process waits for, from what the kernel, glibc or the interpreter has recorded."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from ....analysis.frames import base_name
from ....analysis.hangs import Wait, wait_in
from ....model import Frame, Thread
from .. import procfs
from ..libc import FUTEX, IS_ARM
from .stacks import SystemCall

_PRIVATE = 0x80
#: glibc keeps the id of a mutex's owner this far from the word that is waited on.
_OWNER = 8
_GLIBC = ("libc.so.6", "libc-2.", "libpthread")


def with_wait(
    thread: Thread, calls: dict[int, SystemCall | None], threads: Collection[int], gil_holders: Sequence[int]
) -> Thread:
    """Add whether the thread runs or waits, and for which of the `threads`."""
    assert thread.id
    # One that wants the GIL wakes every few milliseconds, so it may have been stopped between two system calls.
    # With several interpreters there is no telling whose GIL it is.
    if wait_in(thread.frames) is Wait.GIL and len(gil_holders) == 1 and gil_holders[0] != thread.id:
        return replace(thread, state="waiting", waits_for=gil_holders[0])
    state, call = _state_and_call(thread.id, calls)
    awaited = _awaited_thread(thread.id, call, thread.frames, threads) if call else None
    return replace(thread, state=state, waits_for=awaited)


def _state_and_call(tid: int, calls: dict[int, SystemCall | None]) -> tuple[str | None, SystemCall | None]:
    """Return whether a thread runs or waits, and its system call.

    `calls` has the threads whose registers were read. For the others, /proc tells a little less.
    """
    if tid in calls:
        return "waiting" if calls[tid] else "running", calls[tid]
    number, *words = procfs.read(f"/proc/{tid}/syscall").split() or [""]
    if number.isdigit():
        return "waiting", SystemCall(int(number), tuple(int(word, 16) for word in words[:4]))
    if procfs.state(tid) == "D":
        return "waiting", None
    # On AArch64 the kernel forgets the call of a thread that it stops.
    return "running" if number == "-1" and not IS_ARM else None, None


def _awaited_thread(tid: int, call: SystemCall, frames: Sequence[Frame], threads: Collection[int]) -> int | None:
    if call.number != FUTEX or not frames:
        return None
    address, operation, expected, time_limit = call.arguments
    wait = wait_in(frames)
    # A wait with a limit ends by itself.
    if time_limit or not base_name(frames[0].library or "").startswith(_GLIBC):
        return None
    if wait is Wait.MUTEX:
        return _number_at(tid, address + _OWNER) or None
    # A join waits for the kernel to clear a word that holds the other thread's id.
    expected &= 0xFFFFFFFF
    if wait is Wait.JOIN and not operation & _PRIVATE and expected in threads and _number_at(tid, address) == expected:
        return expected
    return None


def _number_at(tid: int, address: int) -> int:
    return int.from_bytes(procfs.read_memory(tid, address, 4), "little")
