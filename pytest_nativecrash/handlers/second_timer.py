"""faulthandler has one timer, which our limit needs. Its other users, such as `faulthandler_timeout`, get this one.

This one needs the GIL. If native code keeps that, it stays silent, and our own limit shows the stacks.
"""

from __future__ import annotations

import datetime
import functools
import sys
from _thread import LockType, allocate_lock, start_new_thread
from typing import IO

from ..system.debug_log import ignoring
from ..system.stdlib import faulthandler, os


class _Timer:
    def __init__(self) -> None:
        #: Held until the timer is cancelled.
        self._pending: LockType | None = None

    def start(
        self, timeout: float, repeat: bool = False, file: int | IO[str] | None = None, exit: bool = False
    ) -> None:
        if timeout <= 0:
            raise ValueError("timeout must be greater than 0")
        stream = sys.stderr if file is None else file
        descriptor = stream if isinstance(stream, int) else stream.fileno()
        self.cancel()
        self._pending = allocate_lock()
        self._pending.acquire()
        # Unlike a `threading.Thread`, this stays out of sight of tests that count their threads.
        start_new_thread(_wait, (self._pending, timeout, repeat, descriptor, exit))

    def cancel(self) -> None:
        pending, self._pending = self._pending, None
        if pending:
            pending.release()


_timer = _Timer()
cancel = _timer.cancel


@functools.cache
def serve_others() -> None:
    vars(sys.modules["faulthandler"]).update(dump_traceback_later=_timer.start, cancel_dump_traceback_later=cancel)


def _wait(pending: LockType, seconds: float, repeat: bool, descriptor: int, exit: bool) -> None:
    while not pending.acquire(timeout=seconds):
        with ignoring(OSError):
            os.write(descriptor, f"Timeout ({datetime.timedelta(seconds=seconds)})!\n".encode())
            faulthandler.dump_traceback(descriptor)
        if exit:
            os._exit(1)
        if not repeat:
            return
