"""The watcher's end of the socket that faulthandler writes to."""

from __future__ import annotations

import struct

from ...process.stdlib import select, socket

#: How faulthandler begins.
BANNER = b"Fatal Python error: "
#: How it begins the dump of one thread, which only SIGTERM asks for.
TERMINATED = b"Stack (most recent call first)"
#: A child sends this to end the watcher's wait. Any other datagram is a write of faulthandler's.
WAKE = b"\0wake"
_CREDENTIALS = struct.Struct("iII")


class Listener:
    def __init__(self, address: str) -> None:
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        self._socket.setblocking(False)
        # Anyone can send to this address, so the watcher heeds only its own descendants.
        self.address = address
        self._socket.bind(address)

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
