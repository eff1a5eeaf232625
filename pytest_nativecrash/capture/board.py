"""What a watched process and its watcher share: one page of memory and a few files that outlive the process."""

from __future__ import annotations

import functools
from typing import NamedTuple

from .descriptor import Descriptor
from .stdlib import ctypes, mmap, open, os

#: None is the time between collection and shutdown in a process that is in no test, such as xdist's controller.
PHASES = ("startup", "collect", None, "setup", "call", "teardown", "exit")
STARTUP, COLLECT, SESSION, SETUP, CALL, TEARDOWN, EXIT = range(len(PHASES))
LONGEST_NODEID = 8000
OUTPUT_FILES = ("stdout", "stderr", "log", "faulthandler")
_KEPT_OPEN = ("status", "journal", "stdout", "stderr", "inbox")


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
        ("replaced", ctypes.c_bool),  # has executed another program before its first test
        ("write_error", ctypes.c_int32),  # the errno while the journal lacks events
        ("others_output", ctypes.c_uint64),  # the size of the stderr file when a subprocess last ended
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


class BoardAddress(NamedTuple):
    folder: str
    #: The process that made the board, and its descriptors of the files in `_KEPT_OPEN`.
    keeper: int
    descriptors: tuple[int, ...]


class Board:
    def __init__(self, address: BoardAddress) -> None:
        self.address, self.folder = address, address.folder
        self._kept: list[Descriptor] = []
        #: A sighting that the disk had no room for.
        self.unsaved: object = None
        with open(self.path("status"), "r+b") as file:
            self.status = Status.from_buffer(mmap.mmap(file.fileno(), ctypes.sizeof(Status)))

    @classmethod
    def create(cls, folder: str) -> Board:
        os.makedirs(folder, mode=0o700, exist_ok=True)
        with open(os.path.join(folder, "status"), "wb") as file:
            file.write(bytes(Status()))  # A sparse file would fault on a full disk.
        kept = [Descriptor.appending_to(functools.partial(os.path.join, folder, name)) for name in _KEPT_OPEN]
        board = cls(BoardAddress(folder, os.getpid(), tuple(file.number for file in kept)))
        board._kept = kept
        return board

    def close(self) -> None:
        for file in self._kept:
            file.close()

    def path(self, name: str) -> str:
        """A test may empty the temporary folder. On Linux the files are then still reached through their keeper."""
        path = os.path.join(self.folder, name)
        if os.path.exists(path):
            return path
        if name in _KEPT_OPEN:
            link = f"/proc/{self.address.keeper}/fd/{self.address.descriptors[_KEPT_OPEN.index(name)]}"
            if os.path.exists(link) and os.readlink(link).startswith(path):
                return link
        os.makedirs(self.folder, mode=0o700, exist_ok=True)
        return path

    def appender(self, name: str) -> Descriptor:
        return Descriptor.appending_to(functools.partial(self.path, name))

    @property
    def nodeid(self) -> str | None:
        text: str = self.status.nodeid.decode("utf-8", "replace")
        return text or None

    def tail(self, name: str, size: int, start: int = 0) -> bytes:
        return tail_of(self.path(name), size, start)

    def clear(self, also: tuple[str, ...] = ()) -> None:
        """Makes the board ready for another process."""
        ctypes.memset(ctypes.byref(self.status), 0, ctypes.sizeof(Status))
        self.unsaved = None
        for name in (*OUTPUT_FILES, "inbox", "sighting", *also):
            if self.size(name):
                os.truncate(self.path(name), 0)

    def size(self, name: str) -> int:
        try:
            return os.stat(self.path(name)).st_size
        except OSError:
            return 0

    @property
    def has_sighting(self) -> bool:
        return bool(self.unsaved or self.size("sighting"))


def tail_of(path: str, size: int, start: int = 0) -> bytes:
    try:
        with open(path, "rb") as file:
            file.seek(max(start, file.seek(0, os.SEEK_END) - size))
            return file.read(size)
    except OSError:
        return b""
