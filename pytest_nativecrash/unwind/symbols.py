"""Address → library, offset and function name, from ELF symbol tables."""

from __future__ import annotations

import bisect
import functools
import os
import struct
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from ..demangle import demangle
from ..system.procfs import Mapping

_SYMBOL = struct.Struct("<IBBHQQ")
_FUNCTION_TYPES = (2, 10)  # STT_FUNC, STT_GNU_IFUNC
# Aliases, labels and data may lie between an address and the start of its function.
_SYMBOLS_TRIED = 64


class Place(NamedTuple):
    library: str | None
    offset: int | None
    function: str | None


class AddressSpace:
    def __init__(self, mappings: list[Mapping]) -> None:
        self._code = [mapping for mapping in mappings if mapping.executable]
        self._starts = [mapping.start for mapping in self._code]
        self._places: dict[tuple[int, bool], Place] = {}
        self.libraries = tuple(dict.fromkeys(m.path for m in self._code if m.path.startswith("/")))

    def code_at(self, address: int) -> Mapping | None:
        index = bisect.bisect_right(self._starts, address) - 1
        return self._code[index] if index >= 0 and address < self._code[index].end else None

    def place_of(self, address: int, is_return_address: bool) -> Place:
        key = address, is_return_address
        if key not in self._places:
            self._places[key] = self._look_up(address, is_return_address)
        return self._places[key]

    def _look_up(self, address: int, is_return_address: bool) -> Place:
        # After a call that never returns, the return address lies in the next function.
        mapping = self.code_at(address - is_return_address)
        if mapping is None or not mapping.path.startswith(("/", "[vdso")):
            return Place(None, None, None)
        offset = address - mapping.start + mapping.file_offset
        try:
            library = _library(mapping.path, os.stat(mapping.path).st_mtime_ns)
        except (OSError, ELFError, ValueError):
            return Place(mapping.path, offset, None)
        offset = library.address_of(offset)
        return Place(mapping.path, offset, library.function_at(offset - is_return_address))


class _Library:
    def __init__(self, path: str) -> None:
        with open(path, "rb") as file:
            elf = ELFFile(file)
            headers = list(_headers(elf, "p", elf.structs.Elf_Phdr))
            self._segments = [header for header in headers if header.p_type == "PT_LOAD"]
            tables = _tables(elf) or _tables_of_debug_file(elf) or _tables(elf, "SHT_DYNSYM")
        self._symbols, self._names = tables or (b"", b"")
        # Sorted in C, which is far quicker than an object for each symbol.
        self._starts: list[int] = memoryview(self._symbols).cast("Q")[1::3].tolist()
        self._by_start = sorted(range(len(self._starts)), key=self._starts.__getitem__)

    def address_of(self, file_offset: int) -> int:
        for segment in self._segments:
            if 0 <= file_offset - segment.p_offset <= segment.p_filesz and segment.p_flags & 1:
                return int(file_offset - segment.p_offset + segment.p_vaddr)
        return file_offset

    @functools.lru_cache(maxsize=8192)  # noqa: B019 (libraries are cached for as long)
    def function_at(self, address: int) -> str | None:
        """Only a symbol whose size covers the address: the nearest one may be another function's."""
        end = bisect.bisect_right(self._by_start, address, key=self._starts.__getitem__)
        covering = []
        for number in self._by_start[max(end - _SYMBOLS_TRIED, 0) : end]:
            name, info, _, section, start, size = _SYMBOL.unpack_from(self._symbols, number * _SYMBOL.size)
            if section and info & 0xF in _FUNCTION_TYPES and address < start + size:
                text = self._names[name : self._names.index(0, name)].decode(errors="replace").partition("@")[0]
                covering.append((-start, len(text), text))
        # The innermost, and of aliases such as `__GI_abort` and `abort` the plainest.
        return demangle(min(covering)[2]) if covering else None


@functools.lru_cache(maxsize=64)
def _library(path: str, modified: int) -> _Library:
    return _Library(path)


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


def _tables_of_debug_file(elf: ELFFile) -> tuple[bytes, bytes] | None:
    for section in _headers(elf, "s", elf.structs.Elf_Shdr):
        note = _contents(elf.stream, section) if section.sh_type == "SHT_NOTE" else b""
        if note[8:16] == b"\3\0\0\0GNU\0":  # NT_GNU_BUILD_ID
            build_id = note[16:].hex()
            path = f"/usr/lib/debug/.build-id/{build_id[:2]}/{build_id[2:]}.debug"
            if os.path.exists(path):
                with open(path, "rb") as file:
                    return _tables(ELFFile(file))
    return None
