"""Stacks as an unwinder gives them: with the signal handlers still on top, and Python frames apart."""

from __future__ import annotations

from typing import NamedTuple

from ....model import Frame

#: gdb takes minutes over a whole stack overflow.
MOST_GDB_FRAMES = 2000


class RawFrame(NamedTuple):
    address: int
    frame: Frame
    #: The unwinder took the name from debug information, so the symbol table has nothing to correct.
    exact_name: bool = False


class SystemCall(NamedTuple):
    number: int
    #: The first four.
    arguments: tuple[int, ...]


#: Thread id -> frames, innermost first.
NativeStacks = dict[int, list[RawFrame]]
