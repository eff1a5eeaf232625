"""Shows an object of another process as `repr` would, from its memory alone and within a fixed size."""

from __future__ import annotations

import pathlib
import struct
import sys
from collections.abc import Callable, Iterator

from ...installation import IS_FREE_THREADED
from .layout import HEADER, WORD, offset_of_path_parts

#: One value may take this many characters.
WIDEST = 240
_ROOM_FOR_COUNT = 45
_MOST_ITEMS = 12
_DEEPEST = 3
_MOST_DIGITS = 8
_PATH_TYPES = ("PosixPath", "WindowsPath", "PurePosixPath", "PureWindowsPath")
_LONGEST_PATH = 4096
_ASCII_HEADER = sys.getsizeof("") - 1
_UNICODE_HEADER = _ASCII_HEADER + (2 if sys.version_info >= (3, 12) else 3) * WORD


class Unreadable(Exception):
    """The memory is not there, or holds no object."""


class Objects:
    def __init__(self, read: Callable[[int, int], bytes]) -> None:
        self._read = read
        # The exact type decides, because a subclass may show itself in any way.
        self._shown: dict[str, Callable[[int, int], str]] = {
            "NoneType": lambda address, _: "None",
            "bool": lambda address, _: str(bool(self._integer(address))),
            "int": lambda address, _: self._int(address),
            "float": lambda address, _: repr(self._unpack("d", address + HEADER)[0]),
            "complex": lambda address, _: repr(complex(*self._unpack("dd", address + HEADER))),
            "str": lambda address, depth: _cut(self.text(address), self.length(address), depth),
            "bytes": lambda address, depth: _cut(self.data(address, WIDEST), self.length(address), depth),
            "bytearray": self._bytearray,
            "tuple": self._tuple,
            "list": lambda address, depth: f"[{self._items(address, self._field(address, 1), depth)}]",
            "dict": self._dict,
            **dict.fromkeys(_PATH_TYPES, self._path),
            "numpy.ndarray": lambda address, _: self._array(address),
            "numpy.float64": lambda address, _: f"numpy.float64({self._unpack('d', address + HEADER)[0]!r})",
            "numpy.int64": lambda address, _: f"numpy.int64({self._unpack('q', address + HEADER)[0]})",
        }

    def show(self, address: int, depth: int = 0) -> str:
        try:
            name = self.type_name(address)
            if name not in self._shown:
                return f"<{name} at {address:#x}>"
            text = self._shown[name](address, depth)
        except (Unreadable, LookupError):
            return f"<unreadable at {address:#x}>"
        return text if len(text) <= WIDEST else text[: WIDEST - 1] + "…"

    def word(self, address: int) -> int:
        return int(self._unpack("Q", address)[0])

    def number(self, address: int) -> int:
        return int(self._unpack("i", address)[0])

    def type_name(self, address: int) -> str:
        name = self._read(self._field(self.word(address + HEADER - WORD), 1), 100).partition(b"\0")[0]
        text = name.decode(errors="replace")
        if not text or not text.isprintable() or "\ufffd" in text:
            raise Unreadable
        return text

    def text(self, address: int, most: int = WIDEST) -> str:
        """Return the first characters of a string."""
        length, state = self._field(address, 0), self._field(address, 2)
        if IS_FREE_THREADED and sys.version_info >= (3, 14):
            state >>= 6  # Its first field has a byte to itself.
        width, is_compact, is_ascii = state >> 2 & 7, state >> 5 & 1, state >> 6 & 1
        if width not in (1, 2, 4) or not is_compact:
            raise Unreadable
        start = address + (_ASCII_HEADER if is_ascii else _UNICODE_HEADER)
        if is_ascii:
            return self._read(start, min(length, most)).decode("latin-1")
        codes = self._unpack(f"{min(length, most)}{' BH I'[width]}", start)
        return "".join(chr(min(int(code), sys.maxunicode)) for code in codes)

    def data(self, address: int, most: int) -> bytes:
        """Return the first bytes of a bytes object."""
        return self._read(address + bytes.__basicsize__ - 1, min(self.length(address), most))

    def texts(self, address: int, most: int) -> list[str]:
        """Return the first strings of a tuple."""
        count = min(self._field(address, 0), most)
        return [self.text(self.word(address + tuple.__basicsize__ + n * WORD)) for n in range(count)]

    def length(self, address: int) -> int:
        return self._field(address, 0)

    def out_of_cell(self, address: int) -> int:
        """Return the value in a closure's cell, or 0 if that is empty. Any other object is returned as it is."""
        try:
            return self._field(address, 0) if self.type_name(address) == "cell" else address
        except Unreadable:
            return address

    def _unpack(self, form: str, address: int) -> tuple[float, ...]:
        data = self._read(address, struct.calcsize(form))
        if len(data) < struct.calcsize(form):
            raise Unreadable
        return struct.unpack(form, data)

    def _field(self, address: int, index: int) -> int:
        return self.word(address + HEADER + index * WORD)

    def _integer(self, address: int) -> int | None:
        size = int(self._unpack("q", address + HEADER)[0])
        count, negative = (size >> 3, size & 3 == 2) if sys.version_info >= (3, 12) else (abs(size), size < 0)
        if not 0 <= count <= _MOST_DIGITS:
            return None
        digits = self._unpack(f"{count}I", address + HEADER + WORD)
        value = sum(int(digit) << sys.int_info.bits_per_digit * place for place, digit in enumerate(digits))
        return -value if negative else value

    def _int(self, address: int) -> str:
        value = self._integer(address)
        return "<a very long int>" if value is None else str(value)

    def _bytearray(self, address: int, depth: int) -> str:
        length = self.length(address)
        return f"bytearray({_cut(self._read(self._field(address, 3), min(length, WIDEST)), length, depth)})"

    def _tuple(self, address: int, depth: int) -> str:
        comma = "," if self.length(address) == 1 else ""
        return f"({self._items(address, address + tuple.__basicsize__, depth)}{comma})"

    def _items(self, address: int, first: int, depth: int) -> str:
        count = self.length(address)
        return _listed((self.show(self.word(first + n * WORD), depth + 1) for n in range(count)), count, depth)

    def _dict(self, address: int, depth: int) -> str:
        if not self.length(address):
            return "{}"
        if self._field(address, 3):  # These are an instance's attributes, whose keys are shared with others.
            return f"<dict at {address:#x}>"
        pairs = (f"{self.show(key, depth + 1)}: {self.show(value, depth + 1)}" for key, value in self._pairs(address))
        return "{" + _listed(pairs, self.length(address), depth) + "}"

    def _pairs(self, address: int) -> Iterator[tuple[int, int]]:
        keys = self._field(address, 2)
        if sys.version_info >= (3, 11):
            _, index_bits, only_strings = map(int, self._read(keys + WORD, 3).ljust(3, b"\0"))
            count, entries = self.word(keys + 3 * WORD), keys + 4 * WORD + (1 << min(index_bits, 48))
        else:
            slots, count, only_strings = self.word(keys + WORD), self.word(keys + 4 * WORD), False
            entries = keys + 5 * WORD + slots * (1 if slots <= 0xFF else 2 if slots <= 0xFFFF else 4)
        # An entry is a key and a value, after a hash unless all keys are strings. A removed one has no value.
        step = 2 * WORD if only_strings else 3 * WORD
        for entry in range(entries + step - 2 * WORD, entries + step * min(count, 10 * _MOST_ITEMS), step):
            if value := self.word(entry + WORD):
                yield self.word(entry), value

    def _path(self, address: int, depth: int) -> str:
        name = self.type_name(address)
        # Another class of that name is told from pathlib's by its size.
        if self._field(self.word(address + HEADER - WORD), 2) != getattr(pathlib, name).__basicsize__:
            return f"<{name} at {address:#x}>"
        parts = self.word(address + offset_of_path_parts())
        if self.type_name(parts) != "list":
            raise Unreadable
        first, count = self._field(parts, 1), min(self.length(parts), _LONGEST_PATH)
        texts = [self.text(self.word(first + n * WORD), _LONGEST_PATH) for n in range(count)]
        text = (pathlib.PureWindowsPath if "Windows" in name else pathlib.PurePosixPath)(*texts).as_posix()
        return f"{name}({_cut(text, len(text), depth)})"

    def _array(self, address: int) -> str:
        """Show an array's shape and type, which are what native code most often gets wrong."""
        rank, dtype = self.number(address + HEADER + WORD), self._field(address, 5)
        if not 0 <= rank <= 64:
            raise Unreadable
        shape = self._unpack(f"{rank}q", self._field(address, 2))
        scalar = self._read(self._field(self._field(dtype, 0), 1), 40).partition(b"\0")[0].decode(errors="replace")
        return f"<numpy.ndarray shape={shape} dtype={scalar.removeprefix('numpy.')}>"


def _cut(start: str | bytes, length: int, depth: int) -> str:
    """Show the start of a long text and its length. Inside a container, room is left for the other items."""
    room = WIDEST // 4 if depth else WIDEST - _ROOM_FOR_COUNT
    if len(start) == length and len(repr(start)) <= room:
        return repr(start)
    return f"{repr(start)[:room]}… ({length:,} {'characters' if isinstance(start, str) else 'bytes'})"


def _listed(items: Iterator[str], count: int, depth: int) -> str:
    shown: list[str] = []
    while depth < _DEEPEST and len(shown) < _MOST_ITEMS and sum(map(len, shown)) < WIDEST * 2 // 3:
        if (item := next(items, None)) is None:
            break
        shown.append(item)
    return ", ".join(shown if len(shown) == count else [*shown, f"… ({count:,} in all)"])
