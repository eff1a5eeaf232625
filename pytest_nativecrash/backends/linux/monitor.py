"""The watcher's senses on Linux: faulthandler's writes, parked threads, and an attached gdb."""

from __future__ import annotations

import collections
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from ...evidence import Evidence
from ...process.cancel import Cancellation
from ...process.debug_log import ignoring
from ...process.launcher import WatchOptions
from ...process.stdlib import os, signal, time
from ...process.watcher import Watched
from . import procfs
from .libc import EXIT_SIGNAL
from .listener import BANNER, TERMINATED, WAKE, Listener, wait_for_input
from .tool import ToolError
from .tracer import Followed

if TYPE_CHECKING:
    from .gdb.attached import Tracer
    from .responder import CrashResponder

_BANNER_SECONDS = 2
_POLL = 0.005
# A traced program waits this long at each of its signals and forks.
_FOLLOWING_POLL = 0.001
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
        self._listener, self._options = listener, options
        self.watched: dict[int, Watched] = {}
        self._cancellation = cancellation
        self._followed = Followed()
        self._exit_notices: dict[int, int] = {}
        self._tracers: dict[int, Tracer] = {}
        #: What faulthandler has written in each dying process.
        self._dumps: dict[int, bytes] = {}
        self._unexamined: collections.deque[int] = collections.deque()
        self._oom_kills = collections.deque([procfs.oom_kills()], maxlen=_OOM_TICKS)
        self._responder: CrashResponder | None = None
        self._swept_at = time.monotonic()

    @property
    def responder(self) -> CrashResponder:
        if self._responder is None:
            from .responder import CrashResponder

            self._responder = CrashResponder(self._options, self._rest_of_dump, self._followed)
        return self._responder

    def take_on(self, watched: Watched) -> None:
        watched.shared.watcher.oom_kills = self._oom_kills[-1]
        with ignoring(AttributeError, OSError):  # Without a pidfd, `wait` polls.
            self._exit_notices[watched.pid] = os.pidfd_open(watched.pid)

    def wait(self, descriptors: Sequence[int], seconds: float) -> None:
        """Returns after that time, or when something has happened and been dealt with."""
        tracers = {tracer.gdb.tool.socket.fileno(): pid for pid, tracer in self._tracers.items()}
        sources = [*descriptors, self._listener.fileno(), *self._exit_notices.values(), *tracers]
        if self._followed or not self._exit_notices:
            seconds = min(seconds, _FOLLOWING_POLL if self._followed else _POLL)
        # A process may have been stopped and queued while another was being read.
        ready = wait_for_input(sources, 0 if self._unexamined else seconds)
        while fault := self._followed.poll():
            self.responder.faulted_program(self._owner_of(fault.pid), fault, is_known=fault.pid in self._dumps)
        for number in tracers.keys() & ready:
            self._follow_gdb(self.watched[tracers[number]])
        if self._listener.fileno() in ready or self._unexamined:
            self._answer_holds()
        for pid in [pid for pid, number in self._exit_notices.items() if number in ready]:
            os.close(self._exit_notices.pop(pid))

    def tick(self) -> None:
        self._oom_kills.append(procfs.oom_kills())
        for pid in list(self._dumps):
            if not procfs.state(pid):
                del self._dumps[pid]
            elif pid not in self.watched and procfs.parked_thread(pid):
                # A library forked it behind Python's back, so it inherited the parking.
                procfs.send(pid, signal.SIGKILL)
        for watched in list(self.watched.values()):
            self._look_at(watched)
        if time.monotonic() > self._swept_at + _SWEEP_SECONDS:
            self._swept_at = time.monotonic()
            self._end_parked_forks()

    def _end_parked_forks(self) -> None:
        """A process that native code has forked inherits the parking, and sends no word when it stops at a trap."""
        for watched in self.watched.values():
            progress = watched.shared.progress
            # The search reads all of /proc, so it is made only for a test that may be waiting for such a process.
            if not progress.delegated and time.monotonic() > progress.test_began + _SWEEP_SECONDS:
                for pid in procfs.dependants(watched.pid, watched.shared.folder, spared=self.watched):
                    if procfs.is_bare_fork(pid) and procfs.parked_thread(pid):
                        procfs.send(pid, signal.SIGKILL)

    def end_stuck(self, watched: Watched, known: Evidence) -> None:
        procfs.send(watched.pid, signal.SIGSTOP)
        known = self.read_subprocesses(watched, known, resumes=False)
        in_handler = self._is_terminated(watched.pid)
        self._with_tracer(watched, lambda tracer: self.responder.stuck(watched, known, tracer, in_handler))

    def read_subprocesses(self, watched: Watched, known: Evidence, resumes: bool = True) -> Evidence:
        """Returns `known`, with what is to be said of them."""
        from .tree import Tree

        tree = Tree(watched, self.watched)
        try:
            self._read_datagrams()
            return self.responder.stuck_tree(watched, tree, known, self._is_terminated)
        finally:
            if resumes:
                tree.resume()

    def has_own_subprocesses(self, watched: Watched) -> bool:
        from .tree import members_of

        return any(
            not member.is_older and procfs.state(member.pid) != "Z" for member in members_of(watched, self.watched)
        )

    def release_all(self) -> None:
        # A fault in one thread can be overtaken by a normal exit in another.
        self._answer_holds()
        self._followed.release()
        for watched in self.watched.values():
            self.forget(watched.pid)

    def close(self) -> None:
        if self._responder:
            self._responder.reader.inspector.end()

    def disown(self) -> None:
        if self._responder:
            self._responder.reader.inspector.disown()

    def _look_at(self, watched: Watched) -> None:
        pid = watched.pid
        if not procfs.state(pid):
            self.forget(pid)
            del self.watched[pid]
            return
        if procfs.state(pid) != "Z":
            watched.shared.watcher.oom_kills = max(watched.shared.watcher.oom_kills, self._oom_kills[0])
        if pid in self._tracers:
            self._with_tracer(watched, lambda tracer: tracer.check_alive() if tracer else None)
        parked = procfs.parked_thread(pid)
        if watched.observed:
            if parked or time.monotonic() > watched.kill_at:
                procfs.send(pid, signal.SIGKILL)
        elif parked:
            procfs.send(pid, signal.SIGSTOP)
            self._with_tracer(watched, lambda tracer: self.responder.parked(watched, parked, tracer))
        elif watched.shared.watcher.forked_from_threads and self._waits_for_lost_thread(watched):
            self.end_stuck(watched, Evidence(kind="timeout", message=_LOST_THREAD))

    def _waits_for_lost_thread(self, watched: Watched) -> bool:
        wait = procfs.endless_wait(watched.pid)
        if wait is None or wait != watched.endless_wait:
            watched.endless_wait, watched.waiting_since = wait, time.monotonic()
        return time.monotonic() - watched.waiting_since > _LOST_THREAD_SECONDS

    def _answer_holds(self) -> None:
        self._read_datagrams()
        while self._unexamined:
            pid = self._unexamined.popleft()
            owner = self._owner_of(pid)
            if owner is None or owner.observed or pid not in self._dumps:
                procfs.send(pid, signal.SIGCONT)
            elif self._is_terminated(pid):
                self._answer_termination(owner, pid)
            elif owner.pid == pid:
                self._with_tracer(owner, lambda tracer: self.responder.held(owner, self._dumps[pid], tracer))  # noqa: B023
            else:
                self.responder.held_subprocess(owner, pid, self._dumps[pid])
            self._read_datagrams()
        # Whatever has become of the queued processes, such as being killed or orphaned, none is left to wait for.
        for watched in self.watched.values():
            watched.shared.watcher.inspecting = False

    def _answer_termination(self, owner: Watched, pid: int) -> None:
        deadline = time.monotonic() + _GROUP_SECONDS
        # Also for our own signal, which tells a cancellation from a test that has ended its own process.
        while not (self._is_terminated(owner.pid) and self._cancellation.ends_the_job) and time.monotonic() < deadline:
            self._read_datagrams(_POLL)
        if not self._is_terminated(owner.pid):  # It deals with the signal, and with its subprocesses, itself.
            for other in [pid, *self._unexamined]:
                if self._is_terminated(other) and self._owner_of(other) is owner:
                    procfs.send(other, signal.SIGCONT)
                    if other != pid:
                        self._unexamined.remove(other)
        elif self._cancellation.ends_the_job:
            self.end_stuck(owner, Evidence(kind="killed", signal="SIGTERM", message=self._cancellation.reason))
        else:
            self._with_tracer(owner, lambda tracer: self.responder.held(owner, self._dumps[owner.pid], tracer))

    def _is_terminated(self, pid: int) -> bool:
        """It stands in our handler of SIGTERM."""
        return self._dumps.get(pid, b"").startswith(TERMINATED)

    def _read_datagrams(self, seconds: float = 0) -> None:
        """Stops each new sender at once, since its other threads run on and reading lets it write more."""
        naming: set[int] = set()  # The signal's name follows the banner, of which each faulting thread writes one.
        while received := self._listener.receive(_BANNER_SECONDS if naming else seconds):
            pid, data = received
            if data == WAKE:  # It was sent only to end the wait.
                continue
            if pid in self._dumps:
                self._dumps[pid] = (self._dumps[pid] + data)[: 1 << 20]
            elif (owner := self._owner_of(pid)) is None:
                continue
            elif not owner.observed:
                self._dumps[pid] = data
                if owner.pid != pid and self._is_terminated(pid) and not self._cancellation.ends_the_job:
                    continue  # The test has ended it.
                self._unexamined.append(pid)
                owner.shared.watcher.inspecting |= owner.pid != pid and not self._is_terminated(pid)
                naming.add(pid)
            if pid in naming and self._dumps[pid].replace(BANNER, b""):
                naming.remove(pid)
                procfs.send(pid, signal.SIGSTOP)
        for pid in naming:
            procfs.send(pid, signal.SIGSTOP)

    def _rest_of_dump(self, pid: int) -> bytes:
        """Lets faulthandler finish, or asks it to begin."""
        if pid not in self._dumps:
            self._dumps[pid] = b""
            procfs.send(pid, EXIT_SIGNAL)
        procfs.send(pid, signal.SIGCONT)
        self._read_datagrams(seconds=0.3)
        return self._dumps[pid]

    def _owner_of(self, pid: int) -> Watched | None:
        while pid > 1 and pid not in self.watched:
            pid = procfs.parent_of(pid)
        return self.watched.get(pid)

    def admit(self, watched: Watched) -> None:
        if self._options.gdb_mode == "attach":
            self._with_tracer(watched, lambda _: self._attach(watched))

    def send(self, pid: int, signal: int) -> None:
        procfs.send(pid, signal)

    def _attach(self, watched: Watched) -> None:
        from .gdb.attached import Tracer

        if watched.pid not in self._tracers and not watched.gdb_trouble:
            options, exit_address = self._options, watched.shared.progress.exit_address
            on_fork = partial(self._followed.adopt, watched.shared.progress)
            tracer = Tracer(options.gdb_path, watched.pid, exit_address, options.tool_timeout, on_fork)
            self._tracers[watched.pid] = tracer
            tracer.attach()

    def _follow_gdb(self, watched: Watched) -> None:
        def follow(tracer: Tracer | None) -> None:
            while tracer and not tracer.ended and (stop := tracer.poll()):
                self.responder.stopped_by_gdb(watched, stop, tracer)

        self._with_tracer(watched, follow)

    def _with_tracer(self, watched: Watched, action: Callable[[Tracer | None], object]) -> None:
        """If gdb fails in `action`, the process is set free of it and the action is done without."""
        try:
            action(self._tracers.get(watched.pid))
        except ToolError as error:
            watched.gdb_trouble = f"gdb added nothing because it {error}."
            watched.shared.watcher.lost_gdb = True
            if tracer := self._tracers.pop(watched.pid, None):
                tracer.end()
            procfs.send(watched.pid, signal.SIGCONT)
            action(None)
        if watched.pid in self._tracers and self._tracers[watched.pid].ended:
            del self._tracers[watched.pid]

    def forget(self, pid: int) -> None:
        self._dumps.pop(pid, None)
        if pid in self._exit_notices:
            os.close(self._exit_notices.pop(pid))
        if pid in self._tracers:
            self._tracers.pop(pid).gdb.tool.end()
