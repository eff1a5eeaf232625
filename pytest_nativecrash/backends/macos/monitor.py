"""Notices that a process is dying or stuck, and has lldb or `sample` read its native stacks."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ...analysis.merge import Source, merge
from ...evidence import NO_FRAMES, Evidence
from ...logs import read_traces
from ...process.debug_log import ignoring
from ...process.launcher import WatchOptions
from ...process.observation import observe
from ...process.stdlib import open, os, signal, time
from ...process.watcher import Watched
from ..portable.handlers import ask_for_stacks
from ..portable.monitor import PollingMonitor
from . import processes
from .handlers import PID_DIGITS, Attempt, latest_attempt, post_attempt
from .listener import Listener
from .lldb import Lldb
from .sample import take_sample
from .tools import ToolError, find_lldb

# Another handler may keep a process alive after faulthandler's dump.
_DYING_SECONDS = 10
# CI runners send SIGKILL about ten seconds after SIGTERM, and the reports are still to be written.
_SECONDS_WHEN_CANCELLED = 3


@dataclass
class _Connection:
    #: What has been read of the sender's pid.
    digits: bytes = b""
    #: The process, once it has begun its dump.
    sender: Watched | None = None


class MacMonitor(PollingMonitor):
    def __init__(self, listener: Listener | None, options: WatchOptions) -> None:
        super().__init__()
        self._listener, self._options = listener, options
        self._connections: dict[int, _Connection] = {}
        #: The processes that have begun their dumps, each with its descendants of that moment.
        self._dying: list[tuple[Watched, list[Any]]] = []
        self._lldb_path: str | None = None
        #: Why lldb is not tried. One failure is enough, since each attempt may take long.
        self._obstacle = "debuggers are turned off" if options.gdb_mode == "off" else None

    def take_on(self, watched: Watched) -> None:
        attempt = latest_attempt(watched.shared)
        if not attempt or attempt.pid != watched.pid:  # It may die before it has replaced its predecessor's.
            post_attempt(watched.shared, Attempt(watched.pid))

    def wait(self, descriptors: Sequence[int], seconds: float) -> None:
        listening = [self._listener.fileno()] if self._listener else []
        super().wait([*descriptors, *listening, *self._connections], seconds)
        self._read_connections()

    def tick(self) -> None:
        super().tick()
        self._end_dependants()
        for watched in self.watched.values():
            if 0 < watched.kill_at < time.monotonic():
                self.send(watched.pid, signal.SIGKILL)

    def end_stuck(self, watched: Watched, known: Evidence) -> None:
        if known.kind != "timeout":  # At a time limit it has written its Python stacks by itself.
            ask_for_stacks(watched.pid, watched.shared)
        self.send(watched.pid, signal.SIGSTOP)
        if not processes.is_living(watched.pid):  # It has just ended by itself.
            return
        observation, descendants = observe(watched.shared, known), processes.descendants(watched.pid)
        watched.observed = True
        watched.shared.observed.post(observation._replace(evidence=self._with_stuck_stacks(watched, known)))
        processes.kill([*descendants, *processes.orphans(watched.shared.folder)])
        self.send(watched.pid, signal.SIGKILL)

    def release_all(self) -> None:
        self._read_connections()
        self._end_dependants()
        self._dying.clear()

    def close(self) -> None:
        while self._connections:
            os.close(self._connections.popitem()[0])

    def _read_connections(self) -> None:
        for number in self._listener.accept() if self._listener else ():
            self._connections[number] = _Connection()
        for number, connection in list(self._connections.items()):
            with contextlib.suppress(BlockingIOError):
                while self._read(number, connection):
                    pass
                os.close(number)
                del self._connections[number]

    def _end_dependants(self) -> None:
        for watched, descendants in [entry for entry in self._dying if not processes.is_living(entry[0].pid)]:
            self._dying.remove((watched, descendants))
            if watched.observed:
                processes.kill([*descendants, *processes.orphans(watched.shared.folder)])
            elif not watched.shared.progress.means_to_exit:  # Otherwise the dump was of a fork that native code made.
                processes.kill(descendants)

    def _read(self, number: int, connection: _Connection) -> bool:
        """Deal with the next bytes of a connection. Return False at its end."""
        if len(connection.digits) < PID_DIGITS:
            digits = os.read(number, PID_DIGITS - len(connection.digits))
            connection.digits += digits
            return digits.isdigit()
        if not connection.sender:
            # Reading would let it write on, so only one byte is taken before it is stopped.
            start = os.read(number, 1)
            connection.sender = self.watched.get(int(connection.digits)) if start else None
            if connection.sender:
                self._examine(connection.sender, number, start)
            return bool(start)
        chunk = os.read(number, 1 << 16)
        _add_to_dump(connection.sender, chunk)
        return bool(chunk)

    def _examine(self, watched: Watched, number: int, start: bytes) -> None:
        """Read a process that has begun its dump, and then let it die of its own signal.

        If lldb cannot read it, its death takes the course that it would have taken without us.
        """
        pid, shared, began = watched.pid, watched.shared, time.monotonic()
        self.send(pid, signal.SIGSTOP)
        observation = observe(shared, Evidence())
        self._dying.append((watched, processes.descendants(pid)))
        with contextlib.suppress(BlockingIOError):
            start += os.read(number, 1 << 16)
        named = next((trace.signal for trace in read_traces(start.decode(errors="replace").split("\n"))), None)
        post_attempt(shared, Attempt(pid, "lldb found no thread in a signal handler", named))
        try:
            with self._attached(pid, self._options.tool_timeout) as lldb:
                if not watched.observed and (found := lldb.read_crash()):
                    known = merge(Evidence(signal=named), found, Source.READER)
                    shared.observed.post(observation._replace(evidence=known))
                    watched.observed = True
        except ToolError as error:
            post_attempt(shared, Attempt(pid, str(error), named))
        finally:
            # Its time limit may have run out meanwhile. What its timer then writes goes to the removed file.
            with ignoring(OSError):
                os.remove(shared.path("faulthandler"))
            _add_to_dump(watched, start)
            watched.excuse(time.monotonic() - began)
            if watched.observed:
                watched.kill_at = time.monotonic() + _DYING_SECONDS
            self.send(pid, signal.SIGCONT)

    def _with_stuck_stacks(self, watched: Watched, known: Evidence) -> Evidence:
        def by_lldb(seconds: float) -> Evidence:
            with self._attached(watched.pid, seconds) as lldb:
                return lldb.read_hang()

        by_sample = partial(take_sample, watched.pid, watched.shared.path("sample"))
        # lldb knows inlined calls and whole paths, but it may be too slow to start when time is short.
        is_cancelled, obstacles = known.kind == "killed", []
        deadline = time.monotonic() + _SECONDS_WHEN_CANCELLED
        for read in (by_sample, by_lldb) if is_cancelled else (by_lldb, by_sample):
            seconds = round(deadline - time.monotonic(), 1) if is_cancelled else self._options.tool_timeout
            try:
                if seconds > 0:
                    return merge(known, read(seconds), Source.READER)
            except (ToolError, OSError) as error:
                obstacles.append(str(error))
        return replace(known, notes=(*known.notes, f"{NO_FRAMES} {', and '.join(obstacles)}."))

    @contextlib.contextmanager
    def _attached(self, pid: int, seconds: float) -> Iterator[Lldb]:
        if self._obstacle:
            raise ToolError(self._obstacle)
        if not processes.is_living(pid):
            raise ToolError("the process died before it could be stopped, as when two threads crash at once")
        try:
            self._lldb_path = self._lldb_path or find_lldb()
            with processes.keeping_parent(pid), contextlib.closing(Lldb(self._lldb_path, seconds)) as lldb:
                lldb.attach(pid)
                yield lldb
        except Exception as error:  # A fault of ours must not cost the crash.
            reason = str(error) if isinstance(error, ToolError) else f"reading lldb's output failed: {error!r}"
            if processes.is_living(pid):  # A process that has died meanwhile says nothing about the next one.
                self._obstacle = reason
            raise ToolError(reason) from error


def _add_to_dump(watched: Watched, data: bytes) -> None:
    with ignoring(OSError), open(watched.shared.path("faulthandler"), "ab") as file:
        file.write(data)
