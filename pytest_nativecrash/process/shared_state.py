"""What a watched process and its watcher share: a status, mailboxes and output files that outlive the process."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

from ..backend import backend
from .debug_log import ignoring
from .files import Descriptor
from .mailbox import Mailbox
from .status import Progress, Status, WatcherState
from .stdlib import ctypes, open, os, shutil, tempfile

_OUTPUT_FILES = ("stdout", "stderr", "log", "faulthandler")
_KEPT_OPEN = ("status", "journal", "stdout", "stderr", "observed", "inbox")


class Address(NamedTuple):
    folder: str
    #: The process that made the folder, and its descriptors of the files in `_KEPT_OPEN`.
    keeper: int
    descriptors: tuple[int, ...]


class SharedState:
    def __init__(self, address: Address) -> None:
        self.address, self.folder = address, address.folder
        self._kept: dict[str, Descriptor] = {}
        self._is_within_reach = False
        self._status = Status.from_buffer(backend.map_shared(self.path("status"), ctypes.sizeof(Status)))
        self.progress: Progress = self._status.progress
        self.watcher: WatcherState = self._status.watcher
        self.journal = Mailbox(partial(self.path, "journal"))
        #: The watcher's observation of the process's death, and those of its subprocesses' deaths.
        self.observed = Mailbox(partial(self.path, "observed"))
        self.inbox = Mailbox(partial(self.path, "inbox"))

    @classmethod
    def create(cls, parent_folder: str | None) -> SharedState:
        """Make a new state in a folder under `parent_folder`, or else under the temporary folder."""
        if parent_folder:
            os.makedirs(parent_folder, mode=0o700, exist_ok=True)
        folder = os.path.realpath(tempfile.mkdtemp(prefix="pytest-nativecrash-", dir=parent_folder))
        with open(os.path.join(folder, "status"), "wb") as file:
            file.write(bytes(Status()))  # A sparse file would fault on a full disk.
        kept = {name: Descriptor.appending_to(partial(os.path.join, folder, name)) for name in _KEPT_OPEN}
        shared = cls(Address(folder, os.getpid(), tuple(file.number for file in kept.values())))
        shared._kept = kept
        shared.keep_within_reach()
        return shared

    def keep_within_reach(self) -> None:
        """Let this process open the files by its own descriptors once a test has made it another user's.

        The folder still keeps all other processes of that user out.
        """
        if self._is_within_reach or not backend.may_change_user:
            return
        self._is_within_reach = True
        for name in dict.fromkeys((*_KEPT_OPEN, *_OUTPUT_FILES)):
            with ignoring(OSError):
                if name not in self._kept:
                    self._kept[name] = self.appender(name)
                os.fchmod(self._kept[name].number, 0o666)

    def path(self, name: str) -> str:
        """Give a path to one of the files.

        If a test has emptied the temporary folder, it leads through a descriptor.
        """
        path = os.path.join(self.folder, name)
        if os.path.exists(path):
            return path
        own = self._kept.get(name)
        if own and own.is_intact() and (link := backend.path_of_descriptor(os.getpid(), own.number)):
            return link
        if name in _KEPT_OPEN:
            link = backend.path_of_descriptor(self.address.keeper, self.address.descriptors[_KEPT_OPEN.index(name)])
            if link and os.readlink(link).startswith(path):
                return link
        os.makedirs(self.folder, mode=0o700, exist_ok=True)
        return path

    def appender(self, name: str) -> Descriptor:
        return Descriptor.appending_to(partial(self.path, name))

    def tail(self, name: str, size: int, start: int = 0) -> bytes:
        return tail_of(self.path(name), size, start)

    def size(self, name: str) -> int:
        try:
            return os.stat(self.path(name)).st_size
        except OSError:
            return 0

    def empty(self, name: str) -> None:
        if self.size(name):
            os.truncate(self.path(name), 0)

    def clear(self) -> None:
        """Make the state ready for another process. The journal stays, and so does the wish to trace."""
        traces = self.watcher.traces
        ctypes.memset(ctypes.byref(self._status), 0, ctypes.sizeof(Status))
        self.watcher.traces = traces
        self.observed.cut()
        self.inbox.cut()
        for name in _OUTPUT_FILES:
            self.empty(name)

    def close(self) -> None:
        """Close the files, but for those that a child of their keeper may need once it has become another user."""
        if not backend.may_change_user or os.getpid() == self.address.keeper:
            self._is_within_reach = False
            while self._kept:
                self._kept.popitem()[1].close()
        for mailbox in (self.journal, self.observed, self.inbox):
            mailbox.close()

    def remove(self) -> None:
        self.close()
        shutil.rmtree(self.folder, ignore_errors=True)


def tail_of(path: str, size: int, start: int = 0) -> bytes:
    try:
        with open(path, "rb") as file:
            file.seek(max(start, file.seek(0, os.SEEK_END) - size))
            return file.read(size)
    except OSError:
        return b""
