"""Finds text in a dying process that its captured output lacks: unflushed buffers, and the message of an abort.

Nothing stands between a test and its terminal under `-s`, so the message is then known only from here. The layouts
are those of glibc and of the Itanium C++ ABI, which are fixed. With another C library that part finds nothing.
"""

from __future__ import annotations

import contextlib
import os
import re
import stat
import struct
from collections.abc import Iterator, Sequence

from ....analysis.frames import base_name
from ....analysis.roles import Role, role_of
from ....demangle import demangle
from ....evidence import RecoveredText
from ....model import Frame
from .symbols import AddressSpace, Read, memory_of

_KEPT_BYTES = 1 << 14
#: A sanitizer's report can be this long, since it lists each frame of the interpreter.
_FILE_BYTES = 1 << 17
#: glibc's FILE and libstdc++'s streambuf happen to keep the start and the end of their unwritten bytes alike.
_UNWRITTEN = struct.Struct("<32xQQ")
_LARGEST_BUFFER = 1 << 30
_STREAMBUF_IN_OSTREAM = 240

_TERMINATES = re.compile(r"terminate|__cxa_(?:re)?throw|rethrow_exception")
#: A thrown object follows the unwinder's header, which starts with the name of its runtime. For each runtime, this
#: says how far before the object its count of references lies, and the original of a rethrown `exception_ptr`.
_EXCEPTION_CLASSES = {b"++CCUNG": (128, 112), b"++CGNLC": (120, 120)}
_HEADER_SIZE, _TYPE_BEFORE_OBJECT = 32, 112
_MOST_REFERENCES = 100
#: These return the string that follows the object's vtable. What any other `what` returns cannot be known.
_STANDARD_WHAT = re.compile(r"std::(?:runtime|logic)_error::what\(")

#: glibc formats a line for an unbuffered stream in a buffer of up to 8 KiB on the stack.
_STACK_BYTES = 1 << 14
_LINE = re.compile(rb"(?<![\t -~\x80-\xf4])[\t -~\x80-\xf4]{6,2000}\n")
_LOGGER_STACK_BYTES, _LONGEST_LINE = 1024, 2048
#: A few bytes of a structure may stand before the text.
_POINTED_LINE = re.compile(rb"(?:.{0,7}\0)?([\t -~\x80-\xf4]{12,})[\0\n]", re.DOTALL)


def recover_text(pid: int, space: AddressSpace, frames: Sequence[Frame], sp: int | None) -> RecoveredText:
    """Search a stopped process. `frames` are its crashed thread's innermost, and `sp` is where their stack ends."""
    glibc = [path for path in space.libraries if base_name(path).startswith(("libc.so.6", "libc-2."))]
    # A program has its own copy of the C++ streams, and an extension may have linked them statically.
    cxx = [*(path for path in space.libraries if base_name(path).startswith("libstdc++")), *space.libraries[:1]]
    cxx += [frame.library for frame in frames if frame.library and role_of(frame) is Role.EXTENSION]
    with contextlib.suppress(OSError), memory_of(pid) as read:  # The unwinder has said why it cannot be read.
        memory = _Memory(read, space, glibc, list(dict.fromkeys(cxx)))
        terminates = any(_TERMINATES.search(frame.function or "") for frame in frames)
        return RecoveredText(
            unflushed_stdout=memory.unflushed("_IO_2_1_stdout_", "_ZSt4cout"),
            unflushed_stderr=memory.unflushed("_IO_2_1_stderr_", "_ZSt4clog"),
            runtime_message=memory.abort_message() or (memory.uncaught_exception(sp) if sp and terminates else ""),
            stderr_file=_end_of_file(f"/proc/{pid}/fd/2"),
            on_stack=memory.lines_below(sp) + memory.lines_pointed_to(sp) if sp else "",
        )
    return RecoveredText()


def _end_of_file(path: str) -> str:
    """Return the end of a regular file. What went to a terminal or a pipe cannot be read back."""
    with contextlib.suppress(OSError):
        if stat.S_ISREG((status := os.stat(path)).st_mode):
            with open(path, "rb") as file:
                return _text(os.pread(file.fileno(), _FILE_BYTES, max(status.st_size - _FILE_BYTES, 0)))
    return ""


def _text(data: bytes) -> str:
    return data.decode(errors="replace")


class _Memory:
    def __init__(self, read: Read, space: AddressSpace, glibc: Sequence[str], cxx: Sequence[str]) -> None:
        self._read, self._space, self._glibc, self._cxx = read, space, glibc, cxx

    def unflushed(self, c_stream: str, cxx_stream: str) -> str:
        """Return what waits in a stream's buffers. C++ has one of its own only after `sync_with_stdio(false)`."""
        streambufs = (self._word(stream + _STREAMBUF_IN_OSTREAM) for stream in self._variables(cxx_stream, self._cxx))
        texts = []
        for buffer in dict.fromkeys([*self._variables(c_stream, self._glibc), *streambufs]):
            start, end = _UNWRITTEN.unpack(self._read(buffer, _UNWRITTEN.size).ljust(_UNWRITTEN.size, b"\0"))
            if 0 < end - start <= _LARGEST_BUFFER:
                size = min(end - start, _KEPT_BYTES)
                texts.append(_text(self._read(end - size, size)).removesuffix("\n"))
        return "\n".join(texts)

    def abort_message(self) -> str:
        """Return the text of a failed `assert` or check of the heap, which glibc keeps after its size."""
        kept = next(filter(None, map(self._word, self._variables("__abort_msg", self._glibc))), None)
        return self._string(kept + 4) if kept else ""

    def uncaught_exception(self, sp: int) -> str:
        """Describe the exception in libstdc++'s words. The frames that end the process have saved its address."""
        for word in self._words(sp, _STACK_BYTES):
            if thrown := self._thrown_object(word + _HEADER_SIZE) or self._thrown_object(word):
                mangled = self._string(self._word(self._word(thrown - _TYPE_BEFORE_OBJECT) + 8)).lstrip("*")
                name = demangle(f"_ZTS{mangled}").removeprefix("typeinfo name for ")
                # In the vtable, `what` follows the two destructors.
                _, what = self._space.place_of(self._word(self._word(thrown) + 16), False)
                has_text = _STANDARD_WHAT.match(what.function or "")
                text = f"  what():  {self._string(self._word(thrown + 8))}" if has_text else ""
                return f"terminate called after throwing an instance of '{name}'\n{text}"
        return ""

    def lines_below(self, sp: int) -> str:
        """Return the lines that calls which have returned, such as one to `fprintf`, have left on the stack."""
        start = sp - _STACK_BYTES
        while start < sp and not (stack := self._read(start, sp - start)):  # The stack may never have been so deep.
            start += _STACK_BYTES // 8
        return _text(b"".join(_LINE.findall(stack)))

    def lines_pointed_to(self, sp: int) -> str:
        """Return the texts that the innermost frames point to. A logger such as glog still has its message there."""
        texts = (self._read(word, _LONGEST_LINE) for word in dict.fromkeys(self._words(sp, _LOGGER_STACK_BYTES)))
        return _text(b"".join(line[1] + b"\n" for line in map(_POINTED_LINE.match, texts) if line))

    def _thrown_object(self, address: int) -> int | None:
        """Return the exception that an address stands for, unless it is none or has been destroyed."""
        header = self._read(address - _HEADER_SIZE, 8) if address > 1 << 16 else b""
        if header[1:] not in _EXCEPTION_CLASSES:
            return None
        references, original = _EXCEPTION_CLASSES[header[1:]]
        thrown = self._word(address - original) if header[0] else address
        return thrown if 0 < self._word(thrown - references) & 0xFFFFFFFF <= _MOST_REFERENCES else None

    def _variables(self, symbol: str, libraries: Sequence[str]) -> Iterator[int]:
        return filter(None, (self._space.address_of_variable(path, symbol) for path in libraries))

    def _word(self, address: int) -> int:
        return int.from_bytes(self._read(address, 8), "little")

    def _words(self, address: int, size: int) -> list[int]:
        data = self._read(address, size)
        return [word for (word,) in struct.iter_unpack("<Q", data[: len(data) // 8 * 8])]

    def _string(self, address: int) -> str:
        return _text(self._read(address, _KEPT_BYTES).partition(b"\0")[0])
