"""The types of native stacks as an unwinder gives them, with the signal handlers still on top."""

from __future__ import annotations

from typing import NamedTuple

from ....model import Frame
from ..libc import IS_ARM

#: gdb would take minutes over a whole stack overflow.
MOST_GDB_FRAMES = 2000
#: This is DWARF's number for the stack pointer.
STACK_POINTER = 31 if IS_ARM else 7


class RawFrame(NamedTuple):
    address: int
    frame: Frame
    #: The unwinder took the name from debug information, so the symbol table has nothing to correct.
    exact_name: bool = False


class Registers(NamedTuple):
    program_counter: int
    #: The keys are DWARF's numbers. Registers that are not known are left out.
    general: dict[int, int]


class SystemCall(NamedTuple):
    number: int
    #: Only the first four arguments are kept.
    arguments: tuple[int, ...]


#: This maps each thread's id to its frames, innermost first.
NativeStacks = dict[int, list[RawFrame]]
