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


class PythonFrame(NamedTuple):
    frame: Frame | None  # None for the interpreter's own shim frames
    #: The last of the frames that belong to one C call of the interpreter loop.
    is_entry: bool


class SystemCall(NamedTuple):
    number: int
    #: The first four.
    arguments: tuple[int, ...]


#: Thread id -> frames, innermost first.
NativeStacks = dict[int, list[RawFrame]]
PythonStacks = dict[int, list[PythonFrame]]


class Interpreter(NamedTuple):
    stacks: PythonStacks
    #: The threads that hold a GIL. None when that is not known.
    gil_holders: tuple[int, ...] | None = None
    #: The garbage collector is at work.
    collecting: bool = False
    #: For each running event loop, the coroutines that its main task is suspended in, innermost first.
    awaiting: tuple[tuple[Frame, ...], ...] = ()
