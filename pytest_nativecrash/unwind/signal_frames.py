"""Finds where a signal interrupted a thread, and what the kernel saved of that moment."""

from __future__ import annotations

import os
import struct
from typing import NamedTuple

from ..system import procfs
from .stacks import RawFrame
from .symbols import AddressSpace

# The code that a handler returns into. Its name needs libc's debug files; its bytes do not.
_TRAMPOLINES = (
    bytes.fromhex("48c7c00f0000000f05"),  # x86-64: mov $15, %rax; syscall
    bytes.fromhex("681180d2010000d4"),  # AArch64: mov x8, #139; svc #0
)
# x86-64: the trampoline's address, then ucontext_t up to RSP, RIP, EFLAGS, segments, ERR, TRAPNO, OLDMASK, CR2.
_SIGNAL_FRAME = struct.Struct("<QQQ24x120xQQ24xQ8xQ")
_PAGE_FAULT = 14
_HANDLER_STACK = 1 << 18


class Context(NamedTuple):
    stack_pointer: int
    program_counter: int
    #: Set only after a page fault: other traps leave a stale or zero address, which would pass for null.
    fault_address: int | None


def trampoline_addresses(pid: int, addresses: set[int]) -> set[int]:
    return {address for address in addresses if procfs.read_memory(pid, address, 9).startswith(_TRAMPOLINES)}


def context_at(tid: int, sp: int | None, frames: list[RawFrame], index: int, space: AddressSpace) -> Context | None:
    """The registers saved under the trampoline `frames[index]`. `sp` is where the thread's stack is now."""
    if sp is None or os.uname().machine != "x86_64":
        return None
    stack = procfs.read_memory(tid, sp, _HANDLER_STACK)
    interrupted = frames[index + 1].address if index + 1 < len(frames) else None
    marker = frames[index].address.to_bytes(8, "little")
    position = -1
    while 0 <= (position := stack.find(marker, position + 1)) <= len(stack) - _SIGNAL_FRAME.size:
        _, flags, link, saved_sp, pc, trap, address = _SIGNAL_FRAME.unpack_from(stack, position)
        # An unwinder gives up at a jump to nowhere, so there is then no next frame to compare with.
        if flags < 8 and not link and (pc == interrupted or not space.code_at(pc)):
            return Context(saved_sp, pc, address if trap == _PAGE_FAULT else None)
    return None
