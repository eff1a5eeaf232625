"""Finds where a signal interrupted a thread, and what the kernel saved of that moment."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import NamedTuple

from .. import procfs
from ..libc import IS_ARM
from .stacks import RawFrame
from .symbols import AddressSpace

# The code that a handler returns into. Its name needs libc's debug files; its bytes do not.
_TRAMPOLINES = (
    bytes.fromhex("48c7c00f0000000f05"),  # x86-64: mov $15, %rax; syscall
    bytes.fromhex("681180d2010000d4"),  # AArch64: mov x8, #139; svc #0
)
_HANDLER_STACK = 1 << 18

# The trampoline's address, then ucontext_t: flags, link, and further on RSP, RIP, TRAPNO and CR2.
_X86_64_FRAME = struct.Struct("<8xQQ24x120xQQ24xQ8xQ")
_X86_64_PAGE_FAULT = 14

# ucontext_t: flags, link, and further on the fault address, X30, SP and PC.
_AARCH64_FRAME = struct.Struct("<QQ160xQ240xQQQ16x")
# Records of a type and a size follow it. The vector registers come first; the syndrome only after a fault.
_AARCH64_VECTORS_SIZE = 528
_AARCH64_VECTORS = struct.pack("<II", 0x46508001, _AARCH64_VECTORS_SIZE)
_AARCH64_SYNDROME = struct.pack("<II", 0x45535201, 16)
# The syndrome's exception class: an instruction or data abort.
_AARCH64_PAGE_FAULTS = (0x20, 0x24)


class Context(NamedTuple):
    stack_pointer: int
    program_counter: int
    #: Set only after a page fault: other traps leave a stale or zero address, which would pass for null.
    fault_address: int | None
    #: Where the last call returns to, if nothing has run since it.
    return_address: int


def trampoline_addresses(pid: int, addresses: set[int]) -> set[int]:
    return {address for address in addresses if procfs.read_memory(pid, address, 9).startswith(_TRAMPOLINES)}


def context_at(tid: int, sp: int | None, frames: list[RawFrame], index: int, space: AddressSpace) -> Context | None:
    """The registers saved under the trampoline `frames[index]`. `sp` is where the thread's stack is now."""
    if sp is None:
        return None
    stack = procfs.read_memory(tid, sp, _HANDLER_STACK)
    contexts = _aarch64_contexts(stack) if IS_ARM else _x86_64_contexts(tid, stack, frames[index].address)
    interrupted = frames[index + 1].address if index + 1 < len(frames) else None
    for context in contexts:
        # An unwinder gives up at a jump to nowhere, so there is then no next frame to compare with.
        if context.program_counter == interrupted or not space.code_at(context.program_counter):
            return context
    return None


def _x86_64_contexts(tid: int, stack: bytes, trampoline: int) -> Iterator[Context]:
    for position in _positions(stack, trampoline.to_bytes(8, "little")):
        if position + _X86_64_FRAME.size > len(stack):
            return
        flags, link, sp, pc, trap, address = _X86_64_FRAME.unpack_from(stack, position)
        if flags < 8 and not link:
            pushed = int.from_bytes(procfs.read_memory(tid, sp, 8), "little")
            yield Context(sp, pc, address if trap == _X86_64_PAGE_FAULT else None, pushed)


def _aarch64_contexts(stack: bytes) -> Iterator[Context]:
    for position in _positions(stack, _AARCH64_VECTORS):
        if position < _AARCH64_FRAME.size:
            continue
        flags, link, address, x30, sp, pc = _AARCH64_FRAME.unpack_from(stack, position - _AARCH64_FRAME.size)
        if not flags and not link:
            record = stack[position + _AARCH64_VECTORS_SIZE :][:16]
            exception_class = int.from_bytes(record[8:], "little") >> 26 & 0x3F
            is_page_fault = record.startswith(_AARCH64_SYNDROME) and exception_class in _AARCH64_PAGE_FAULTS
            yield Context(sp, pc, address if is_page_fault else None, x30)


def _positions(stack: bytes, marker: bytes) -> Iterator[int]:
    position = -1
    while (position := stack.find(marker, position + 1)) >= 0:
        yield position
