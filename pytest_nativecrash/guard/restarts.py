"""Where the guard's next child comes from: a fork server, a fork of the guard itself, or a new interpreter."""

from __future__ import annotations

import importlib
import struct

import pytest

from ..child.launcher import Launcher
from ..compat.adapters.coverage import Coverage
from ..ipc.child_spec import ChildSpec
from ..settings import SETTINGS
from ..system import CAN_HOLD
from ..system.debug_log import ignoring
from ..system.process import Process
from ..system.stdlib import socket

#: A fork server sends a worker's pid, and its exit status or minus its signal.
WORKER_ENDED = struct.Struct("ii")
GO_ON = b"\n"


class ServerLink:
    """The guard's end of a child that may stay as a fork server: a `Process` that ends whenever a worker does."""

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
        """Kill the server, whose worker dies with it."""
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


class Restarts:
    def __init__(self, config: pytest.Config, launcher: Launcher, forks: bool) -> None:
        self._config, self._launcher, self._forks = config, launcher, forks
        settings = config.stash[SETTINGS]
        # An attached gdb would have to be moved from the server to each worker.
        self._may_serve = CAN_HOLD and settings.restarts_by_fork and settings.gdb_mode != "attach"
        self._link: ServerLink | None = None

    def start(self, spec: ChildSpec) -> tuple[ChildSpec, Process | None]:
        """The process is None in a forked child."""
        if self._link and not spec.stop_reason and self._link.go_on():
            return spec, self._link
        self.close()
        if not self._forks:
            return spec, self._launcher.spawn(spec)
        Coverage(self._config).before_fork()
        if spec.restarted_from is None:
            return spec, self._launcher.fork()
        # Once here, and not in each new child.
        for name in ("pdb", ".resume", "..outcome.report_crash", "..outcome.raised"):
            importlib.import_module(name, __package__)
        if spec.stop_reason or not self._may_serve:
            return spec, self._launcher.fork()
        ours, theirs = socket.socketpair()
        process = self._launcher.fork()
        if process is None:
            ours.close()
            return spec._replace(server_socket=theirs.detach()), None
        theirs.close()
        self._link = ServerLink(process, ours)
        return spec, self._link

    def close(self) -> None:
        if self._link:
            self._link.close()
        self._link = None
