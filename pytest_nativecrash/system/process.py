"""A child of ours, forked or spawned, behind one interface."""

from __future__ import annotations

from typing import Protocol

from .stdlib import os

#: What a new interpreter needs on its path to import this package.
PACKAGE_PARENT = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))


class Process(Protocol):
    """The part of `subprocess.Popen` that a watcher uses."""

    @property
    def pid(self) -> int: ...

    def poll(self) -> int | None: ...

    def wait(self) -> int: ...

    def kill(self) -> None: ...


class Forked:
    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._returncode: int | None = None

    def poll(self) -> int | None:
        return self._reap(os.WNOHANG)

    def wait(self) -> int:
        return self._reap(0) or 0

    def kill(self) -> None:
        if self.poll() is None:
            os.kill(self.pid, 9)

    def _reap(self, options: int) -> int | None:
        if self._returncode is None:
            try:
                pid, status = os.waitpid(self.pid, options)
            except ChildProcessError:  # SIGCHLD is ignored, or something else has reaped it.
                pid, status = self.pid, 0
            self._returncode = os.waitstatus_to_exitcode(status) if pid else None
        return self._returncode
