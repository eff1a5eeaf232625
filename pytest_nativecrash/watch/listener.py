"""The watcher's end of the socket that faulthandler writes to."""

from __future__ import annotations

import struct

from ..ipc.child_spec import Contact
from ..system.stdlib import os, select, socket

#: How faulthandler begins.
BANNER = b"Fatal Python error: "
#: How it begins the dump of one thread, which only SIGTERM asks for.
TERMINATED = b"Stack (most recent call first)"
_CREDENTIALS = struct.Struct("iII")


class Listener:
    def __init__(self) -> None:
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        self._socket.setblocking(False)
        # An abstract address has no length trouble and leaves no file. Anyone can send to it,
        # so the watcher heeds only its own descendants.
        self.contact = Contact(f"\0pytest-nativecrash-{os.urandom(12).hex()}", os.getpid())
        self._socket.bind(self.contact.address)

    def fileno(self) -> int:
        return self._socket.fileno()

    def receive(self, seconds: float = 0) -> tuple[int, bytes] | None:
        """The sender's pid and one write of its, or None if nothing comes in time."""
        if seconds:
            wait_for_input([self.fileno()], seconds)
        try:
            data, ancillary, _, _ = self._socket.recvmsg(8192, socket.CMSG_SPACE(_CREDENTIALS.size))
        except BlockingIOError:
            return None
        return _CREDENTIALS.unpack(ancillary[0][2])[0], data

    def close(self) -> None:
        self._socket.close()


def wait_for_input(descriptors: list[int], seconds: float) -> list[int]:
    poller = select.poll()
    for number in descriptors:
        poller.register(number, select.POLLIN)
    return [number for number, _ in poller.poll(max(seconds, 0) * 1000)]
