"""Reads what /proc tells about another process. A process that is gone gives empty answers."""

from __future__ import annotations

import functools
import struct
from collections.abc import Collection, Iterator
from typing import NamedTuple

from ...process.debug_log import ignoring
from ...process.stdlib import ctypes, open, os, signal, time
from .libc import CRASH_SIGNALS, FUTEX, PARK_MARKER, TGKILL, libc

_FORKED_WITHOUT_EXEC = 0x40
_PRIVATE_WAITS = (128, 137)  # These are FUTEX_WAIT_PRIVATE and FUTEX_WAIT_BITSET_PRIVATE.

_MOST_VARIABLES = 4096
_LONGEST_VARIABLE = 1 << 17
_POINTER = struct.Struct("P")


class Mapping(NamedTuple):
    start: int
    end: int
    executable: bool
    file_offset: int
    path: str
    #: The file has been removed, and another may have its name.
    is_deleted: bool = False


def read(path: str) -> str:
    try:
        with open(path, "rb", buffering=0) as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""


def thread_ids(pid: int) -> list[int]:
    try:
        return [int(name) for name in os.listdir(f"/proc/{pid}/task")]
    except OSError:
        return []


def state(tid: int) -> str:
    """Return R, S, D, T (stopped), t (stopped by a tracer), Z, or "" when gone."""
    return next(iter(_stat(tid)), "")


def living_thread(pid: int) -> int:
    """Return the main thread, or another if that one has ended, since /proc then shows no memory under its id."""
    return next((tid for tid in (pid, *thread_ids(pid)) if state(tid) not in ("Z", "X", "")), pid)


def parent_of(pid: int) -> int:
    fields = _stat(pid)
    return int(fields[1]) if fields else 0


def tracer_of(tid: int) -> int:
    return int(status_field(tid, "TracerPid") or 0)


def resident_bytes(pid: int) -> int | None:
    pages = read(f"/proc/{pid}/statm").split()
    return int(pages[1]) * os.sysconf("SC_PAGESIZE") or None if pages else None


def page_faults(pid: int, tid: int) -> int:
    """Count the times that this thread alone has touched a new page."""
    fields = _stat(f"{pid}/task/{tid}")
    return int(fields[7]) if fields else 0


def is_bare_fork(pid: int) -> bool:
    """Tell whether the process was forked, and has executed no program since."""
    fields = _stat(pid)
    return bool(fields and int(fields[6]) & _FORKED_WITHOUT_EXEC)


def command_of(pid: int) -> tuple[str, ...]:
    line = read(f"/proc/{pid}/cmdline")
    return tuple(line.removesuffix("\0").split("\0")) if line else ()


def is_older(pid: int, moment: float) -> bool:
    """Tell whether the process has certainly started before that time.monotonic(). The kernel counts in ticks."""
    fields = _stat(pid)
    born = (int(fields[19]) + 1) / os.sysconf("SC_CLK_TCK") if fields else 0
    return born - time.clock_gettime(time.CLOCK_BOOTTIME) < moment - time.monotonic()


def ending_signal(pid: int) -> int:
    """Return the signal that has ended a process which is not yet reaped, or 0 if it exited."""
    fields = _stat(pid)
    return int(fields[49]) & 0x7F if len(fields) > 49 else 0


def status_field(tid: int, name: str) -> str:
    return read(f"/proc/{tid}/status").partition(f"\n{name}:")[2].partition("\n")[0].strip()


def signals_in(tid: int, field: str) -> set[int]:
    mask = int(status_field(tid, field) or "0", 16)
    return {number for number in range(1, mask.bit_length() + 1) if mask >> number - 1 & 1}


def fatal_signal_blocked(tid: int) -> str | None:
    """Name the fatal signal whose handler the thread is in. A fault comes before the abort that it leads to."""
    blocked = signals_in(tid, "SigBlk")
    fatal = [number.name for number in CRASH_SIGNALS if number in blocked]
    return fatal[0] if 0 < len(fatal) <= 2 else None


def is_parked(tid: int) -> bool:
    return int(status_field(tid, "SigBlk") or "0", 16) >> PARK_MARKER - 1 & 0b11 == 0b01


def parked_thread(pid: int) -> int | None:
    return next(filter(is_parked, thread_ids(pid)), None)


@functools.cache
def shows_parking() -> bool:
    """Try out whether a parked thread can be seen here. gVisor's /proc, for one, shows no blocked signals."""
    # With the marker itself blocked, the watcher could take this thread for a parked one.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [PARK_MARKER + 1])
    try:
        return any(PARK_MARKER + 1 in signals_in(tid, "SigBlk") for tid in thread_ids(os.getpid()))
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def stack_pointer(tid: int) -> int | None:
    """Return None while the thread is running."""
    fields = read(f"/proc/{tid}/syscall").split()
    return int(fields[-2], 16) if len(fields) > 2 else None


def endless_wait(pid: int) -> tuple[str, ...] | None:
    """Return a mark while each thread waits for another with no timeout. The mark changes if one of them wakes."""
    marks = []
    for tid in thread_ids(pid):
        call = read(f"/proc/{tid}/syscall").split()
        if len(call) < 5 or call[0] != str(FUTEX) or int(call[2], 16) & 0xFF not in _PRIVATE_WAITS or call[4] != "0x0":
            return None
        marks.append(status_field(tid, "voluntary_ctxt_switches"))
    return tuple(marks) or None


def mappings(pid: int, containing: str = "") -> list[Mapping]:
    """List the mappings, or only those whose line has that text, which is much quicker."""
    found = []
    for line in read(f"/proc/{pid}/maps").splitlines():
        if containing in line:
            addresses, permissions, offset, _, _, *path = line.split(maxsplit=5)
            start, _, end = addresses.partition("-")
            name, is_deleted = "".join(path).removesuffix(" (deleted)"), line.endswith(" (deleted)")
            found.append(Mapping(int(start, 16), int(end, 16), "x" in permissions, int(offset, 16), name, is_deleted))
    return found


def read_memory(pid: int, address: int, size: int) -> bytes:
    """Read up to `size` bytes. There are fewer where the mapped memory ends."""
    try:
        with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
            return os.pread(memory.fileno(), size, address)
    except (OSError, OverflowError):
        return b""


def send(pid: int, number: int) -> None:
    with ignoring(ProcessLookupError, PermissionError):
        os.kill(pid, number)


def send_to_thread(pid: int, tid: int, number: int) -> None:
    libc.syscall(*map(ctypes.c_long, (TGKILL, pid, tid, number)))


def stop(pid: int) -> None:
    """Keep every thread from returning from the kernel again.

    A SIGSTOP for the whole process goes to one thread, and the others run on until that one gets a processor.
    """
    for tid in thread_ids(pid):
        send_to_thread(pid, tid, signal.SIGSTOP)


def wait_until_stopped(pid: int, seconds: float = 2) -> None:
    deadline = time.monotonic() + seconds
    while any(state(tid) in ("R", "S", "D") for tid in thread_ids(pid)) and time.monotonic() < deadline:
        time.sleep(0.001)


def dependants(pid: int, folder: str, spared: Collection[int] = ()) -> list[int]:
    """List the descendants of `pid`, and the orphans that still write to its capture files in `folder`.

    The `spared` are left out with all of theirs.
    """
    parents = {other: parent_of(other) for other in _pids()}
    ours = set(_ancestors(os.getpid(), parents))
    roots = {pid, *(other for other in parents if other not in ours and _writes_into(other, folder))}
    lines = {other: set(_ancestors(other, parents)) for other in sorted(parents) if other != pid}
    others = set(spared) - set(_ancestors(pid, parents))
    return [other for other, line in lines.items() if line & roots and not line & others]


def kill_dependants(pid: int, folder: str) -> None:
    for other in dependants(pid, folder):
        send(other, signal.SIGKILL)


def _stat(pid: int | str) -> list[str]:
    return read(f"/proc/{pid}/stat").rpartition(")")[2].split()


def _pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def _ancestors(pid: int, parents: dict[int, int]) -> Iterator[int]:
    for _ in parents:  # This is bounded, since pids can be reused while the table is read
        if not pid:
            return
        yield pid
        pid = parents.get(pid, 0)


def _writes_into(pid: int, folder: str) -> bool:
    try:
        return any(os.path.dirname(os.readlink(f"/proc/{pid}/fd/{number}")) == folder for number in (1, 2))
    except OSError:
        return False


def variables_of(pid: int) -> list[str]:
    """List the environment as `NAME=value` texts: first those from the start, and then the present ones."""
    entries: list[bytes] = []
    with ignoring(OSError, ValueError, OverflowError, struct.error):
        with open(f"/proc/{pid}/environ", "rb") as file:
            entries += file.read().split(b"\0")
        for entry in _present_variables(pid):
            entries.append(entry)
    return [os.fsdecode(entry) for entry in dict.fromkeys(entries) if entry]


def _present_variables(pid: int) -> Iterator[bytes]:
    """Follow the C library's `environ` through memory, since /proc does not show what `setenv` has added."""
    address = same_address_in(pid, ctypes.addressof(ctypes.c_void_p.in_dll(libc, "environ")))
    if not address:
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


def same_address_in(pid: int, own: int) -> int:
    """Translate an address of ours into that of a process which has loaded the same file, or else return 0."""
    start, path = _own_file_at(own)
    theirs = _load_addresses(mappings(pid, path)).get(path)
    return 0 if theirs is None else theirs + own - start


@functools.cache
def _own_file_at(address: int) -> tuple[int, str]:
    # It may lie in the nameless memory that follows its file, so the file is the last one that starts before it.
    files = ((start, path) for path, start in _load_addresses(mappings(os.getpid())).items() if start <= address)
    return max(files, default=(0, ""))


def _load_addresses(of_process: list[Mapping]) -> dict[str, int]:
    # Only the loader maps code. A debugging library may map the same file again, to read it.
    addresses: dict[str, int] = {}
    latest_start: dict[str, int] = {}
    for mapping in of_process:
        if mapping.path and mapping.file_offset == 0:
            latest_start[mapping.path] = mapping.start
        if mapping.executable and mapping.path in latest_start:
            addresses.setdefault(mapping.path, latest_start[mapping.path])
    return addresses
