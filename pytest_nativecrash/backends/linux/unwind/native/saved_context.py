"""Finds a signal's frame by searching the stack, for a C library whose own frames cannot be unwound."""

from __future__ import annotations

import re
import struct
from typing import NamedTuple

from ... import procfs
from ...libc import IS_ARM
from ..signal_frames import trampoline_addresses
from .registers import STACK_POINTER, Registers

# x86-64: the trampoline's address, then ucontext_t with its flags, no link, the signal stack, 18 registers, and
# the code segment of every 64-bit program.
_SIGNAL_FRAME = re.compile(rb"(?=.{6}\0\0[\0-\7]\0{15}.{168}\x33\0)", re.DOTALL)
_REGISTERS = struct.Struct("<Q40x17Q")
#: DWARF's numbers for R8 to R15, RDI, RSI, RBP, RBX, RDX, RAX, RCX and RSP, which is the kernel's order.
_NUMBERS = (8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7)
#: Our handlers need less. Further up, what looks like a signal's frame is left over from an earlier one.
_HANDLER_STACK = 1 << 12


class Saved(NamedTuple):
    trampoline: int
    registers: Registers


def signal_frames_above(tid: int) -> list[Saved]:
    """Innermost first. There are two when a library's own handler for a fault has aborted or exited."""
    stack_pointer = procfs.stack_pointer(tid)
    inner = None if stack_pointer is None or IS_ARM else _nearest(tid, stack_pointer)
    if inner is None:
        return []
    outer = procfs.fatal_signal_blocked(tid) and _nearest(tid, inner.registers.general[STACK_POINTER])
    return [inner, outer] if outer else [inner]


def _nearest(tid: int, stack_pointer: int) -> Saved | None:
    stack = procfs.read_memory(tid, stack_pointer, _HANDLER_STACK)
    for found in _SIGNAL_FRAME.finditer(stack):
        trampoline, *general, program_counter = _REGISTERS.unpack_from(stack, found.start())
        if trampoline_addresses(tid, {trampoline}):
            return Saved(trampoline, Registers(program_counter, dict(zip(_NUMBERS, general, strict=True))))
    return None
