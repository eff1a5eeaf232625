"""The guard's end of a child that may stay as a fork server."""

from __future__ import annotations

import struct

from ...system.debug_log import ignoring
from ...system.process import Process
from ...system.stdlib import socket

#: From the server: a worker's pid, and its exit status or minus its signal.
WORKER_ENDED = struct.Struct("ii")
GO_ON = b"\n"


class ServerLink:
    """A `Process` that ends each time that one of its workers does."""

    def __init__(self, server: Process, connection: socket.socket) -> None:
        self._server, self._connection = server, connection
        self.pid = server.pid
        self._returncode: int | None = None

    def poll(self) -> int | None:
        if self._returncode is None:
            try:
                self.pid, self._returncode = WORKER_ENDED.unpack(self._connection.recv(64, socket.MSG_DONTWAIT))
            except (OSError, struct.error):  # No news, or it has not become a server.
                return self._server.poll()
        return self._returncode

    def wait(self) -> int:
        return self._server.wait()

    def kill(self) -> None:
        """Its worker dies with it."""
        self._server.kill()

    def go_on(self) -> bool:
        """Asks for the next worker. False if there is no server to ask."""
        if self._returncode is None or self._server.poll() is not None:
            return False
        self.pid, self._returncode = self._server.pid, None
        with ignoring(OSError):  # If it has died just now, `poll` will tell.
            self._connection.send(GO_ON)
        return True

    def close(self) -> None:
        self.kill()
        self.wait()
        self._connection.close()
