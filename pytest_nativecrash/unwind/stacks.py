"""Stacks as an unwinder gives them: with the signal handlers still on top, and Python frames apart."""

from __future__ import annotations

from typing import NamedTuple

from ..model import Frame

#: gdb takes minutes over a whole stack overflow.
MOST_GDB_FRAMES = 2000


class RawFrame(NamedTuple):
    address: int
    frame: Frame
    #: The unwinder took the name from debug information, so the symbol table has nothing to correct.
    exact_name: bool = False


class PythonFrame(NamedTuple):
    frame: Frame | None  # None for the interpreter's own shim frames
    #: The outermost frame that one C call of the interpreter loop runs.
    is_entry: bool


#: Thread id -> frames, innermost first.
NativeStacks = dict[int, list[RawFrame]]
PythonStacks = dict[int, list[PythonFrame]]
