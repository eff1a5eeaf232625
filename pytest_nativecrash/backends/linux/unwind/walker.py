"""Walks the native stacks of a process with libdw, which needs the threads' registers and the unwind tables."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import time
from collections.abc import Iterator
from ctypes import byref
from typing import Any

from ....model import Frame
from .. import procfs, ptrace
from ..libc import IS_ARM
from . import libdw
from .signal_frames import Context, search_contexts
from .stacks import STACK_POINTER, NativeStacks, RawFrame, Registers, SystemCall
from .symbols import AddressSpace, memory_of

_STOP_SECONDS = 1
# When a stop breaks into its sleep, a system call gives EINTR, or one of the kernel's codes for "restart".
_BROKEN_SLEEP = tuple(2**64 - code for code in (errno.EINTR, 512, 513, 514, 516))
_ARM_SYSTEM_CALL = bytes.fromhex("010000d4")

#: So many of the smallest frames fill an 8 MiB stack. This ends a walk that a damaged stack leads in a circle.
_MOST_FRAMES = 1 << 19
_GO_ON, _STOP = 0, 1
_RBP = 6
#: These are the places, among the words that ptrace gives, of the registers in DWARF's order and then of the counter.
_PTRACE_ORDER = range(33) if IS_ARM else (10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16)


def native_stacks(
    pid: int, space: AddressSpace, given: dict[int, list[int]] | None
) -> tuple[NativeStacks, dict[int, SystemCall | None]]:
    """Return each thread's stack, and the system call in which each thread with known registers was sleeping.

    `given` are the threads' registers if another tracer has stopped them, in which case none can be attached here.
    """
    threads = procfs.thread_ids(pid)
    with _attached(threads) if given is None else contextlib.nullcontext(list(given)) as stopped:
        words = given or {tid: ptrace.registers(tid) for tid in stopped}
        stacks = _walk_given(pid, given, space) if given is not None else _walk_attached(pid, stopped, space)
        calls = {tid: _sleeping_call(tid, words[tid]) for tid in stopped}
        # This cannot wait: a thread that was just detached counts as running, and /proc then tells nothing of it.
        hidden = {tid: search_contexts(tid) for tid in stopped if space.uses_musl}
    for tid in threads:
        if tid not in stacks and (known := _registers_in_kernel(tid)):
            stacks[tid] = _walk_from(pid, known, space)
    for tid, contexts in hidden.items():
        stacks[tid] = _continued_through(contexts, stacks.get(tid, []), pid, space)
    nameless = Frame()
    return {tid: [RawFrame(address, nameless) for address in stack] for tid, stack in stacks.items() if stack}, calls


def _continued_through(contexts: list[Context], part: list[int], pid: int, space: AddressSpace) -> list[int]:
    # With musl's debug files a walk gets as far as the trampoline, and without them not even there.
    stack: list[int] = []
    for context in contexts:
        stack += [*(part[: part.index(context.trampoline)] if context.trampoline in part else part), context.trampoline]
        part = _walk_from(pid, context.registers, space) or [context.program_counter]
    return stack + part


@contextlib.contextmanager
def _attached(threads: list[int]) -> Iterator[list[int]]:
    """Stop the threads with ptrace, and give those that did stop. Afterwards each goes on as it was before."""
    # A thread in uninterruptible sleep cannot stop, and so could not be detached again.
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


def _sleeping_call(tid: int, words: list[int]) -> SystemCall | None:
    """Return the system call in which a thread with these registers slept, or None if it was running."""
    if not words:
        return None
    if not IS_ARM:
        number, result = words[15], words[10]
        slept = number < 2**63 and result in _BROKEN_SLEEP
        return SystemCall(number, (words[14], words[13], words[12], words[7])) if slept else None
    # This kernel has already set the thread back onto the instruction of a call that it will restart.
    code = procfs.read_memory(tid, words[32] - 4, 8)
    slept = code[4:] == _ARM_SYSTEM_CALL or (code[:4] == _ARM_SYSTEM_CALL and words[0] in _BROKEN_SLEEP)
    return SystemCall(words[8], tuple(words[:4])) if slept else None


def _registers_in_kernel(tid: int) -> Registers | None:
    """Return the two registers that /proc shows of a sleeping thread that cannot be attached."""
    fields = procfs.read(f"/proc/{tid}/syscall").split()
    if len(fields) < 3 or not int(fields[-1], 16):
        return None
    return Registers(int(fields[-1], 16), {STACK_POINTER: int(fields[-2], 16)})


def _wait_for_stop(tid: int, deadline: float) -> int | None:
    """Return the signal that the thread was about to get, 0 if there is none, and None if it did not stop."""
    with contextlib.suppress(ChildProcessError):  # It has ended.
        while not (stop := ptrace.next_stop(tid)) and time.monotonic() < deadline:
            time.sleep(0.0002)
        return stop.pending_signal if stop else None
    return None


def _walk_attached(pid: int, threads: list[int], space: AddressSpace) -> dict[int, list[int]]:
    with _session(pid) as session:
        libdw.check(libdw.attach_process(session, pid, True))
        return {tid: _addresses(session, tid, space) for tid in threads}


def _walk_given(pid: int, given: dict[int, list[int]], space: AddressSpace) -> dict[int, list[int]]:
    ordered = {tid: [words[place] for place in _PTRACE_ORDER] for tid, words in given.items() if words}
    return _walk(pid, {tid: Registers(words[-1], dict(enumerate(words[:-1]))) for tid, words in ordered.items()}, space)


def _walk_from(pid: int, registers: Registers, space: AddressSpace) -> list[int]:
    return _walk(pid, {pid: registers}, space)[pid]


def _walk(pid: int, starts: dict[int, Registers], space: AddressSpace) -> dict[int, list[int]]:
    """Walk from registers that libdw cannot fetch itself, such as those that a signal has saved."""
    tid = pid

    def read_word(_session: int, address: int, result: Any, _: int) -> bool:
        word = read(address, 8)
        result[0] = int.from_bytes(word, "little")
        return len(word) == 8

    def set_registers(thread: int, _: int) -> bool:
        for number, value in starts[tid].general.items():
            libdw.set_registers(thread, number, 1, byref(ctypes.c_uint64(value)))
        libdw.set_program_counter(thread, starts[tid].program_counter)
        return True

    source = libdw.ThreadSource(
        next_thread=libdw.NextThread(lambda *_: tid),  # libdw asks until it gets the thread that it is to walk.
        read_word=libdw.ReadWord(read_word),
        set_registers=libdw.SetRegisters(set_registers),
    )
    stacks = {}
    with memory_of(pid) as read, _session(pid) as session:
        libdw.check(0 if libdw.attach_source(session, None, pid, byref(source), None) else -1)
        for tid in starts:
            stacks[tid] = _addresses(session, tid, space)
    return stacks


@contextlib.contextmanager
def _session(pid: int) -> Iterator[int]:
    session = libdw.begin()
    try:
        libdw.check(libdw.report_process(session, pid))
        libdw.check(libdw.report_end(session, None, None))
        yield session
    finally:
        libdw.end(session)


def _addresses(session: int, tid: int, space: AddressSpace) -> list[int]:
    addresses: list[int] = []
    address, stack_pointer = ctypes.c_uint64(), ctypes.c_uint64()
    to_address, to_stack_pointer = byref(address), byref(stack_pointer)
    previous = None
    may_guess, rbp = space.uses_musl and not IS_ARM, ctypes.c_uint64()

    def on_frame(frame: int, _: int) -> int:
        nonlocal previous
        if not libdw.frame_address(frame, to_address, None):
            return _STOP
        libdw.frame_register(frame, STACK_POINTER, to_stack_pointer)
        # Without unwind tables, as in musl, libdw may give one frame for ever.
        if previous == (address.value, stack_pointer.value) or len(addresses) == _MOST_FRAMES:
            return _STOP
        if may_guess:
            # Without them it also takes RBP for a frame pointer. musl keeps none, so that would skip the culprit.
            if addresses and space.is_in_musl(addresses[-1]) and stack_pointer.value == rbp.value + 16:
                return _STOP
            libdw.frame_register(frame, _RBP, byref(rbp))
        previous = address.value, stack_pointer.value
        addresses.append(address.value)
        return _GO_ON

    # Its status says nothing: a stack's proper end may be reported as an error.
    libdw.each_frame(session, tid, libdw.OnFrame(on_frame), None)
    return addresses
