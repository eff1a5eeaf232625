"""Finds where a signal interrupted a thread, from the registers that the kernel has saved on its stack."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from .. import procfs
from ..libc import IS_ARM
from .stacks import STACK_POINTER, RawFrame, Registers
from .symbols import AddressSpace

# A trampoline is the code that a handler returns into. Its name needs libc's debug files, but its bytes do not.
_TRAMPOLINES = (
    bytes.fromhex("48c7c00f0000000f05"),  # x86-64: mov $15, %rax; syscall
    bytes.fromhex("681180d2010000d4"),  # AArch64: mov x8, #139; svc #0
)
_HANDLER_STACK = 1 << 18
#: Our own handlers need less stack than this. Further up, what looks like a signal's frame is left from an earlier one.
_OWN_HANDLER_STACK = 1 << 12

# The trampoline's address comes first, and then ucontext_t: flags, link, 16 registers, RIP, TRAPNO and CR2.
_X86_64_FRAME = struct.Struct("<QQQ24x16QQ24xQ8xQ")
#: These are DWARF's numbers for R8 to R15, RDI, RSI, RBP, RBX, RDX, RAX, RCX and RSP, which is the kernel's order.
_X86_64_NUMBERS = (8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7)
_X86_64_PAGE_FAULT = 14

# This is ucontext_t: flags, link, the fault address, X0 to X30, SP and PC.
_AARCH64_FRAME = struct.Struct("<QQ160xQ32QQ16x")
# Records of a type and a size follow it. The vector registers come first, and the syndrome only after a fault.
_AARCH64_VECTORS_SIZE = 528
_AARCH64_VECTORS = struct.pack("<II", 0x46508001, _AARCH64_VECTORS_SIZE)
_AARCH64_SYNDROME = struct.pack("<II", 0x45535201, 16)
# These exception classes of the syndrome are an instruction abort and a data abort.
_AARCH64_PAGE_FAULTS = (0x20, 0x24)
_AARCH64_LINK_REGISTER = 30


class Context(NamedTuple):
    """What the kernel has saved of a thread at the moment of a signal."""

    registers: Registers
    #: This is set only after a page fault. Other traps leave a stale or zero address, which would pass for null.
    fault_address: int | None
    #: Where the last call returns to, if nothing has run since it.
    return_address: int
    #: Where the handler returns to. AArch64 keeps that in a register, and so it is 0 there.
    trampoline: int = 0

    @property
    def stack_pointer(self) -> int:
        return self.registers.general[STACK_POINTER]

    @property
    def program_counter(self) -> int:
        return self.registers.program_counter


def trampoline_addresses(pid: int, addresses: set[int]) -> set[int]:
    return {address for address in addresses if procfs.read_memory(pid, address, 9).startswith(_TRAMPOLINES)}


def context_at(tid: int, sp: int | None, frames: list[RawFrame], index: int, space: AddressSpace) -> Context | None:
    """Return the context that belongs to the trampoline `frames[index]`. The search starts at the address `sp`."""
    if sp is None:
        return None
    stack = procfs.read_memory(tid, sp, _HANDLER_STACK)
    places = _positions(stack, frames[index].address.to_bytes(8, "little"))
    interrupted = frames[index + 1].address if index + 1 < len(frames) else None
    for context in _aarch64_contexts(stack) if IS_ARM else _x86_64_contexts(tid, stack, places):
        # An unwinder gives up at a jump to nowhere, so there is then no next frame to compare with.
        if context.program_counter == interrupted or not space.code_at(context.program_counter):
            return context
    return None


def search_contexts(tid: int) -> list[Context]:
    """Find a thread's contexts, innermost first, where the C library's frames cannot be unwound as far as those.

    There are two when a library's own handler for a fault has aborted or exited.
    """

    def nearest(sp: int) -> Context | None:
        stack = procfs.read_memory(tid, sp, _OWN_HANDLER_STACK)
        contexts = _x86_64_contexts(tid, stack, range(0, len(stack), 8))
        return next((context for context in contexts if trampoline_addresses(tid, {context.trampoline})), None)

    sp = procfs.stack_pointer(tid)
    if sp is None or IS_ARM or not (inner := nearest(sp)):
        return []
    outer = procfs.fatal_signal_blocked(tid) and nearest(inner.stack_pointer)
    return [inner, outer] if outer else [inner]


def _x86_64_contexts(tid: int, stack: bytes, positions: Iterable[int]) -> Iterator[Context]:
    for position in positions:
        if position + _X86_64_FRAME.size > len(stack):
            return
        trampoline, flags, link, *general, pc, trap, address = _X86_64_FRAME.unpack_from(stack, position)
        if trampoline and flags < 8 and not link:
            registers = Registers(pc, dict(zip(_X86_64_NUMBERS, general, strict=True)))
            pushed = int.from_bytes(procfs.read_memory(tid, registers.general[STACK_POINTER], 8), "little")
            yield Context(registers, address if trap == _X86_64_PAGE_FAULT else None, pushed, trampoline)


def _aarch64_contexts(stack: bytes) -> Iterator[Context]:
    for position in _positions(stack, _AARCH64_VECTORS):
        if position < _AARCH64_FRAME.size:
            continue
        flags, link, address, *general, pc = _AARCH64_FRAME.unpack_from(stack, position - _AARCH64_FRAME.size)
        if not flags and not link:
            record = stack[position + _AARCH64_VECTORS_SIZE :][:16]
            exception_class = int.from_bytes(record[8:], "little") >> 26 & 0x3F
            is_page_fault = record.startswith(_AARCH64_SYNDROME) and exception_class in _AARCH64_PAGE_FAULTS
            registers = Registers(pc, dict(enumerate(general)))
            yield Context(registers, address if is_page_fault else None, general[_AARCH64_LINK_REGISTER])


def _positions(stack: bytes, marker: bytes) -> Iterator[int]:
    position = -1
    while (position := stack.find(marker, position + 1)) >= 0:
        yield position
