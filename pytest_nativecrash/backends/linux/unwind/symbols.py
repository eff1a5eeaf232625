"""Finds the library, the offset and the function of an address, from ELF symbol tables."""

from __future__ import annotations

import bisect
import contextlib
import functools
import os
import re
import struct
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, BinaryIO

from elftools.common.exceptions import ELFError
from elftools.construct import ConstructError
from elftools.elf.elffile import ELFFile

from ....demangle import demangle
from ....model import Frame
from ..procfs import Mapping

if TYPE_CHECKING:
    from .debug_info import DebugInfo

_SYMBOL = struct.Struct("<IBBHQQ")
_VARIABLE, _FUNCTION, _INDIRECT_FUNCTION = 1, 2, 10
# Aliases, labels and data may lie between an address and the start of its function.
_SYMBOLS_TRIED = 64
_MOST_TAIL_CALLS = 8
_PAGE = os.sysconf("SC_PAGE_SIZE")
_MUSL = re.compile(r"/ld-musl-|musl[^/]*/(?:lib/)?libc\.so$")


#: This reads so many bytes at an address of another process. It returns fewer where the memory ends.
Read = Callable[[int, int], bytes]


@contextlib.contextmanager
def memory_of(pid: int) -> Iterator[Read]:
    """Keep a process's memory open for many small reads."""

    def read(address: int, size: int) -> bytes:
        try:
            return os.pread(memory.fileno(), size, address)
        except (OSError, OverflowError):
            return b""

    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        yield read


class AddressSpace:
    def __init__(self, mappings: list[Mapping]) -> None:
        self.code = [mapping for mapping in mappings if mapping.executable]
        self._starts = [mapping.start for mapping in self.code]
        self._opened: dict[str, Library | None] = {}
        self.libraries = tuple(dict.fromkeys(m.path for m in self.code if m.path.startswith("/")))
        self.uses_musl = any(_MUSL.search(path) for path in self.libraries)

    def code_at(self, address: int) -> Mapping | None:
        index = bisect.bisect_right(self._starts, address) - 1
        return self.code[index] if index >= 0 and address < self.code[index].end else None

    def is_in_musl(self, address: int) -> bool:
        mapping = self.code_at(address)
        return bool(mapping and _MUSL.search(mapping.path))

    def is_compiled_at_run_time(self, address: int) -> bool:
        mapping = self.code_at(address)
        return mapping is not None and not mapping.path.startswith(("/", "[v"))

    def place_of(self, address: int, is_return_address: bool) -> tuple[Library | None, Frame]:
        """Return the library if it can be read, and a frame with what its symbol table tells."""
        # After a call that never returns, the return address lies in the next function.
        mapping = self.code_at(address - is_return_address)
        if mapping is None or not mapping.path.startswith(("/", "[vdso")):
            return None, Frame()
        offset = address - mapping.start + mapping.file_offset
        # A library that has been built again since it was loaded would give the names of other code.
        library = None if mapping.is_deleted else self._library(mapping.path)
        if library is None:
            return None, Frame(library=mapping.path, offset=hex(offset))
        offset = library.address_of(offset)
        function = library.function_at(offset - is_return_address)
        return library, Frame(function=function, library=mapping.path, offset=hex(offset), build_id=library.build_id)

    def address_of_variable(self, path: str, symbol: str) -> int | None:
        mapping = next((mapping for mapping in self.code if mapping.path == path and not mapping.is_deleted), None)
        library = self._library(path) if mapping else None
        start = library.start_of(symbol, _VARIABLE) if library else None
        return (
            mapping.start - library.address_of(mapping.file_offset) + start if mapping and library and start else None
        )

    def bytes_into_function(self, return_address: int) -> int | None:
        library, place = self.place_of(return_address, True)
        offset = int(place.offset or "0", 16)
        symbol = library.symbol_at(offset - 1) if library else None
        return offset - symbol[0] if symbol else None

    def _library(self, path: str) -> Library | None:
        if path not in self._opened:
            try:
                self._opened[path] = _library(path, os.stat(path).st_mtime_ns)
            except (OSError, ELFError, ValueError):  # Its frames keep their offsets.
                self._opened[path] = None
        return self._opened[path]


class Library:
    """An ELF file's symbols and lines. It is kept for later processes, with all that was looked up in it."""

    def __init__(self, path: str) -> None:
        self.path = path
        with open(path, "rb") as file:
            elf = ELFFile(file)
            headers = list(_headers(elf, "p", elf.structs.Elf_Phdr))
            self._segments = [header for header in headers if header.p_type == "PT_LOAD"]
            self.build_id = _build_id(elf)
            tables = _tables(elf) or _tables_of_debug_file(self.build_id) or _tables(elf, "SHT_DYNSYM")
        self._symbols, self._names = tables or (b"", b"")
        # They are sorted in C, which is far quicker than an object for each symbol.
        self._starts: list[int] = memoryview(self._symbols).cast("Q")[1::3].tolist()
        self._by_start = sorted(range(len(self._starts)), key=self._starts.__getitem__)
        self._functions: dict[int, str | None] = {}
        self._starts_by_name: dict[str, int | None] = {}
        self._calls: dict[int, list[Frame]] = {}

    def address_of(self, file_offset: int) -> int:
        for segment in self._segments:
            # A segment is mapped from the start of its first page.
            if (
                -(segment.p_offset % _PAGE) <= file_offset - segment.p_offset <= segment.p_filesz
                and segment.p_flags & 1
            ):
                return int(file_offset - segment.p_offset + segment.p_vaddr)
        return file_offset

    def function_at(self, address: int) -> str | None:
        if address not in self._functions:
            symbol = self.symbol_at(address)
            self._functions[address] = demangle(symbol[1]) if symbol else None
        return self._functions[address]

    def symbol_at(self, address: int) -> tuple[int, str] | None:
        """Return the start and name of the symbol whose size covers an address. The nearest may be another one."""
        end = bisect.bisect_right(self._by_start, address, key=self._starts.__getitem__)
        covering = []
        for number in self._by_start[max(end - _SYMBOLS_TRIED, 0) : end]:
            name, info, _, section, start, size = _SYMBOL.unpack_from(self._symbols, number * _SYMBOL.size)
            if section and info & 0xF in (_FUNCTION, _INDIRECT_FUNCTION) and address < start + size:
                text = self._names[name : self._names.index(0, name)].decode(errors="replace").partition("@")[0]
                covering.append((start, text))
        # The innermost wins, and of aliases such as `__GI_abort` and `abort` the plainest does.
        return min(covering, key=lambda symbol: (-symbol[0], len(symbol[1]), symbol[1]), default=None)

    def frames_at(self, place: Frame, is_return_address: bool) -> list[Frame]:
        """Return the calls that are inlined at a frame's offset, and then that frame with its line."""
        address = int(place.offset or "0", 16) - is_return_address
        if address not in self._calls:
            self._calls[address] = self._debug_info.calls_at(address)
        if not self._calls[address]:
            return [place]
        *inlined, own = self._calls[address]
        calls = [*inlined, replace(own, function=place.function or own.function)]
        return [replace(place, function=call.function, file=call.file, line=call.line) for call in calls]

    def tail_callers(self, place: Frame, reached: str) -> list[Frame]:
        """Return the frames that tail calls have removed between `place` and another library, innermost first.

        `reached` is the name of the function there. Where the way to it is ambiguous, nothing is returned.
        """
        address = int(place.offset or "0", 16) - 1
        calls = [call for call in self._debug_info.calls_of_function_at(address) if call.address == address]
        frames: list[Frame] = []
        for _ in range(_MOST_TAIL_CALLS):
            if len(calls) != 1:
                break
            name = calls[0].callee
            start = calls[0].callee_address or (self.start_of(name, _FUNCTION) if name else None)
            if not start or (name and demangle(name) == reached):  # This call leaves the library.
                return frames
            calls = [call for call in self._debug_info.calls_of_function_at(start) if call.is_tail_call]
            if len(calls) > 1:
                calls = [call for call in calls if call.callee and call.callee in reached]
            for call in calls[:1]:
                jump = replace(place, function=self.function_at(call.address), offset=hex(call.address + 1))
                frames = self.frames_at(jump, True) + frames
        return []

    def start_of(self, symbol: str, symbol_type: int) -> int | None:
        """Return the address of the one function or variable that this library defines under that name."""
        if symbol not in self._starts_by_name:
            # Names may share their ends, so each place where this one stands is tried.
            places = {found.start() for found in re.finditer(re.escape(os.fsencode(symbol)) + b"[\0@]", self._names)}
            starts = {
                start
                for name, info, _, section, start, _ in _SYMBOL.iter_unpack(self._symbols if places else b"")
                if name in places and section and info & 0xF == symbol_type
            }
            self._starts_by_name[symbol] = starts.pop() if len(starts) == 1 else None
        return self._starts_by_name[symbol]

    @functools.cached_property
    def _debug_info(self) -> DebugInfo:
        from .debug_info import DebugInfo  # It needs pystack, which gdb's frames can do without.

        return DebugInfo(self.path)


@functools.lru_cache(maxsize=64)
def _library(path: str, modified: int) -> Library:
    return Library(path)


def build_id_of(path: str) -> str | None:
    """Return a file's build id, or None if it has none or is no ELF file."""
    try:
        with open(path, "rb") as file:
            return _build_id(ELFFile(file))
    except (ELFError, ConstructError, ValueError, OverflowError):
        return None


def _headers(elf: ELFFile, table: str, layout: Any) -> Iterator[Any]:
    # pyelftools' own iterators parse each section's contents too.
    for number in range(elf[f"e_{table}hnum"]):
        elf.stream.seek(elf[f"e_{table}hoff"] + number * elf[f"e_{table}hentsize"])
        yield layout.parse_stream(elf.stream)


def _contents(file: BinaryIO | Any, section: Any) -> bytes:
    file.seek(section.sh_offset)
    return bytes(file.read(section.sh_size))


def _tables(elf: ELFFile, kind: str = "SHT_SYMTAB") -> tuple[bytes, bytes] | None:
    sections = list(_headers(elf, "s", elf.structs.Elf_Shdr))
    for section in sections:
        if section.sh_type == kind and section.sh_entsize == _SYMBOL.size:
            return _contents(elf.stream, section), _contents(elf.stream, sections[section.sh_link])
    return None


def _build_id(elf: ELFFile) -> str | None:
    for section in _headers(elf, "s", elf.structs.Elf_Shdr):
        note = _contents(elf.stream, section) if section.sh_type == "SHT_NOTE" else b""
        if note[8:16] == b"\3\0\0\0GNU\0":  # NT_GNU_BUILD_ID
            return note[16 : 16 + int.from_bytes(note[4:8], "little")].hex() or None
    return None


def _tables_of_debug_file(build_id: str | None) -> tuple[bytes, bytes] | None:
    path = f"/usr/lib/debug/.build-id/{build_id[:2]}/{build_id[2:]}.debug" if build_id else ""
    if not os.path.exists(path):
        return None
    with open(path, "rb") as file:
        return _tables(ELFFile(file))
