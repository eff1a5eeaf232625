"""The one socket on which a watched process asks its watcher for something, and waits for the reply.

Each request has a connection of its own, so that no test can close the line and no fork can share it.
"""

from __future__ import annotations

import contextlib
from typing import Any, NamedTuple

from ..backend import Handlers, backend
from .cancel import accept_interrupts
from .debug_log import ignoring
from .shared_state import Address, SharedState
from .stdlib import os, pickle, socket

# A watcher may be busy for minutes with another process, whose symbols are large or whose core it saves.
WATCHER_SECONDS = 600
_LOOPBACK = "127.0.0.1"
_LONGEST_REQUEST = 1 << 16
_SEND_SECONDS = 10


class Contact(NamedTuple):
    """How to reach a watcher. All fields are plain, since this travels as JSON and through execnet."""

    pid: int
    #: The name of a Unix socket, or a port on the loopback interface.
    address: str | int
    #: Any user of the machine can connect, so a request counts only if it begins with this.
    secret: str
    #: The address of the backend's `DumpListener`, if it has one.
    dumps: str | None


class Join(NamedTuple):
    """Asks to be watched. The process is not the watcher's child, or a debugger is to be attached to it."""

    pid: int
    shared: Address


class TraceWorker(NamedTuple):
    """Asks to trace a test's worker process, in which a library has taken a fault signal."""

    pid: int


class ReadSubprocesses(NamedTuple):
    """Asks for the stacks of the subprocesses, at a time limit that the process itself survives."""

    pid: int


class FinishReading(NamedTuple):
    """Asks for the reply True once the watcher has read the subprocesses that are dying."""


class SaveReports(NamedTuple):
    """Asks the guard to save its interim reports for the last time, since the final ones are about to be written."""


class NextTurn(NamedTuple):
    """Asks an isolated child's parent for its next test. The reply is a `Turn`, or None."""


class WorkerEnded(NamedTuple):
    """Tells the guard how a fork server's worker has ended. The reply is True if another one is wanted."""

    pid: int
    returncode: int


Request = Join | TraceWorker | ReadSubprocesses | FinishReading | SaveReports | NextTurn | WorkerEnded


def ask(contact: Contact | None, request: Request, seconds: float | None = WATCHER_SECONDS) -> Any:
    """Return the reply, or None if none comes in time. Without `seconds`, the wait ends with the watcher's life."""
    if contact is None:
        return None
    # A suite's audit hook may refuse each connection, with any error.
    with ignoring(Exception), contextlib.closing(_new_socket(contact.address)) as connection:
        connection.settimeout(seconds)
        connection.connect(_endpoint(contact.address))
        connection.sendall(contact.secret.encode() + pickle.dumps(request))
        return pickle.loads(b"".join(iter(lambda: connection.recv(_LONGEST_REQUEST), b"")))
    return None


class Question:
    """A request whose sender is waiting."""

    def __init__(self, request: Request, connection: socket.SocketType) -> None:
        self.request, self._connection = request, connection

    def reply(self, answer: object = None) -> None:
        with ignoring(OSError), contextlib.closing(self._connection):  # The sender may have died meanwhile.
            self._connection.settimeout(_SEND_SECONDS)
            self._connection.sendall(pickle.dumps(answer))
            self._connection.shutdown(socket.SHUT_WR)


class Channel:
    """The watcher's end."""

    def __init__(self, dumps: str | None) -> None:
        address = backend.channel_address()
        self._socket = _new_socket(address)
        self._socket.bind(_endpoint(address))
        self._socket.listen(socket.SOMAXCONN)
        self._socket.setblocking(False)
        #: The connections whose request has not come yet.
        self._silent: list[socket.SocketType] = []
        self.contact = Contact(os.getpid(), address or self._socket.getsockname()[1], os.urandom(16).hex(), dumps)

    def descriptors(self) -> list[int]:
        """List those that have input when `next_question` has work."""
        return [one.fileno() for one in (self._socket, *self._silent)]

    def next_question(self) -> Question | None:
        """Return at once, with None if no request has come."""
        with contextlib.suppress(OSError):  # Nobody else is connecting.
            while True:
                number, _ = self._socket._accept()  # type: ignore[attr-defined]
                self._silent.append(socket.SocketType(self._socket.family, socket.SOCK_STREAM, 0, number))
                self._silent[-1].setblocking(False)
        secret = self.contact.secret.encode()
        for connection in list(self._silent):
            try:
                data = connection.recv(_LONGEST_REQUEST)
            except BlockingIOError:
                continue
            except OSError:
                data = b""
            self._silent.remove(connection)
            if data.startswith(secret):
                return Question(pickle.loads(data.removeprefix(secret)), connection)
            connection.close()
        return None

    def close(self) -> None:
        for one in (self._socket, *self._silent):
            one.close()


def _new_socket(address: str | int) -> socket.SocketType:
    """Use the C type, whose methods no test or plugin can replace."""
    return socket.SocketType(socket.AF_UNIX if isinstance(address, str) else socket.AF_INET, socket.SOCK_STREAM)


def _endpoint(address: str | int) -> str | tuple[str, int]:
    return address if isinstance(address, str) else (_LOOPBACK, address)


def arm(shared: SharedState, contact: Contact | None, join: bool = False) -> Handlers:
    """Make this process a watched one. With `join`, it waits until the watcher has taken it on."""
    shared.keep_within_reach()
    accept_interrupts()
    handlers = backend.arm(shared, contact)
    if join:
        ask(contact, Join(os.getpid(), shared.address))
    return handlers
