"""Another process as its watcher sees it: its memory, its modules, and its threads with their registers."""

from __future__ import annotations

import contextlib
import functools
import struct
from _thread import start_new_thread
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ...process.stdlib import ctypes, os, time
from .api import DWORD, HANDLE, QWORD, SIZE, Context, ExceptionRecord, checked, kernel32, ntdll

_PROCESS_ALL_ACCESS = 0x1FFFFF
# These are the rights to suspend a thread, to get its context and to query it.
_THREAD_ACCESS = 0x2 | 0x8 | 0x40
_CONTEXT_FULL, _CONTEXT_EXCEPTION_REQUEST = 0x10000B, 0x40000000
_PAGE = 4096
_MOST_THREADS, _MOST_MODULES, _LONGEST_PATH, _LONGEST_ENVIRONMENT = 10_000, 8192, 32768, 1 << 20
# `Sleep` keeps its interval in its own frame, as a negative count of 100 ns. Its argument lies a few frames above.
_TICKS_IN_MILLISECOND = 10_000
_SLEEP_FRAMES_BYTES, _DISPATCHER_BYTES = 1024, 1 << 16
_TRIAL_MILLISECONDS, _TRIAL_SECONDS = 53, 5
# These offsets lead from a process's environment block, through its parameters, to its variables.
_PARAMETERS, _VARIABLES = 0x20, 0x80


class Module(NamedTuple):
    path: str
    base: int
    size: int


class Fault(NamedTuple):
    """An exception that nothing has handled, and the registers with which it was raised."""

    thread: int
    record: ExceptionRecord
    context: Context


class _MemoryCounters(ctypes.Structure):
    """A PROCESS_MEMORY_COUNTERS."""

    _fields_ = (
        ("_header", DWORD * 2),
        ("_peak_resident", SIZE),
        ("resident", SIZE),
        ("_pools", SIZE * 4),
        ("committed", SIZE),
        ("_peak_committed", SIZE),
    )


class Process:
    def __init__(self, pid: int) -> None:
        self.pid, self.handle = pid, checked(kernel32.OpenProcess(_PROCESS_ALL_ACCESS, False, pid))
        self._page: Callable[[int], bytes] = self._read_page

    def close(self) -> None:
        kernel32.CloseHandle(self.handle)

    def memory(self) -> _MemoryCounters:
        counters = _MemoryCounters()
        kernel32.K32GetProcessMemoryInfo(self.handle, ctypes.byref(counters), ctypes.sizeof(counters))
        return counters

    def read(self, address: int, size: int) -> bytes:
        """Read as much as is there. Windows refuses a whole request for one missing page, so this goes by pages."""
        start, pages = address % _PAGE, []
        for base in range(address - start, address + size, _PAGE):
            if not (page := self._page(base)):
                break
            pages.append(page)
        return b"".join(pages)[start : start + size]

    def _read_page(self, base: int) -> bytes:
        page = ctypes.create_string_buffer(_PAGE)
        return page.raw if kernel32.ReadProcessMemory(self.handle, base, page, _PAGE, None) else b""

    def number(self, address: int, size: int = 8) -> int:
        """Read an unsigned number. Missing memory reads as 0."""
        return int.from_bytes(self.read(address, size), "little")

    def text(self, address: int, longest: int) -> str:
        return self.read(address, longest).partition(b"\0")[0].decode(errors="replace")

    def variables(self) -> list[str]:
        """List the environment as `name=value` texts."""
        basics = (QWORD * 6)()
        ntdll.NtQueryInformationProcess(self.handle, 0, basics, ctypes.sizeof(basics), None)
        start = self.number(self.number(basics[1] + _PARAMETERS) + _VARIABLES)
        text = ""
        for address in range(start, start + _LONGEST_ENVIRONMENT, _PAGE):
            text += self.read(address, _PAGE).decode("utf-16-le", "replace")
            if "\0\0" in text:
                break
        return text.partition("\0\0")[0].split("\0")

    def modules(self) -> list[Module]:
        handles, needed = (HANDLE * _MOST_MODULES)(), DWORD()
        checked(kernel32.K32EnumProcessModules(self.handle, handles, ctypes.sizeof(handles), ctypes.byref(needed)))
        modules, path, information = [], ctypes.create_unicode_buffer(_LONGEST_PATH), (QWORD * 3)()
        for module in handles[: needed.value // ctypes.sizeof(HANDLE)]:
            has_path = kernel32.K32GetModuleFileNameExW(self.handle, module, path, _LONGEST_PATH)
            if has_path and kernel32.K32GetModuleInformation(self.handle, module, information, 24):
                modules.append(Module(path.value, information[0], information[1] & 0xFFFFFFFF))
        return modules

    def threads(self) -> Iterator[tuple[int, int]]:
        """Yield each thread's id and a handle that is open until the next step. The main thread comes first.

        The documented way, a Toolhelp snapshot, copies the threads of the whole system and is too slow to poll with.
        """
        current, following = None, HANDLE()
        try:
            for _ in range(_MOST_THREADS):
                if ntdll.NtGetNextThread(self.handle, current, _THREAD_ACCESS, 0, 0, ctypes.byref(following)):
                    return
                if current:
                    kernel32.CloseHandle(current)
                current = following.value or 0
                yield kernel32.GetThreadId(current), current
        finally:
            if current:
                kernel32.CloseHandle(current)

    def suspend(self) -> None:
        """Stop all threads for good. Each page of memory is then read only once."""
        for _, thread in self.threads():
            kernel32.SuspendThread(thread)
        self._page = functools.cache(self._read_page)

    def contexts(self) -> Iterator[tuple[int, Context]]:
        """Yield each thread's id and registers. Those of a thread that runs are out of date at once."""
        for tid, thread in self.threads():
            context = Context.aligned()
            context.flags = _CONTEXT_FULL | _CONTEXT_EXCEPTION_REQUEST
            if kernel32.GetThreadContext(thread, ctypes.byref(context)):
                yield tid, context

    def find_fault(self) -> Fault | None:
        """Look for a thread that sleeps in the exception filter that `handlers.py` has installed."""
        for tid, context in self.contexts():
            for milliseconds in self.sleep_intervals(context):
                # The interval has only the low half of the address.
                if fault := self._fault_at(tid, context.rsp, (milliseconds - context.rsp) % 2**32):
                    return fault
        return None

    def sleep_intervals(self, context: Context) -> Iterator[int]:
        """Yield the numbers near the top of a thread's stack that may be what it has given to `Sleep`."""
        top = self.read(context.rsp, _SLEEP_FRAMES_BYTES)
        for (word,) in struct.iter_unpack("q", top[: len(top) // 8 * 8]):
            milliseconds, rest = divmod(-word, _TICKS_IN_MILLISECOND)
            if not rest and 0 < milliseconds < 2**32:
                yield milliseconds

    def _fault_at(self, tid: int, stack_pointer: int, distance: int) -> Fault | None:
        """Read the EXCEPTION_POINTERS that lie this far up the stack, if that is what is there."""
        if distance > _DISPATCHER_BYTES:
            return None
        pointers = [self.number(stack_pointer + distance + offset) for offset in (0, 8)]
        if not all(0 < pointer - stack_pointer < 1 << 20 for pointer in pointers):
            return None
        size = ctypes.sizeof(ExceptionRecord)
        record = ExceptionRecord.from_buffer_copy(self.read(pointers[0], size).ljust(size, b"\0"))
        return Fault(tid, record, Context.aligned(self.read(pointers[1], ctypes.sizeof(Context))))


@functools.cache
def can_find_faults() -> bool:
    """Try the search on a sleeping thread of our own. A dying thread that it missed would sleep for weeks."""
    is_done = False

    def sleep() -> None:
        while not is_done:
            kernel32.Sleep(_TRIAL_MILLISECONDS)

    start_new_thread(sleep, ())
    deadline = time.monotonic() + _TRIAL_SECONDS
    try:
        with contextlib.closing(Process(os.getpid())) as process:
            while time.monotonic() < deadline:
                time.sleep(0.005)
                if any(_TRIAL_MILLISECONDS in process.sleep_intervals(context) for _, context in process.contexts()):
                    return True
        return False
    finally:
        is_done = True


def own_modules() -> list[Module]:
    with contextlib.closing(Process(os.getpid())) as process:
        return process.modules()


def module_at(modules: list[Module], address: int) -> Module | None:
    return next((module for module in modules if 0 <= address - module.base < module.size), None)
