"""The dumps that faulthandler writes in dying processes, and the socket on which their watcher receives them.

The socket's buffer is so small that a process blocks after a few writes. Its first write tells the watcher to stop it.
"""

from __future__ import annotations

import collections
import struct
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from ...process.stdlib import select, signal, socket
from . import procfs
from .libc import CRASH_SIGNALS, DUMP_SIGNAL, EXIT_SIGNAL

if TYPE_CHECKING:
    from ...process.cancel import Cancellation
    from ...process.watcher import Watched

#: A child sends this to end the watcher's wait.
WAKE = b"\0wake"
#: Our waiting handler sends these. Any other datagram is a write of faulthandler's.
_SIGNAL_OF_HANDLER = {number.to_bytes(2, "little"): number for number in (*CRASH_SIGNALS, EXIT_SIGNAL)}
#: faulthandler begins with this after a fault.
_BANNER = b"Fatal Python error: "
#: It begins with this when it dumps one thread, which only SIGTERM asks for.
_TERMINATED = b"Stack (most recent call first)"
_SIGNAL_AFTER_BANNER = {
    b"Segmentation fault": "SIGSEGV",
    b"Bus error": "SIGBUS",
    b"Floating": "SIGFPE",
    b"Illegal instruction": "SIGILL",
    b"Aborted": "SIGABRT",
}
_BANNER_SECONDS = 2
_SECONDS_BETWEEN_WRITES = 0.3
_LONGEST_DUMP = 1 << 20
_CREDENTIALS = struct.Struct("iII")


class Listener:
    def __init__(self, address: str) -> None:
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        self._socket.setblocking(False)
        self.address = address
        self._socket.bind(address)

    def fileno(self) -> int:
        return self._socket.fileno()

    def receive(self, seconds: float = 0) -> tuple[int, bytes] | None:
        """Return a sender's pid and one write of its, or None if nothing comes in time."""
        if seconds:
            wait_for_input([self.fileno()], seconds)
        try:
            data, ancillary, _, _ = self._socket.recvmsg(8192, socket.CMSG_SPACE(_CREDENTIALS.size))
        except BlockingIOError:
            return None
        return _CREDENTIALS.unpack(ancillary[0][2])[0], data

    def close(self) -> None:
        self._socket.close()


class Dumps:
    """What each dying process has written so far, and which of them wait to be read."""

    def __init__(
        self, listener: Listener, owner_of: Callable[[int], Watched | None], cancellation: Cancellation
    ) -> None:
        self._listener, self._owner_of, self._cancellation = listener, owner_of, cancellation
        self.texts: dict[int, bytes] = {}
        #: In these processes, a waiting handler has named the signal before faulthandler did.
        self._signals: dict[int, int] = {}
        #: These processes have been stopped, and not yet read.
        self.waiting: collections.deque[int] = collections.deque()

    def receive(self, seconds: float = 0) -> None:
        """Read what has come, and stop each new sender at once.

        Reading lets a sender write on. faulthandler would then follow frames that the other threads have left
        meanwhile, and a fault there ends a subprocess unread.
        """
        unnamed: set[int] = set()  # The signal's name follows the banner, of which each faulting thread writes one.
        while received := self._listener.receive(_BANNER_SECONDS if unnamed else seconds):
            pid, data = received
            if data == WAKE:
                continue
            if named := _SIGNAL_OF_HANDLER.get(data):
                data = b""
            if pid in self.texts:
                self.texts[pid] = (self.texts[pid] + data)[:_LONGEST_DUMP]
            # Anyone can send to our address, so only the descendants of watched processes count.
            elif (owner := self._owner_of(pid)) and not owner.observed:
                self.texts[pid] = data
                self._signals.pop(pid, None)
                if owner.pid != pid and self.is_terminated(pid) and not self._cancellation.ends_the_job:
                    continue  # The test has ended it.
                self.waiting.append(pid)
                owner.shared.watcher.inspecting |= owner.pid != pid and not self.is_terminated(pid)
                unnamed.add(pid)
            if pid in unnamed and (named or self.texts[pid].replace(_BANNER, b"")):
                unnamed.remove(pid)
                procfs.stop(pid)
                if named:
                    self._signals[pid] = named
        for pid in unnamed:
            procfs.stop(pid)

    def finish(self, pid: int) -> bytes:
        """Let faulthandler write the rest of a process's dump, or ask it to begin one, and return all of it."""
        if pid not in self.texts:
            self.texts[pid] = b""
            procfs.send(pid, DUMP_SIGNAL)
        elif self._signals.get(pid) == EXIT_SIGNAL:  # The dump of any other thread would be overtaken by the exit.
            for tid in procfs.thread_ids(pid):
                if procfs.signals_in(tid, "SigBlk") & {EXIT_SIGNAL, DUMP_SIGNAL} == {EXIT_SIGNAL}:
                    procfs.send_to_thread(pid, tid, DUMP_SIGNAL)
        procfs.send(pid, signal.SIGCONT)
        self.receive(_SECONDS_BETWEEN_WRITES)
        return self.texts[pid]

    def is_terminated(self, pid: int) -> bool:
        """Tell whether the process stands in our handler of SIGTERM."""
        return self.texts.get(pid, b"").startswith(_TERMINATED)

    def is_exiting(self, pid: int) -> bool:
        """Tell whether the process waits in `exit()`, and not at a fatal signal."""
        is_fatal = self._signals.get(pid) in CRASH_SIGNALS or self.texts[pid].startswith((_TERMINATED, _BANNER))
        return not is_fatal

    def signal_of(self, pid: int) -> str | None:
        if self.is_terminated(pid):
            return "SIGTERM"
        words = self.texts[pid].replace(_BANNER, b"")
        dumped = next((name for text, name in _SIGNAL_AFTER_BANNER.items() if words.startswith(text)), None)
        return dumped or next((one.name for one in CRASH_SIGNALS if one == self._signals.get(pid)), None)


def wait_for_input(descriptors: Iterable[int], seconds: float) -> list[int]:
    poller = select.poll()
    for number in descriptors:
        poller.register(number, select.POLLIN)
    return [number for number, _ in poller.poll(max(seconds, 0) * 1000)]
