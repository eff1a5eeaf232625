"""The watcher's end of the socket that faulthandler writes to."""

from __future__ import annotations

import contextlib

from ...process.stdlib import os, shutil, socket, tempfile


class Listener:
    """Listens in a folder of its own, which keeps other users out."""

    def __init__(self) -> None:
        self._socket = socket.SocketType(socket.AF_UNIX, socket.SOCK_STREAM)
        self._folder = tempfile.mkdtemp(prefix="nativecrash-")
        self.address = os.path.join(self._folder, "dumps")
        try:
            self._socket.bind(self.address)
            self._socket.listen(socket.SOMAXCONN)
        except OSError:  # A socket's path may have only 103 bytes.
            self.close()
            raise
        self._socket.setblocking(False)

    def fileno(self) -> int:
        return self._socket.fileno()

    def accept(self) -> list[int]:
        """Return the descriptors of the new connections, which do not block."""
        numbers = []
        with contextlib.suppress(OSError):  # Nobody else is connecting.
            while True:
                numbers.append(self._socket._accept()[0])  # type: ignore[attr-defined]
                os.set_blocking(numbers[-1], False)
        return numbers

    def close(self) -> None:
        self._socket.close()
        shutil.rmtree(self._folder, ignore_errors=True)
