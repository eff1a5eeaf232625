"""The watcher's end of the socket that faulthandler writes to."""

from __future__ import annotations

import contextlib
import re

from ...backend import backend
from ...process.debug_log import ignoring
from ...process.stdlib import os, socket, tempfile

_FOLDER = re.compile(r"nativecrash-(\d{1,9})-\w+")


class Listener:
    """Listens in a folder of its own, which keeps other users out. The run's folder has too long a path."""

    def __init__(self) -> None:
        self._socket = socket.SocketType(socket.AF_UNIX, socket.SOCK_STREAM)
        self._folder = tempfile.mkdtemp(prefix=f"nativecrash-{os.getpid()}-")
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
        """Remove our folder, and those of watchers that have crashed, such as a guarded parent of isolated tests."""
        self._socket.close()
        _remove(self._folder)
        with ignoring(OSError):
            for entry in os.scandir(os.path.dirname(self._folder)):
                match = _FOLDER.fullmatch(entry.name)
                is_ours = match and entry.stat(follow_symlinks=False).st_uid == os.getuid()
                if match and is_ours and not backend.is_alive(int(match[1])):
                    _remove(entry.path)


def _remove(folder: str) -> None:
    with ignoring(OSError):
        os.remove(os.path.join(folder, "dumps"))
    with ignoring(OSError):
        os.rmdir(folder)
