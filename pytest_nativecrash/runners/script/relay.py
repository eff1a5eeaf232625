"""Passes the program's standard error on at once, and keeps its end for the report."""

from __future__ import annotations

import threading

from ...backend import backend
from ...process.debug_log import ignoring
from ...process.shared_state import SharedState
from ...process.stdlib import open, os, select, subprocess, time

_CHUNK = 1 << 16
_KEPT_BYTES = 1 << 25
# A worker that outlives the program may never stop writing.
_DRAIN_SECONDS = 0.5


class Relay:
    def __init__(self, shared: SharedState) -> None:
        self._copy, self._copied = shared.appender("stderr"), 0
        self.terminal = backend.new_terminal()
        self._source, self.stderr = self.terminal.ends if self.terminal else os.pipe()
        #: Output to one place takes one way, or it would lose its order.
        self.stdout = self.stderr if _is_one_place() else None
        self._ended, self._end = os.pipe()
        self._thread = threading.Thread(target=self._pass_on, daemon=True)

    def start(self) -> None:
        """Start to pass output on, once the program has its descriptors."""
        os.close(self.stderr)
        self._thread.start()

    def finish(self) -> None:
        """Pass on the last output, once the program has ended."""
        os.close(self._end)
        self._thread.join(None if backend.can_poll_pipes else _DRAIN_SECONDS)

    def _pass_on(self) -> None:
        give_up_at = None
        # A terminal whose writers have all gone gives EIO. If our reader has gone, so has the program's.
        with ignoring(OSError):
            while True:
                if backend.can_poll_pipes:
                    ready = select.select([self._source, self._ended], [], [])[0]
                    if self._ended in ready:
                        give_up_at = give_up_at or time.monotonic() + _DRAIN_SECONDS
                    if self._source not in ready or (give_up_at and time.monotonic() > give_up_at):
                        self._leave_to_cat()
                        break
                if not (chunk := os.read(self._source, _CHUNK)):
                    break
                self._keep(chunk)
                if self.terminal:
                    self.terminal.copy_modes()
                _write_all(chunk)
        os.close(self._source)

    def _keep(self, chunk: bytes) -> None:
        with ignoring(OSError):  # A full disk costs only the message.
            before, self._copied = self._copied, self._copied + self._copy.write(chunk)
            if before // _KEPT_BYTES < self._copied // _KEPT_BYTES and before > _KEPT_BYTES:
                # A hole frees the disk, and leaves valid the offsets that the observations hold.
                backend.free_start_of(self._copy.number, before - _KEPT_BYTES)

    def _leave_to_cat(self) -> None:
        """Hand the pipe to `cat`, so that processes which the program has left running can write after we have gone."""
        subprocess.Popen(["cat"], stdin=self._source, stdout=2, stderr=subprocess.DEVNULL).returncode = 0


def _is_one_place() -> bool:
    with ignoring(OSError):
        return backend.can_poll_pipes and os.path.samestat(os.fstat(1), os.fstat(2))
    return False


def _write_all(chunk: bytes) -> None:
    with open(2, "wb", buffering=0, closefd=False) as stderr:
        while chunk:
            if (written := stderr.write(chunk)) is None:  # Another program has made it non-blocking.
                select.select([], [2], [])
            chunk = chunk[written or 0 :]
