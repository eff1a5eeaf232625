"""Finds where the interpreter keeps its threads, frames and variables.

The offsets change with each version and build of Python. This process runs the same interpreter as the tests, so it
finds them by looking for its own threads, frames and variables in its own memory.
"""

# ruff: noqa: TID253 (This never runs in a process of the tests.)
from __future__ import annotations

import ctypes
import functools
import gc
import pathlib
import struct
import sys
import threading
from collections.abc import Generator
from types import CodeType
from typing import NamedTuple

from ...installation import IS_FREE_THREADED

WORD = 8
#: The size of every object's header.
HEADER = object.__basicsize__
#: From Python 3.14 on, the low bits of a frame's references are flags.
POINTER_BITS = ~3
_SEARCHED = 1024
# The interpreter's state begins with tables of up to 7 KiB.
_SEARCHED_STATE = 1 << 14
_UNKNOWN = "this interpreter is laid out in an unknown way"


class CodeLayout(NamedTuple):
    name: int
    file: int
    first_line: int
    line_table: int
    variable_names: int
    #: Python 3.10 keeps the variables that closures share apart from the others.
    cell_names: int | None
    #: The count of keyword-only arguments stands two numbers further on.
    argument_count: int
    flags: int


class Layout(NamedTuple):
    #: The address of the pointer to the newest interpreter. That to the main one follows it.
    interpreters: int
    #: The address of a function of the interpreter, which tells where its file is loaded.
    anchor: int
    first_thread: int
    collecting: int | None
    #: Where the GIL's last holder is kept, followed by the flag "locked". Before 3.12 this is an address, and from
    #: then on an offset in the interpreter.
    gil_holder: int | None
    thread_pthread: int
    #: None on Windows, where a thread's ident is the kernel's id and not an address.
    pthread_id: int | None
    #: The pointers to follow from a thread to its innermost frame.
    thread_frame: tuple[int, ...]
    frame_caller: int
    frame_code: int
    frame_instruction: int
    frame_variables: int
    code: CodeLayout
    #: Where a coroutine holds its frame or, in Python 3.10, the pointer to it.
    coroutine_frame: int
    #: The offset of a coroutine's state, and its value during an `await`. None in Python 3.10.
    coroutine_state: tuple[int, int] | None


@functools.cache
def own_layout() -> Layout:
    """Return this interpreter's layout, or raise LookupError if it is built in an unknown way."""
    return _probe(object(), 2, 3, 4, 5, 6, 7)


@functools.cache
def offset_of_path_parts() -> int:
    """Return where a `pathlib` path keeps the list of its parts. Its text is only made when somebody asks for it."""
    path = pathlib.PurePath("folder", "file")
    parts = getattr(path, "_raw_paths" if sys.version_info >= (3, 12) else "_parts", None)
    return _offset(id(path), id(parts), type(path).__basicsize__)


def _probe(a: object, b: int, c: int, d: int, e: int, f: int, g: int) -> Layout:
    """Search for the offsets. The first argument is found by its address, and their count by its unusual value."""
    runtime = ctypes.addressof(ctypes.c_char.in_dll(ctypes.pythonapi, "_PyRuntime"))
    interpreter, thread = _call("PyInterpreterState_Main"), _call("PyThreadState_Get")
    frame, code = _frame_address(1), _probe.__code__
    coroutine_frame, coroutine_state = _coroutine_layout()
    ident, native_id = threading.get_ident(), threading.get_native_id()
    return Layout(
        interpreters=runtime + _offset(runtime, interpreter, _SEARCHED_STATE),
        anchor=ctypes.cast(ctypes.pythonapi.PyThreadState_Get, ctypes.c_void_p).value or 0,
        first_thread=_offset(interpreter, thread, _SEARCHED_STATE),
        collecting=_offset_of_collecting(interpreter),
        gil_holder=_gil_holder(runtime, interpreter, thread),
        thread_pthread=_offset(thread, ident, size=ctypes.sizeof(ctypes.c_ulong)),
        pthread_id=None if ident == native_id else _offset(ident, native_id, size=4),
        thread_frame=_path_to_frame(thread),
        frame_caller=_offset(frame, _frame_address(2)),
        frame_code=_offset(frame, id(code)),
        frame_instruction=_offset_of_instruction(frame, code),
        frame_variables=_offset(frame, id(a)),
        code=_code_layout(code),
        coroutine_frame=coroutine_frame,
        coroutine_state=coroutine_state,
    )


def _code_layout(code: CodeType) -> CodeLayout:
    address = id(code)
    file = _offset(address, id(code.co_filename))
    if sys.version_info >= (3, 11):
        names, cells = file - 2 * WORD, None  # That tuple has no attribute by which to find it.
    else:
        names = _offset(address, id(code.co_varnames))
        cells = names + 2 * WORD
    if _word(_word(address + names) + tuple.__basicsize__) != id(code.co_varnames[0]):
        raise LookupError(_UNKNOWN)
    return CodeLayout(
        name=_offset(address, id(code.co_name)),
        file=file,
        first_line=_offset(address, code.co_firstlineno, size=4, start=HEADER + WORD),
        line_table=_offset(address, id(code.co_linetable)),
        variable_names=names,
        cell_names=cells,
        argument_count=_offset(address, code.co_argcount, size=4, start=HEADER),
        flags=_offset(address, code.co_flags, size=4, start=HEADER),
    )


class _Pause:
    def __await__(self) -> Generator[None]:
        yield


def _coroutine_layout() -> tuple[int, tuple[int, int] | None]:
    """Step a coroutine through its four states. The one byte that differs in all of them holds the state."""
    frames, states = [], []

    def look() -> None:
        states.append(ctypes.string_at(id(coroutine), type(coroutine).__basicsize__))

    async def probe() -> None:
        frames.append(_frame_address(1))
        look()
        await _Pause()

    coroutine = probe()
    look()
    coroutine.send(None)
    look()
    if sys.version_info < (3, 11):
        return _offset(id(coroutine), frames[0]), None
    coroutine.close()
    look()
    frame = frames[0] - id(coroutine)
    found = [offset for offset in range(HEADER, frame) if len({state[offset] for state in states}) == len(states)]
    if not found:
        raise LookupError(_UNKNOWN)
    return frame, (found[-1], states[2][found[-1]])


def _call(name: str) -> int:
    return int(ctypes.PYFUNCTYPE(ctypes.c_void_p)((name, ctypes.pythonapi))())


def _word(address: int) -> int:
    return ctypes.c_uint64.from_address(address).value


def _frame_address(depth: int) -> int:
    # From Python 3.11 on, a frame object only points to the frame that the interpreter runs.
    address = id(sys._getframe(depth))
    return _word(address + HEADER + WORD) if sys.version_info >= (3, 11) else address


def _offset(address: int, value: int, within: int = _SEARCHED, size: int = WORD, start: int = 0) -> int:
    for offset in range(start, within, size):
        found = int.from_bytes(ctypes.string_at(address + offset, size), "little")
        if value == found or (size == WORD and value == found & POINTER_BITS):
            return offset
    raise LookupError(_UNKNOWN)


def _path_to_frame(thread: int) -> tuple[int, ...]:
    if sys.version_info[:2] in ((3, 11), (3, 12)):  # These go by way of a structure on the C stack.
        return 7 * WORD, WORD if sys.version_info < (3, 12) else 0
    # The words are read here, because in a function that this one calls the innermost frame would be another.
    words = list((ctypes.c_uint64 * 32).from_address(thread))
    return (words.index(_frame_address(1)) * WORD,)


def _offset_of_instruction(frame: int, code: CodeType) -> int:
    # Python 3.10 keeps the number of the current instruction, and later versions keep its address.
    if sys.version_info < (3, 11):
        return _offset(frame, sys._getframe(1).f_lasti // 2, size=4, start=HEADER + WORD)
    start = id(code) + CodeType.__basicsize__
    for offset in range(0, 16 * WORD, WORD):
        if 0 <= _word(frame + offset) - start < len(code.co_code):
            return offset
    raise LookupError(_UNKNOWN)


def _gil_holder(runtime: int, interpreter: int, thread: int) -> int | None:
    if IS_FREE_THREADED:
        return None
    held = struct.pack("QQi", round(sys.getswitchinterval() * 1e6), thread, 1)
    if sys.version_info >= (3, 12):
        return ctypes.string_at(interpreter, _SEARCHED_STATE).index(held) + WORD
    return runtime + ctypes.string_at(runtime, _SEARCHED).index(held) + WORD


def _offset_of_collecting(interpreter: int) -> int | None:
    """Find the one number that is 1 during a collection, and 0 before and after it."""
    state = (ctypes.c_int * ((_SEARCHED_STATE if sys.version_info >= (3, 11) else _SEARCHED) // 4)).from_address(
        interpreter
    )
    seen = [list(state)]
    gc.callbacks.append(lambda phase, info: seen.append(list(state)))
    gc.collect(0)
    gc.callbacks.pop()
    seen.append(list(state))
    found = [index * 4 for index, values in enumerate(zip(*seen, strict=True)) if values == (0, 1, 1, 0)]
    return found[0] if len(found) == 1 else None
