"""The event loop on Linux, which notices crashing and stuck processes and has the responder read them.

A death is announced by a write of faulthandler's or by the tracer, or it is found at a tick as a parked thread.
"""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ...evidence import Evidence
from ...process.cancel import Cancellation
from ...process.checks import running_under
from ...process.debug_log import ignoring
from ...process.launcher import WatchOptions
from ...process.stdlib import os, signal, time
from ...process.watcher import Watched
from . import memory, procfs
from .dumps import Dumps, Listener, wait_for_input
from .tracing import Tracing

if TYPE_CHECKING:
    from .responder import CrashResponder
    from .unwind.client import Inspector

_POLL_SECONDS = 0.005
# A signal to a group reaches its members at once, but they run in any order.
_GROUP_SECONDS = 0.5
# A process with much memory takes seconds to die, so a kill is compared with the count of a while ago.
_OOM_TICKS = 20
_SWEEP_SECONDS = 5
_LOST_THREAD_SECONDS = 4
_LOST_THREAD = "every thread of this forked process waits for another, with no timeout"


class LinuxMonitor:
    grace_seconds = 0.0

    def __init__(self, listener: Listener, options: WatchOptions, cancellation: Cancellation) -> None:
        self._listener, self._options, self._cancellation = listener, options, cancellation
        self.watched: dict[int, Watched] = {}
        self._dumps = Dumps(listener, self._owner_of, cancellation)
        self._tracing = Tracing(options, self.watched)
        self._memory = memory.MemoryWatch()
        self._oom_kills = collections.deque([memory.oom_kills()], maxlen=_OOM_TICKS)
        #: Each of these descriptors becomes readable when its process ends.
        self._pidfds: dict[int, int] = {}
        self._knows_pidfds = not running_under()  # valgrind prints a long warning about the system call.
        self._responder: CrashResponder | None = None
        self._inspector: Inspector | None = None
        self._swept_at = time.monotonic()

    @property
    def responder(self) -> CrashResponder:
        """Make the responder at the first crash, since it imports the whole analysis."""
        if self._responder is None:
            from .unwind.client import Inspector

            options = self._options
            self._inspector = Inspector(options.tool_timeout, options.needed_next, options.debuginfod)
            with ignoring(OSError):  # The first request will say so.
                self._inspector.start()  # It loads while this process does.
            from .responder import CrashResponder

            self._responder = CrashResponder(options, self._dumps, self._tracing, self._inspector)
        return self._responder

    def take_on(self, watched: Watched) -> None:
        watched.shared.watcher.oom_kills = self._oom_kills[-1]
        if self._knows_pidfds:
            with ignoring(AttributeError, OSError):  # Without a pidfd, `wait` polls.
                self._pidfds[watched.pid] = os.pidfd_open(watched.pid)

    def admit(self, watched: Watched) -> None:
        self._tracing.admit(watched)

    def trace_worker(self, pid: int) -> None:
        if owner := self._owner_of(pid):
            self._tracing.trace_worker(owner, pid)

    def forget(self, pid: int) -> None:
        self._tracing.release(pid)
        self._dumps.texts.pop(pid, None)
        self._memory.forget(pid)
        if pid in self._pidfds:
            os.close(self._pidfds.pop(pid))

    def wait(self, descriptors: Sequence[int], seconds: float) -> None:
        if self._dumps.waiting or self._tracing.has_deaths:  # They came while another process was being read.
            seconds = 0
        elif not self._pidfds:
            seconds = min(seconds, _POLL_SECONDS)
        sources = [*descriptors, self._listener.fileno(), *self._pidfds.values(), *self._tracing.descriptors()]
        ready = wait_for_input(sources, seconds)
        self._answer_tracer()
        if self._listener.fileno() in ready or self._dumps.waiting:
            self._answer_dumps()
        for pid in [pid for pid, number in self._pidfds.items() if number in ready]:
            os.close(self._pidfds.pop(pid))

    def tick(self) -> None:
        self._oom_kills.append(memory.oom_kills())
        for pid in list(self._dumps.texts):
            if not procfs.state(pid):
                del self._dumps.texts[pid]
            elif pid not in self.watched and procfs.parked_thread(pid):
                # A library forked it behind Python's back, so it inherited the parking.
                procfs.send(pid, signal.SIGKILL)
        for watched in list(self.watched.values()):
            self._look_at(watched)
        if time.monotonic() > self._swept_at + _SWEEP_SECONDS:
            self._swept_at = time.monotonic()
            self._end_parked_forks()

    def send(self, pid: int, signal: int) -> None:
        procfs.send(pid, signal)

    def has_own_subprocesses(self, watched: Watched) -> bool:
        from .tree import members_of

        members = members_of(watched, self.watched)
        return any(not member.is_older and procfs.state(member.pid) != "Z" for member in members)

    def read_subprocesses(self, watched: Watched, known: Evidence, resumes: bool = True) -> Evidence:
        from .tree import Tree

        tree = Tree(watched, self.watched)
        try:
            self._dumps.receive()
            return self.responder.read_tree(watched, tree, known)
        finally:
            if resumes:
                tree.resume()

    def end_stuck(self, watched: Watched, known: Evidence) -> None:
        procfs.send(watched.pid, signal.SIGSTOP)
        if known.kind == "out-of-memory":  # The limit is on this process alone.
            self.responder.end_stuck(watched, known, self._memory.growing_thread(watched.pid))
        else:
            self.responder.end_stuck(watched, self.read_subprocesses(watched, known, resumes=False), watched.pid)

    def release_all(self) -> None:
        # A fault in one thread can be overtaken by a normal exit in another.
        self._answer_dumps()
        self._answer_tracer()
        self._tracing.release()
        self._answer_tracer()  # A program that has just been stopped is not to be left so.
        for pid in self.watched:
            self.forget(pid)
        if not all(watched.shared.progress.has_finished for watched in self.watched.values()):
            self._oom_kills.append(memory.oom_kills())  # The kill that has ended this child is not the next one's.

    def close(self) -> None:
        self._tracing.end()
        if self._inspector:
            self._inspector.end()

    def disown(self) -> None:
        self._tracing.disown()
        if self._inspector:
            self._inspector.disown()

    def _owner_of(self, pid: int) -> Watched | None:
        """Find the watched process that this one is, or descends from."""
        while pid > 1 and pid not in self.watched:
            pid = procfs.parent_of(pid)
        return self.watched.get(pid)

    def _answer_tracer(self) -> None:
        while dying := self._tracing.next_death():
            self.responder.answer_tracer(self.watched.get(dying.owner), dying)

    def _answer_dumps(self) -> None:
        dumps = self._dumps
        dumps.receive()
        while dumps.waiting:
            pid = dumps.waiting.popleft()
            owner = self._owner_of(pid)
            if owner is None or owner.observed or pid not in dumps.texts:
                procfs.send(pid, signal.SIGCONT)
            elif dumps.is_terminated(pid):
                self._answer_termination(owner, pid)
            else:
                self.responder.answer_dump(owner, pid)
            dumps.receive()
        # Whatever has become of the queued processes, such as being killed or orphaned, none is left to wait for.
        for watched in self.watched.values():
            watched.shared.watcher.inspecting = False

    def _answer_termination(self, owner: Watched, pid: int) -> None:
        dumps, deadline = self._dumps, time.monotonic() + _GROUP_SECONDS
        # Our own SIGTERM is awaited too, since it tells a cancellation from a test that has ended its own process.
        while not (dumps.is_terminated(owner.pid) and self._cancellation.ends_the_job) and time.monotonic() < deadline:
            dumps.receive(_POLL_SECONDS)
        if not dumps.is_terminated(owner.pid):  # It deals with the signal, and with its subprocesses, itself.
            for other in [pid, *dumps.waiting]:
                if dumps.is_terminated(other) and self._owner_of(other) is owner:
                    procfs.send(other, signal.SIGCONT)
                    if other != pid:
                        dumps.waiting.remove(other)
        elif self._cancellation.ends_the_job:
            self.end_stuck(owner, Evidence(kind="killed", signal="SIGTERM", message=self._cancellation.reason))
        else:
            self.responder.answer_dump(owner, owner.pid)

    def _look_at(self, watched: Watched) -> None:
        pid = watched.pid
        if not (state := procfs.state(pid)):
            self.forget(pid)
            del self.watched[pid]
            return
        if state != "Z":
            watched.shared.watcher.oom_kills = max(watched.shared.watcher.oom_kills, self._oom_kills[0])
        parked = procfs.parked_thread(pid)
        if watched.observed:
            if parked or time.monotonic() > watched.kill_at:
                procfs.send(pid, signal.SIGKILL)
        elif parked:
            self.responder.end_parked(watched, parked)
        elif watched.shared.watcher.forked_from_threads and _waits_for_lost_thread(watched):
            self.end_stuck(watched, Evidence(kind="timeout", message=_LOST_THREAD))
        elif self._memory.is_running_out(watched) and state != "T":
            self.responder.keep_stack(watched, self._memory.growing_thread(pid))

    def _end_parked_forks(self) -> None:
        """Kill the forks of native code that have stopped at a trap. They inherit the parking, and send no word."""
        for watched in self.watched.values():
            progress = watched.shared.progress
            # The search reads all of /proc, so it is made only for a test that may be waiting for such a process.
            if not progress.delegated and time.monotonic() > progress.test_began + _SWEEP_SECONDS:
                for pid in procfs.dependants(watched.pid, watched.shared.folder, spared=self.watched):
                    if procfs.is_bare_fork(pid) and procfs.parked_thread(pid):
                        procfs.send(pid, signal.SIGKILL)


def _waits_for_lost_thread(watched: Watched) -> bool:
    wait = procfs.endless_wait(watched.pid)
    if wait is None or wait != watched.endless_wait:
        watched.endless_wait, watched.waiting_since = wait, time.monotonic()
    return time.monotonic() - watched.waiting_since > _LOST_THREAD_SECONDS
