"""What a watched process and its watcher share: one page of memory and a few files that outlive the process."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import os

PHASES = ("startup", "collect", "setup", "call", "teardown", "exit")
STARTUP, COLLECT, SETUP, CALL, TEARDOWN, EXIT = range(len(PHASES))
LONGEST_NODEID = 8000
OUTPUT_FILES = ("stdout", "stderr", "log", "faulthandler")


class Status(ctypes.Structure):
    """Plain memory writes, so that keeping it current costs a passing test nothing."""

    _fields_ = (
        # Written by the process.
        ("phase", ctypes.c_uint8),
        ("logged", ctypes.c_uint8),  # bit `1 << phase` for each phase of this attempt that was reported
        ("attempt", ctypes.c_uint32),  # counts reruns of the test, from 1
        ("started", ctypes.c_double),  # when the test began, by time.monotonic()
        ("limit", ctypes.c_double),  # seconds allowed from then; 0 for no limit
        ("idle", ctypes.c_bool),  # between two tests
        ("reenacting", ctypes.c_bool),  # has run nothing of its own since it began to report an earlier crash
        ("interactive", ctypes.c_bool),  # at a debugger's prompt
        ("interrupted", ctypes.c_bool),  # has seen Ctrl-C and is winding up
        ("reported", ctypes.c_bool),  # pytest has written its reports
        ("finished", ctypes.c_bool),  # pytest has returned `exit_status`
        ("left", ctypes.c_bool),  # has nothing left to do but `_exit(0)`
        ("exit_status", ctypes.c_int32),
        ("exits_with_status", ctypes.c_bool),  # false when a caller of pytest.main() decides
        ("relays_stderr", ctypes.c_bool),  # the watcher is to pass the stderr file on
        ("captures", ctypes.c_bool),  # descriptors 1 and 2 go to the files here
        ("forked_with_threads", ctypes.c_bool),  # true of its latest fork
        ("exit_address", ctypes.c_uint64),  # of `_exit`, for gdb's breakpoint
        # Written by the watcher.
        ("forked_from_threads", ctypes.c_bool),
        ("admitted", ctypes.c_bool),  # the watcher has answered `join`
        ("inspecting", ctypes.c_bool),  # it or one of its subprocesses is being read
        ("inbox_size", ctypes.c_uint64),
        ("oom_kills", ctypes.c_int64),  # the kernel's count a little while ago
        ("lost_gdb", ctypes.c_bool),
        # Written by the process.
        ("inbox_read", ctypes.c_uint64),
        ("nodeid", ctypes.c_char * (LONGEST_NODEID + 1)),
    )


class Board:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        os.makedirs(folder, mode=0o700, exist_ok=True)
        with open(self.path("status"), "a+b") as file:
            if not file.tell():
                file.truncate(ctypes.sizeof(Status))
            self.status = Status.from_buffer(mmap.mmap(file.fileno(), ctypes.sizeof(Status)))

    def path(self, name: str) -> str:
        return os.path.join(self.folder, name)

    @property
    def nodeid(self) -> str | None:
        text: str = self.status.nodeid.decode("utf-8", "replace")
        return text or None

    def tail(self, name: str, size: int) -> bytes:
        return tail_of(self.path(name), size)

    def clear(self, also: tuple[str, ...] = ()) -> None:
        """Makes the board ready for another process."""
        ctypes.memset(ctypes.byref(self.status), 0, ctypes.sizeof(Status))
        for name in (*OUTPUT_FILES, "inbox", "sighting", *also):
            with contextlib.suppress(FileNotFoundError):
                if os.path.getsize(self.path(name)):
                    os.truncate(self.path(name), 0)


def tail_of(path: str, size: int) -> bytes:
    try:
        with open(path, "rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - size))
            return file.read(size)
    except OSError:
        return b""
