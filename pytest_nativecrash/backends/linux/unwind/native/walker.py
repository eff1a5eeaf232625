"""A thread's return addresses, from the unwind tables alone."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Iterator
from ctypes import byref
from typing import Any

from ... import procfs
from ...libc import IS_ARM
from ..dwarf import libdw
from ..symbols import AddressSpace
from .registers import STACK_POINTER, Registers

#: An 8 MiB stack of the smallest frames. It ends a walk that a damaged stack leads in a circle.
_MOST_FRAMES = 1 << 19
_GO_ON, _STOP = 0, 1
_RBP = 6


def walk_threads(pid: int, threads: list[int], space: AddressSpace) -> dict[int, list[int]]:
    """The caller holds the threads with ptrace."""
    with _session(pid) as session:
        libdw.check(libdw.attach_process(session, pid, True))
        return {tid: _addresses(session, tid, space) for tid in threads}


def walk_from(pid: int, registers: Registers, space: AddressSpace) -> list[int]:
    """For registers that no thread has now, such as those that a signal saved."""
    threads = iter([pid])

    def read_word(_session: int, address: int, result: Any, _: int) -> bool:
        word = procfs.read_memory(pid, address, 8)
        result[0] = int.from_bytes(word, "little")
        return len(word) == 8

    def set_registers(thread: int, _: int) -> bool:
        for number, value in registers.general.items():
            libdw.set_registers(thread, number, 1, byref(ctypes.c_uint64(value)))
        libdw.set_program_counter(thread, registers.program_counter)
        return True

    source = libdw.ThreadSource(
        next_thread=libdw.NextThread(lambda *_: next(threads, 0)),
        read_word=libdw.ReadWord(read_word),
        set_registers=libdw.SetRegisters(set_registers),
    )
    with _session(pid) as session:
        libdw.check(0 if libdw.attach_source(session, None, pid, byref(source), None) else -1)
        return _addresses(session, pid, space)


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
