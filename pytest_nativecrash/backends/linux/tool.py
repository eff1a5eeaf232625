"""A helper program that is talked to over its standard input and output."""

from __future__ import annotations

from collections.abc import Sequence

from ...process.debug_log import ignoring
from ...process.stdlib import os, signal, socket
from . import procfs

# These are meant for the tests. In a helper they would only slow it down or break it.
_NOT_INHERITED = ("LD_PRELOAD", "PYTHONMALLOC", "PYTHONFAULTHANDLER", "COVERAGE_PROCESS_", "MALLOC_")


class ToolError(Exception):
    """The helper hung, died or refused. The text completes a sentence that starts with its name."""


class Tool:
    def __init__(self, command: Sequence[str], debuginfod: bool = False) -> None:
        # Many distributions set DEBUGINFOD_URLS for every user, and a slow server would cost the whole stack.
        left_out = _NOT_INHERITED if debuginfod else (*_NOT_INHERITED, "DEBUGINFOD_URLS")
        self.socket, theirs = socket.socketpair()
        with theirs:
            # No fork, which would run the at-fork handlers of the tests' libraries. Its own process group
            # keeps Ctrl-C away; it ends when its input does.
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

    def end(self) -> None:
        if self.socket.fileno() >= 0:
            self.socket.close()
            procfs.send(-self.pid, signal.SIGKILL)
            with ignoring(ChildProcessError):
                os.waitpid(self.pid, 0)

    def disown(self) -> None:
        """For a forked child, whose copy of the socket would keep the helper from seeing its parent die."""
        self.socket.close()
