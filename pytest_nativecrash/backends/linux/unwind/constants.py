"""Finds the string constants that a frame's code loaded just before its call.

They show whose words a dying library printed, which the constants of the whole library cannot: with those alone, a
function that prints its own message looks like a helper that prints its caller's, and a line of progress like a
message. The code is matched by pattern and not decoded, and `analysis/dying.py` compares each constant with the output.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator

from ....evidence import Quote
from ....model import Frame
from .. import procfs
from ..libc import IS_ARM
from .symbols import AddressSpace

_CODE_BYTES = 160
_LONGEST_TEXT = 400
_TEXT = re.compile(rb"[^\0-\x08\x0e-\x1a\x7f]{4,}(?=\0|\Z)")
# On x86-64 this matches a `lea` or `mov` from a relative address, and a direct call or one through the GOT.
_LOAD_OR_CALL = re.compile(
    rb"(?=([\x48\x4c][\x8d\x8b][\x05\x0d\x15\x1d\x25\x2d\x35\x3d]|\xe8|\xff\x15)(.{4}))", re.DOTALL
)
_MOV = 0x8B
# A call straight after `ret` or a branch is a path of its own, which the code before it does not lead to.
_LONE_CALL = re.compile(rb"(?:\xc3|[\x70-\x7f]\x05)\xe8.{4}\Z", re.DOTALL)
_CALL = -1
# These are the magic number and the descriptor in glibc's FILE.
_FILE = struct.Struct("<2xH108xi")
_STANDARD_ERROR = 0xFBAD, 2


def quotes_before(pid: int, return_address: int, frame: Frame, space: AddressSpace) -> Iterator[Quote]:
    size = min(_CODE_BYTES, space.bytes_into_function(return_address) or _CODE_BYTES)
    code = procfs.read_memory(pid, return_address - size, size)
    decode = _arm if IS_ARM else _x86
    is_argument = True
    for address in reversed(list(decode(pid, code, return_address - size, space))):
        if address == _CALL:
            is_argument = False
        elif _is_stderr(pid, address):
            yield Quote(frame, None, is_argument)
        elif text := _TEXT.match(procfs.read_memory(pid, address, _LONGEST_TEXT)):
            yield Quote(frame, text[0].decode(errors="replace"), is_argument)


def _word(pid: int, address: int) -> int:
    return int.from_bytes(procfs.read_memory(pid, address, 8), "little")


def _is_stderr(pid: int, variable: int) -> bool:
    return _FILE.unpack(procfs.read_memory(pid, _word(pid, variable), _FILE.size).ljust(_FILE.size)) == _STANDARD_ERROR


def _x86(pid: int, code: bytes, start: int, space: AddressSpace) -> Iterator[int]:
    """Yield the addresses that are loaded, and `_CALL` for each call but the last."""
    if _LONE_CALL.search(code):
        return
    for found in _LOAD_OR_CALL.finditer(code):
        target = start + found.end(2) + int.from_bytes(found[2], "little", signed=True)
        if len(found[1]) == 3:
            yield _word(pid, target) if found[1][1] == _MOV else target
        elif found.end(2) < len(code) and (found[1] != b"\xe8" or space.code_at(target)):
            yield _CALL


def _arm(pid: int, code: bytes, start: int, space: AddressSpace) -> Iterator[int]:
    pages: dict[int, int] = {}
    for index, (word,) in enumerate(struct.iter_unpack("<I", code[: len(code) // 4 * 4 - 4])):
        page, number = pages.get(word >> 5 & 31), word >> 10 & 0xFFF
        if word & 0x9F000000 == 0x90000000:  # adrp
            distance = (word >> 5 & 0x7FFFF) << 2 | word >> 29 & 3
            pages[word & 31] = ((start + 4 * index >> 12) + distance - (distance >> 20 << 21)) << 12
        elif word & 0xFFC00000 == 0x91000000 and page:  # add
            yield page + number
        elif word & 0xFFC00000 == 0xF9400000 and page:  # ldr
            yield _word(pid, page + 8 * number)
        elif word & 0xFC000000 == 0x94000000:  # bl
            yield _CALL
