"""Arms a process so that it waits for its watcher at a fatal signal.

faulthandler writes to a socket whose buffer is smaller than any dump. The first bytes wake the watcher, and the
crashed thread blocks until the watcher reads on. If the watcher is gone, the writes fail and the process just dies.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

from ...process.channel import WATCHER_SECONDS, Contact
from ...process.debug_log import ignoring
from ...process.files import Descriptor
from ...process.mailbox import Mailbox
from ...process.shared_state import SharedState
from ...process.stdlib import faulthandler, os, select, socket
from ..portable.handlers import LAST_SIGNALS, DumpToFile, dump_at

#: A connection starts with the sender's pid, in this many digits.
PID_DIGITS = 10
# This has room for the line that names the signal, and for little more.
_BUFFER_BYTES = 48


class Attempt(NamedTuple):
    """Says how far the reading of a process has got. The latest one counts."""

    pid: int
    #: Completes "There are no native frames because".
    obstacle: str | None = None
    #: The signal that faulthandler had named when a debugger was attached.
    signal: str | None = None


def latest_attempt(shared: SharedState) -> Attempt | None:
    return next(reversed(Mailbox(partial(shared.path, "attempts")).read()[0]), None)


def post_attempt(shared: SharedState, attempt: Attempt) -> None:
    attempts = Mailbox(partial(shared.path, "attempts"))
    attempts.cut()
    attempts.post(attempt)
    attempts.close()


class DumpToWatcher(DumpToFile):
    def __init__(self, shared: SharedState, contact: Contact | None) -> None:
        self._address = contact.dumps if contact else None
        self._socket: Descriptor | None = None
        super().__init__(shared)
        self._connect()
        os.register_at_fork(after_in_child=self._disconnect)

    def arm(self) -> None:
        super().arm()
        if self._socket:
            faulthandler.enable(self._socket.number)
            dump_at(LAST_SIGNALS, self._socket.number)

    def check(self) -> None:
        if self._socket and not self._socket.is_intact():
            self._connect()
        super().check()

    def begin_test(self) -> None:
        super().begin_test()
        if self._socket:
            dump_at(LAST_SIGNALS, self._socket.number)

    def wait_if_dying(self) -> None:
        if self._socket and self._socket.is_intact():
            with ignoring(OSError, ValueError):  # The buffer is full only while another thread is dying.
                select.select([], [self._socket.number], [], WATCHER_SECONDS)

    def _connect(self) -> None:
        self._socket = None
        if self._address:
            with ignoring(Exception):  # A suite's audit hook may refuse each connection, with any error.
                self._socket = Descriptor(partial(_connected_to, self._address))
        obstacle = None if self._socket else "no watcher could be reached to attach lldb"
        post_attempt(self._shared, Attempt(os.getpid(), obstacle))
        self.arm()

    def _disconnect(self) -> None:
        """Keep a forked child's crash from being taken for its parent's."""
        connection, self._socket = self._socket, None
        if connection:
            if faulthandler.is_enabled():
                faulthandler.enable(self._file.number)
            connection.close()


def _connected_to(address: str) -> int:
    with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM) as sender:
        sender.setblocking(True)
        sender.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
        sender.connect(address)
        sender.sendall(f"{os.getpid():0{PID_DIGITS}}".encode())
        return sender.detach()
