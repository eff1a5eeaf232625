"""Walks a suspended process's native stacks, names their frames and writes minidumps, with Windows' own dbghelp."""

from __future__ import annotations

import functools
import importlib
import re
import struct
from collections.abc import Iterator
from dataclasses import replace
from typing import IO, Any

from ...demangle import demangle
from ...model import Frame
from ...process.stdlib import ctypes, os
from .api import BOOL, DWORD, HANDLE, POINTER, QWORD, TEXT, Context, checked, load
from .process import Fault, Module, Process, module_at

#: A walk through a whole stack overflow would take too long.
MOST_FRAMES = 4000

# These are SYMOPT_ UNDNAME, DEFERRED_LOADS, LOAD_LINES, FAIL_CRITICAL_ERRORS, EXACT_SYMBOLS and NO_PROMPTS.
_OPTIONS = 0x2 | 0x4 | 0x10 | 0x200 | 0x400 | 0x80000
_MACHINE_AMD64, _FLAT_ADDRESS = 0x8664, 3
_TAG_FUNCTION, _FLAG_EXPORT = 5, 0x200
_SYMBOL_HEADER_BYTES, _LONGEST_NAME = 88, 2000
_CHAINED_UNWIND_INFO, _LONGEST_CHAIN = 0x20, 32
# These are MiniDumpWith DataSegs, UnloadedModules and ThreadInfo. The second adds PrivateReadWriteMemory.
_DUMP_STACKS = 0x1 | 0x20 | 0x1000
_DUMP_HEAPS = _DUMP_STACKS | 0x200
# MSVC puts the names that it makes up, such as `anonymous namespace', between two different quotes.
_MADE_UP_NAME = re.compile(r"`([^`']*)'")

_ReadMemory = ctypes.CFUNCTYPE(BOOL, HANDLE, QWORD, POINTER, DWORD, POINTER)


class _Address(ctypes.Structure):
    _fields_ = (("offset", QWORD), ("_segment", ctypes.c_uint16), ("mode", ctypes.c_int))


class _StackFrame(ctypes.Structure):
    """A STACKFRAME64. Its last part has grown with the versions of Windows, and gets more room than any needs."""

    _fields_ = (
        ("pc", _Address),
        ("_return", _Address),
        ("frame", _Address),
        ("stack", _Address),
        ("_rest", QWORD * 64),
    )


class _Symbol(ctypes.Structure):
    """A SYMBOL_INFOW with room for its name."""

    _fields_ = (
        ("header_size", DWORD),
        ("_type_to_index", DWORD * 6),
        ("size", DWORD),
        ("_module", QWORD),
        ("flags", DWORD),
        ("_value", QWORD),
        ("address", QWORD),
        ("_register_and_scope", DWORD * 2),
        ("tag", DWORD),
        ("_name_length", DWORD),
        ("name_room", DWORD),
        ("name", ctypes.c_wchar * _LONGEST_NAME),
    )


class _Line(ctypes.Structure):
    """An IMAGEHLP_LINEW64."""

    _fields_ = (("size", DWORD), ("_key", POINTER), ("number", DWORD), ("file", TEXT), ("_address", QWORD))


@functools.cache
def _library() -> Any:
    return load(
        "dbghelp",
        MiniDumpWriteDump=(BOOL, HANDLE, DWORD, HANDLE, DWORD, POINTER, POINTER, POINTER),
        StackWalk64=(BOOL, DWORD, HANDLE, HANDLE, POINTER, POINTER, POINTER, POINTER, POINTER, POINTER),
        SymAddrIncludeInlineTrace=(DWORD, HANDLE, QWORD),
        SymCleanup=(BOOL, HANDLE),
        SymFromAddrW=(BOOL, HANDLE, QWORD, POINTER, POINTER),
        SymFromInlineContextW=(BOOL, HANDLE, QWORD, DWORD, POINTER, POINTER),
        SymFunctionTableAccess64=(POINTER, HANDLE, QWORD),
        SymGetLineFromAddrW64=(BOOL, HANDLE, QWORD, POINTER, POINTER),
        SymGetLineFromInlineContextW=(BOOL, HANDLE, QWORD, DWORD, QWORD, POINTER, POINTER),
        SymInitializeW=(BOOL, HANDLE, TEXT, BOOL),
        SymQueryInlineTrace=(BOOL, HANDLE, QWORD, DWORD, QWORD, QWORD, POINTER, POINTER),
    )


class Unwinder:
    """A session of dbghelp with one process. The library is not thread-safe, so only one may be at work at a time."""

    def __init__(self, process: Process, modules: list[Module]) -> None:
        self._process, self._modules, self._api = process, modules, _library()
        self._named: dict[tuple[int, bool], list[Frame]] = {}
        self._earlier_options = self._api.SymGetOptions()
        self._api.SymSetOptions(_OPTIONS)
        # With no path of ours, dbghelp would ask the servers in _NT_SYMBOL_PATH.
        folders = dict.fromkeys(os.path.dirname(module.path) for module in modules)
        checked(self._api.SymInitializeW(process.handle, ";".join(folders), True))

    def close(self) -> None:
        self._api.SymCleanup(self._process.handle)
        self._api.SymSetOptions(self._earlier_options)

    def stack(self, thread: int, registers: Context) -> list[Frame]:
        """Return the frames of the thread with that handle, innermost first."""
        frames = []
        for depth, address in enumerate(self._addresses(thread, Context.aligned(bytes(registers)))):
            key = address, depth > 0
            if key not in self._named:
                self._named[key] = self._frames_at(*key)
            frames += self._named[key]
        return frames

    def _addresses(self, thread: int, context: Context) -> Iterator[int]:
        api, process = self._api, self._process
        if not process.read(context.rip, 1):  # A call has gone astray, and its return address is still on top.
            yield context.rip
            context.rip, context.rsp = process.number(context.rsp), context.rsp + 8
        pc, base, top = (_Address(value, 0, _FLAT_ADDRESS) for value in (context.rip, context.rbp, context.rsp))
        frame = _StackFrame(pc=pc, frame=base, stack=top)
        state = ctypes.byref(frame), ctypes.byref(context)
        callbacks = _ReadMemory(self._read_memory), api.SymFunctionTableAccess64, api.SymGetModuleBase64, None
        for _ in range(MOST_FRAMES):
            if not (api.StackWalk64(_MACHINE_AMD64, process.handle, thread, *state, *callbacks) and frame.pc.offset):
                return
            yield frame.pc.offset
            if not module_at(self._modules, frame.pc.offset):  # With no unwind table, all further frames are guesses.
                return

    def _read_memory(self, _: int, address: int, buffer: int, size: int, count: int | None) -> bool:
        """Serve the walk's many small reads from the pages that have been read already."""
        data = self._process.read(address, size)
        ctypes.memmove(buffer, data, len(data))
        if count:
            DWORD.from_address(count).value = len(data)
        return bool(data) or not size

    def _frames_at(self, address: int, is_return: bool) -> list[Frame]:
        """Return the frame at an address, after those of the functions that were inlined there."""
        module = module_at(self._modules, address)
        if module is None:
            return [Frame(offset=hex(address))]
        place = Frame(library=module.path, offset=hex(address - module.base))
        # A call that never returns may be the last instruction of its function.
        inside = address - is_return
        symbol, line = _Symbol(_SYMBOL_HEADER_BYTES, name_room=_LONGEST_NAME), _Line(ctypes.sizeof(_Line))
        api, process = self._api, self._process.handle
        for_symbol = ctypes.byref(QWORD()), ctypes.byref(symbol)
        for_line = ctypes.byref(DWORD()), ctypes.byref(line)

        def named(has_name: bool, has_line: bool) -> Frame:
            frame = replace(place, function=_readable(symbol.name)) if has_name else place
            # The compiler marks code that belongs to no line with a number from 0xF00000 on.
            return replace(frame, file=line.file, line=line.number) if has_line and line.number < 0xF00000 else frame

        frames = [
            named(
                api.SymFromInlineContextW(process, inside, inlined, *for_symbol),
                api.SymGetLineFromInlineContextW(process, inside, inlined, 0, *for_line),
            )
            for inlined in self._inline_contexts(inside)
        ]
        has_name = self._find_function(inside, module, symbol)
        return [*frames, named(has_name, has_name and api.SymGetLineFromAddrW64(process, inside, *for_line))]

    def _inline_contexts(self, address: int) -> range:
        api, process, first = self._api, self._process.handle, DWORD()
        count = api.SymAddrIncludeInlineTrace(process, address)
        results = ctypes.byref(first), ctypes.byref(DWORD())
        if count and api.SymQueryInlineTrace(process, address, 0, address, address, *results):
            return range(first.value, first.value + count)
        return range(0)

    def _find_function(self, address: int, module: Module, symbol: _Symbol) -> bool:
        """Fill `symbol` with the function that holds the address, and tell whether one is known.

        With no PDB, dbghelp offers the nearest export. That is right only if it is where the function begins.
        """

        def look_up(at: int) -> bool:
            return bool(self._api.SymFromAddrW(self._process.handle, at, ctypes.byref(QWORD()), ctypes.byref(symbol)))

        has_true_size = look_up(address) and symbol.tag == _TAG_FUNCTION and not symbol.flags & _FLAG_EXPORT
        if has_true_size and 0 <= address - symbol.address < symbol.size:
            return True
        start = self._start_of_function(address, module) or address
        return look_up(start) and symbol.address == start

    def _start_of_function(self, address: int, module: Module) -> int | None:
        """Ask the unwind table, which has the bounds of every function that calls another."""
        entry = self._api.SymFunctionTableAccess64(self._process.handle, address)
        data = ctypes.string_at(entry, 12) if entry else b""
        for _ in range(_LONGEST_CHAIN):
            if len(data) < 12:
                break
            start, _, unwind_info = struct.unpack("III", data)
            flags, _, code_count, _ = self._process.read(module.base + unwind_info, 4).ljust(4, b"\0")
            if not flags & _CHAINED_UNWIND_INFO:
                return int(module.base + start)
            # This is a part that was split off. The entry of its function follows the codes, which come in pairs.
            data = self._process.read(module.base + unwind_info + 4 + (code_count + 1) // 2 * 4, 12)
        return None


def _readable(name: str) -> str:
    name = demangle(name).replace("`anonymous namespace'", "(anonymous namespace)")
    return _MADE_UP_NAME.sub(lambda match: match[1].replace(" ", "_"), name)


def write_minidump(process: Process, fault: Fault | None, file: IO[bytes], with_heaps: bool) -> None:
    exception = None
    if fault:
        pointers = (QWORD * 2)(ctypes.addressof(fault.record), ctypes.addressof(fault.context))
        # This is a MINIDUMP_EXCEPTION_INFORMATION, which is packed. Its 0 says that the pointers are into our memory.
        exception = struct.pack("=IQi", fault.thread, ctypes.addressof(pointers), 0)
    handle = importlib.import_module("msvcrt").get_osfhandle(file.fileno())
    contents = _DUMP_HEAPS if with_heaps else _DUMP_STACKS
    checked(_library().MiniDumpWriteDump(process.handle, process.pid, handle, contents, exception, None, None))
