"""The watcher's side of tracing: which processes are traced, and the line to the tracer's process.

A tracer keeps out LeakSanitizer and other debuggers, so a process is traced only if the user has asked for it, if a
library has taken over a fault signal, or if an earlier process has died unseen. Only in the first case are its programs
traced too, since a traced setuid program does not get its privileges.
"""

from __future__ import annotations

import collections
from collections.abc import Mapping

from ...process.debug_log import ignoring, log
from ...process.launcher import WatchOptions
from ...process.status import WatcherState
from ...process.stdlib import os
from ...process.watcher import Watched
from .dumps import wait_for_input
from .tool import Tool, python_command
from .tracer import Dying, FaultPlaces, Release, Reply, Trace, receive, send

_REPLY_SECONDS = 60
_TRACER_FAILED = "the tracer hung or died"


class Tracing:
    def __init__(self, options: WatchOptions, watched: Mapping[int, Watched]) -> None:
        self._options, self._watched = options, watched
        #: These are of all processes so far, by folder. Whoever finds that one has died unseen sets `traces` in it.
        self._states: dict[str, WatcherState] = {}
        self._tool: Tool | None = None
        self._has_failed = False
        self._has_tracees = False
        self._deaths: collections.deque[Dying] = collections.deque()
        self._announced: set[str] = set()
        if options.traces_from_start:  # The tracer then starts while the child does.
            self._start()

    def descriptors(self) -> list[int]:
        """List those that have input when `next_death` has work."""
        return [self._tool.socket.fileno()] if self._tool else []

    @property
    def has_deaths(self) -> bool:
        return bool(self._deaths)

    def admit(self, watched: Watched) -> None:
        """Trace a process that waits for us, if that is wanted. Any process's wish for tracing holds for the others."""
        self._states[watched.shared.folder] = watched.shared.watcher
        if any(state.traces for state in self._states.values()):
            for other in self._watched.values():
                if not other.shared.watcher.traces and other is not watched:
                    other.shared.watcher.traces = True
                    self.trace_if_wanted(other)
            watched.shared.watcher.traces = True
        self.trace_if_wanted(watched)

    def trace_if_wanted(self, watched: Watched) -> None:
        options, shared = self._options, watched.shared
        if watched.observed or not (shared.watcher.traces or shared.progress.has_foreign_handler):
            return
        uses_gdb = options.gdb_mode in ("attach", "prompt") or bool(options.cores)
        pid = watched.pid
        order = Trace(pid, pid, shared.address, options.traces_from_start, options.watches_script, uses_gdb)
        refusal = self._ask(order).refusal
        shared.watcher.why_untraced = (refusal or "").encode()
        if refusal and options.traces_from_start and options.announces and refusal not in self._announced:
            self._announced.add(refusal)
            with ignoring(OSError):
                os.write(2, f"pytest-nativecrash: not tracing, because {refusal}\n".encode())

    def trace_worker(self, owner: Watched, pid: int) -> None:
        if not self._options.traces_from_start:  # Otherwise it has been traced since it was started.
            self._ask(Trace(pid, owner.pid, owner.shared.address))

    def release(self, pid: int | None = None) -> FaultPlaces:
        """Detach from all processes, or from one, and return the faults that its handlers have lately been given."""
        if not self._has_tracees:
            return ()
        self._has_tracees = pid is not None
        return self._ask(Release(pid)).handled_faults

    def next_death(self) -> Dying | None:
        """Return at once, with None if the tracer has stopped no process."""
        while self._tool and not self._deaths and wait_for_input(self.descriptors(), 0):
            self._receive()
        return self._deaths.popleft() if self._deaths else None

    def end(self) -> None:
        if self._tool:
            self._tool.end()
        self._tool = None

    def disown(self) -> None:
        if self._tool:
            self._tool.disown()
        self._tool = None

    def _start(self) -> None:
        if self._tool is None and not self._has_failed:
            try:
                self._tool = Tool(python_command(f"{__package__}.tracer"), is_expendable=False)
                self._tool.socket.settimeout(_REPLY_SECONDS)
            except OSError as error:
                self._give_up(error)

    def _ask(self, request: Trace | Release) -> Reply:
        if isinstance(request, Trace):
            self._start()
            self._has_tracees = True
        if self._tool:
            with ignoring(OSError):  # The tracer has died, which the reading finds too.
                send(self._tool.socket, request)
        while self._tool:
            if reply := self._receive():
                return reply
        return Reply(_TRACER_FAILED)

    def _receive(self) -> Reply | None:
        assert self._tool
        try:
            message = receive(self._tool.socket)
        except (OSError, EOFError) as error:
            self._give_up(error)
            return None
        if isinstance(message, Dying):
            self._deaths.append(message)
        return message if isinstance(message, Reply) else None

    def _give_up(self, error: Exception) -> None:
        """End a tracer that has failed. The kernel then lets its processes run on."""
        log(f"the tracer failed: {error!r}")
        self._has_failed = True
        self.end()
        for watched in self._watched.values():
            watched.shared.watcher.why_untraced = _TRACER_FAILED.encode()
