"""The environment of another process on Linux, with the variables that it has set since it started."""

from __future__ import annotations

import struct
from collections.abc import Iterator

from .debug_log import ignoring
from .stdlib import ctypes, open, os

_MOST_VARIABLES = 4096
_LONGEST_VARIABLE = 1 << 17
_POINTER = struct.Struct("P")


def variables_of(pid: int) -> list[str]:
    """Returns `NAME=value` texts: first those from its start, then the present ones. Unreadable ones are left out."""
    entries: list[bytes] = []
    with ignoring(OSError, ValueError, OverflowError, struct.error):
        with open(f"/proc/{pid}/environ", "rb") as file:
            entries += file.read().split(b"\0")
        for entry in _present_variables(pid):
            entries.append(entry)
    return [os.fsdecode(entry) for entry in dict.fromkeys(entries) if entry]


def _present_variables(pid: int) -> Iterator[bytes]:
    """/proc does not show what `setenv` has added, so this follows the C library's `environ` through memory."""
    address = _address_of_environ(pid)
    if address is None:
        return
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:

        def pointer_at(place: int) -> int:
            return int(_POINTER.unpack(os.pread(memory.fileno(), _POINTER.size, place))[0])

        table = pointer_at(address)
        for index in range(_MOST_VARIABLES):
            if not (entry := pointer_at(table + index * _POINTER.size)):
                break
            text = os.pread(memory.fileno(), 512, entry)
            if b"\0" not in text:
                text = os.pread(memory.fileno(), _LONGEST_VARIABLE, entry)
            yield text.partition(b"\0")[0]


def _address_of_environ(pid: int) -> int | None:
    """The variable lies at the same offset as ours, in a process that has loaded the same file."""
    own = ctypes.addressof(ctypes.c_void_p.in_dll(ctypes.CDLL(None), "environ"))
    # It may lie in the nameless memory that follows its file, so the file is the last one that starts before it.
    start, path = max((start, path) for path, start in _load_addresses(os.getpid()).items() if start <= own)
    theirs = _load_addresses(pid).get(path)
    return None if theirs is None else theirs + own - start


def _load_addresses(pid: int) -> dict[bytes, int]:
    with open(f"/proc/{pid}/maps", "rb") as file:
        rows = [line.split(maxsplit=5) for line in file]
    # Only the loader maps code. A debugging library may map the same file again, to read it.
    addresses: dict[bytes, int] = {}
    latest_start: dict[bytes, int] = {}
    for span, permissions, offset, _, _, path in (row for row in rows if len(row) == 6):
        if int(offset, 16) == 0:
            latest_start[path] = int(span.partition(b"-")[0], 16)
        if b"x" in permissions and path in latest_start:
            addresses.setdefault(path, latest_start[path])
    return addresses
