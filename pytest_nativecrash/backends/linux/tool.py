"""Starts and ends a helper program, which the watcher talks to over its standard input and output."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from ...process.debug_log import ignoring
from ...process.forking import PACKAGE_PARENT
from ...process.stdlib import open, os, signal, socket
from . import procfs

# These are meant for the tests. In a helper they would only slow it down or break it.
_NOT_INHERITED = ("LD_PRELOAD", "PYTHONMALLOC", "PYTHONFAULTHANDLER", "COVERAGE_PROCESS_", "MALLOC_")
# The standard library comes first, so that a user's module cannot shadow it.
_START = "import sys; sys.path[:] = [*filter(None, sys.path), *sys.argv[1:]]; import {0}; {0}.serve()"


class ToolError(Exception):
    """The helper hung, died or refused. The text completes a sentence that starts with its name."""


def python_command(module: str) -> list[str]:
    """Give the command that calls `serve` in one of our modules."""
    paths = [os.path.abspath(path) for path in sys.path if isinstance(path, str)]
    return [sys.executable, "-S", "-c", _START.format(module), *paths, PACKAGE_PARENT]


class Tool:
    def __init__(self, command: Sequence[str], debuginfod: bool = False, is_expendable: bool = True) -> None:
        """Start the program. When memory runs out, the kernel kills an expendable one before any test."""
        # Many distributions set DEBUGINFOD_URLS for every user, and a slow server would cost the whole stack.
        left_out = _NOT_INHERITED if debuginfod else (*_NOT_INHERITED, "DEBUGINFOD_URLS")
        self.socket, theirs = socket.socketpair()
        with theirs:
            # A fork would run the at-fork handlers of the tests' libraries. A process group of its own keeps Ctrl-C
            # away from the helper, which ends when its input does.
            self.pid = os.posix_spawn(
                command[0],
                list(command),
                {name: value for name, value in os.environ.items() if not name.startswith(left_out)},
                file_actions=[
                    (os.POSIX_SPAWN_DUP2, theirs.fileno(), 0),
                    (os.POSIX_SPAWN_DUP2, theirs.fileno(), 1),
                    (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0),
                ],
                setpgroup=0,
            )
        if is_expendable:
            with ignoring(OSError), open(f"/proc/{self.pid}/oom_score_adj", "wb", buffering=0) as score:
                score.write(b"1000")

    def end(self) -> None:
        if self.socket.fileno() >= 0:
            self.socket.close()
            procfs.send(-self.pid, signal.SIGKILL)
            with ignoring(ChildProcessError):
                os.waitpid(self.pid, 0)

    def disown(self) -> None:
        """Close a forked child's copy of the socket, which would keep the helper from seeing its parent die."""
        self.socket.close()
