"""Reads the Python frames of a process that runs the same interpreter as this one, without running any of its code.

pystack reads any version on Linux, and is asked about the others. But it garbles names and paths that are not ASCII,
rounds floats, hides bytes and what closures share, and copies whole mappings of memory to read a word of each.
"""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from types import CodeType
from typing import NamedTuple

from ...analysis.blame import is_runner, is_third_party
from ...installation import IS_FREE_THREADED
from ...model import Frame
from .layout import HEADER, POINTER_BITS, WORD, Layout, own_layout
from .objects import Objects, Unreadable
from .variables import main_task, suspended_frames, with_variables

_FRAMES_WITH_VALUES = 6
# These end a walk through lists that damage has turned into circles.
_MOST_THREADS = 10_000
_MOST_FRAMES = 100_000
_LONGEST_NAME = 4096
_LONGEST_LINE_TABLE = 1 << 22
# These files mark the frames that the interpreter pushes for itself where C calls it, and to finish an `__init__`.
_ENTRY_FILE, _CLEANUP_FILE = "<shim>", "__init__"


class PythonFrame(NamedTuple):
    frame: Frame | None  # None for the interpreter's own shim frames
    #: This is the last of the frames that belong to one C call of the interpreter loop.
    is_entry: bool


PythonStacks = dict[int, list[PythonFrame]]


class Interpreter(NamedTuple):
    stacks: PythonStacks
    #: The threads that hold a GIL. None when that is not known.
    gil_holders: tuple[int, ...] | None = None
    #: The garbage collector is at work.
    collecting: bool = False
    #: For each running event loop, the coroutines that its main task is suspended in, innermost first.
    awaiting: tuple[tuple[Frame, ...], ...] = ()


class _Code(NamedTuple):
    name: str
    file: str
    first_line: int
    line_table: bytes


def read_interpreter(read: Callable[[int, int], bytes], shift: int, with_locals: bool) -> Interpreter | None:
    """Read all threads, or return None if there are subinterpreters.

    `read` takes an address and a size. `shift` is how far from ours the other process has loaded the interpreter.
    """
    return _Reader(Objects(read), own_layout(), with_locals).interpreter(shift)


class _Reader:
    def __init__(self, objects: Objects, layout: Layout, with_locals: bool) -> None:
        self._objects, self._layout, self._with_locals = objects, layout, with_locals
        self._codes: dict[int, _Code | None] = {}
        self._awaiting: list[tuple[Frame, ...]] = []

    def interpreter(self, shift: int) -> Interpreter | None:
        objects, layout = self._objects, self._layout
        newest, main = (objects.word(layout.interpreters + shift + offset) for offset in (0, WORD))
        if not main:  # It has not started yet, or has shut down.
            return Interpreter({})
        if newest != main:
            return None
        threads = dict(self._threads(main))
        stacks = {threads[thread]: stack for thread in threads if (stack := self._stack(thread))}
        holders = None
        if layout.gil_holder is not None:
            gil = layout.gil_holder + (main if sys.version_info >= (3, 12) else shift)
            is_locked = objects.number(gil + WORD) == 1
            holders = tuple(tid for thread, tid in threads.items() if is_locked and thread == objects.word(gil))
        collecting = layout.collecting is not None and objects.number(main + layout.collecting) == 1
        return Interpreter(stacks, holders if threads else None, collecting, tuple(self._awaiting))

    def _threads(self, interpreter: int) -> Iterator[tuple[int, int]]:
        """Yield the address of each thread's state in the interpreter, and the kernel's id of that thread."""
        word, layout = self._objects.word, self._layout
        thread = word(interpreter + layout.first_thread)
        for _ in range(_MOST_THREADS):
            if not thread:
                return
            with contextlib.suppress(Unreadable):  # It has not started yet, or has ended.
                ident = thread + layout.thread_pthread
                native_id = ident if layout.pthread_id is None else word(ident) + layout.pthread_id
                yield thread, self._objects.number(native_id)
            thread = word(thread + WORD)

    def _stack(self, thread: int) -> list[PythonFrame]:
        addresses, stack = [], []
        with contextlib.suppress(Unreadable):  # A damaged stack is shown as far as it is whole.
            for address in self._frame_addresses(thread):
                stack.append(self._frame(address))
                addresses.append(address)
        with contextlib.suppress(Unreadable):
            self._note_awaiting(stack, addresses)
        # The user's own frames come first. Failing those, a test file may be installed.
        candidates = {n: entry.frame for n, entry in enumerate(stack) if entry.frame and not is_runner(entry.frame)}
        own = [n for n, frame in candidates.items() if not is_third_party(frame)]
        for n in own[:_FRAMES_WITH_VALUES] or list(candidates)[-_FRAMES_WITH_VALUES:]:
            frame = with_variables(candidates[n], addresses[n], self._objects, self._layout, self._with_locals)
            stack[n] = stack[n]._replace(frame=frame)
        return stack

    def _note_awaiting(self, stack: list[PythonFrame], addresses: list[int]) -> None:
        objects, layout = self._objects, self._layout
        pairs = zip(stack, addresses, strict=True)
        tasks = (main_task(entry.frame, address, objects, layout) for entry, address in pairs if entry.frame)
        frames = []
        if task := next(filter(None, tasks), None):
            for address in suspended_frames(task, set(addresses), objects, layout):
                if frame := self._frame(address).frame:
                    frames.append(with_variables(frame, address, objects, layout, self._with_locals))
        if frames:
            self._awaiting.append(tuple(reversed(frames)))

    def _frame_addresses(self, thread: int) -> Iterator[int]:
        address = thread
        for offset in self._layout.thread_frame:
            address = self._objects.word(address + offset)
        for _ in range(_MOST_FRAMES):
            if not address:
                return
            yield address
            address = self._objects.word(address + self._layout.frame_caller)

    def _frame(self, address: int) -> PythonFrame:
        objects, layout = self._objects, self._layout
        code_address = objects.word(address + layout.frame_code) & POINTER_BITS
        if code_address not in self._codes:
            self._codes[code_address] = self._code(code_address)
        code = self._codes[code_address]
        if code is None or code.file in (_ENTRY_FILE, _CLEANUP_FILE):
            return PythonFrame(None, is_entry=code is None or code.file == _ENTRY_FILE)
        # Python 3.10 calls its loop for every frame, and 3.11 has a flag in place of an entry frame.
        is_entry = sys.version_info < (3, 11)
        if sys.version_info[:2] == (3, 11):
            is_entry = bool(objects.number(address + layout.frame_variables - 4) & 0xFF)
        line = _line(code.line_table, code.first_line, self._position(address, code_address))
        return PythonFrame(Frame("python", code.name, code.file, line), is_entry)

    def _code(self, address: int) -> _Code | None:
        objects, layout = self._objects, self._layout.code
        if not address or objects.type_name(address) != "code":
            return None
        return _Code(
            objects.text(objects.word(address + layout.name), _LONGEST_NAME),
            objects.text(objects.word(address + layout.file), _LONGEST_NAME),
            objects.number(address + layout.first_line),
            objects.data(objects.word(address + layout.line_table), _LONGEST_LINE_TABLE),
        )

    def _position(self, frame: int, code: int) -> int:
        """Return the position of a frame's current instruction in its code, in bytes."""
        objects, field = self._objects, frame + self._layout.frame_instruction
        if sys.version_info < (3, 11):
            return 2 * objects.number(field)
        instruction, start = objects.word(field), code + CodeType.__basicsize__
        if IS_FREE_THREADED and sys.version_info >= (3, 14):  # Each thread may run a copy of its own.
            copies, size = objects.word(start - WORD), 2 * objects.word(code + HEADER)
            count = min(objects.word(copies), _MOST_THREADS)
            starts = (objects.word(copies + WORD * n) for n in range(1, count + 1))
            start = next((copy for copy in starts if 0 <= instruction - copy < size), start)
        return instruction - start


@functools.lru_cache(maxsize=4096)
def _line(table: bytes, first_line: int, position: int) -> int | None:
    # The table's format changes with each version, so our own interpreter reads it.
    code = _line.__wrapped__.__code__.replace(co_linetable=table, co_firstlineno=max(first_line, 0))
    return next((line or None for start, end, line in code.co_lines() if start <= max(position, 0) < end), None)
