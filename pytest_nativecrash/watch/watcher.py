"""Waits for a child, and ends it when it is out of time. Holding and reading it is left to `LinuxEvents`."""

from __future__ import annotations

import sys

from ..evidence import Evidence
from ..handlers.portable import ask_for_stacks
from ..ipc.cancel import Cancellation, interrupt_signal
from ..ipc.observation import observe
from ..ipc.shared_state import SharedState
from ..ipc.status import Phase, Stage
from ..system import CAN_HOLD
from ..system.debug_log import ignoring
from ..system.process import Process
from ..system.stdlib import open, os, signal, time
from .listener import Listener
from .options import WatchOptions
from .watched import Watched

if CAN_HOLD:
    from .linux_events import LinuxEvents

TICK = 0.25
_POLL = 0.01
# The child's own faulthandler prints the stacks at the limit, where nothing can read them from outside.
_DUMP_SECONDS = 0 if CAN_HOLD else 0.5


class Watcher:
    def __init__(self, options: WatchOptions, cancellation: Cancellation, listener: Listener | None) -> None:
        self._cancellation = cancellation
        #: Our child, and the xdist workers that have joined.
        self._watched: dict[int, Watched] = {}
        self._events = LinuxEvents(listener, options, self._watched, cancellation) if listener else None

    def watch(self, process: Process, shared: SharedState, give_up_at: float | None = None) -> int:
        """Returns the child's exit status, or minus its signal. What was seen of its death is in `shared`.

        At `give_up_at`, by time.monotonic(), the child is killed without being read.
        A child that has taken its leave may still have to be reaped. One that has paused gives 0, and stays watched.
        """
        if process.pid not in self._watched:
            child = self._watched[process.pid] = Watched(process.pid, shared)
            if self._events:
                self._events.take_on(child)
        next_tick = time.monotonic() + TICK
        try:
            while (returncode := 0 if shared.progress.stage == Stage.LEFT else process.poll()) is None:
                if shared.is_paused:
                    return 0
                if self._events:
                    self._events.wait(next_tick - time.monotonic())
                else:
                    time.sleep(_POLL)
                if time.monotonic() >= next_tick:
                    self._tick(process)
                    if give_up_at and time.monotonic() > give_up_at:
                        process.kill()
                    next_tick = self._next_tick()
            return returncode
        except BaseException:
            process.kill()
            raise
        finally:
            if not shared.is_paused or process.poll() is not None:
                self._release_all()

    def _release_all(self) -> None:
        if self._events:
            self._events.release_all()
        for watched in self._watched.values():
            _relay_stderr(watched)
        self._watched.clear()

    def close(self) -> None:
        if self._events:
            self._events.close()

    def disown(self) -> None:
        """In a forked child: lets go of what belongs to the watching parent."""
        if self._events:
            self._events.disown()

    def _next_tick(self) -> float:
        """Another plugin's limit is kept as closely as its owner would keep it."""
        now = time.monotonic()
        dues = (watched.shared.progress.borrowed_due for watched in self._watched.values())
        return min([now + TICK, *(due for due in dues if due > now)])

    def _tick(self, process: Process) -> None:
        if self._events:
            self._events.tick()
        for watched in list(self._watched.values()):
            _relay_stderr(watched)
            if not watched.observed:
                self._check_time(watched, process)

    def _check_time(self, watched: Watched, process: Process) -> None:
        progress, oversight, cancellation = watched.shared.progress, watched.shared.oversight, self._cancellation
        if progress.stage == Stage.REPLACED:  # It knows nothing of us, and gets Ctrl-C from the terminal.
            if cancellation.signal == signal.SIGTERM:
                _forward(watched, signal.SIGTERM)
            return
        if progress.interactive:
            cancellation.forget_interrupt()
        winding_up = progress.interrupted or oversight.winds_up
        if self._events and progress.tree_requests != oversight.trees_read:
            self._events.read_subprocesses(watched, _timeout(progress.borrowed_seconds))
            oversight.trees_read = progress.tree_requests
        elif overrun := _overrun(watched):
            self._end(watched, process, overrun)
        elif cancellation.is_overdue(winding_up):
            self._end(
                watched, process, Evidence(kind="killed", message=f"{cancellation.reason}, and this did not stop")
            )
        elif cancellation.should_forward(winding_up) and not watched.interrupt_forwarded:
            self._interrupt(watched, process)

    def _interrupt(self, watched: Watched, process: Process) -> None:
        progress = watched.shared.progress
        if not self._cancellation.ends_the_job:
            _forward(watched, interrupt_signal())
        elif progress.delegated and self._events:  # It is the watcher of its test.
            _forward(watched, signal.SIGTERM)
        elif Phase(progress.phase).in_test and self._events and self._events.has_own_subprocesses(watched):
            # An interrupt would only end the wait for the one that hangs.
            self._end(watched, process, Evidence(kind="killed", message=self._cancellation.reason))
        else:
            _forward(watched, interrupt_signal())

    def _end(self, watched: Watched, process: Process, known: Evidence) -> None:
        if self._events:
            self._events.end_stuck(watched, known)
        else:
            if known.kind != "timeout":  # At a limit it has written them by itself.
                ask_for_stacks(watched.pid, watched.shared)
            watched.observed = True
            watched.shared.observed.post(observe(watched.shared, known))
            process.kill()


def _overrun(watched: Watched) -> Evidence | None:
    progress = watched.shared.progress
    if watched.shared.oversight.inspecting:
        return None
    # In this order, a limit that the process renews meanwhile is never taken for overrun.
    now = time.monotonic() - watched.seconds_excused - _DUMP_SECONDS
    if (limit := progress.limit) and now > progress.started + limit:
        return _timeout(limit)
    if now > progress.borrowed_due > 0:
        owner = progress.borrowed_from.decode()
        return _timeout(progress.borrowed_seconds, *([f"The limit is that of {owner}."] if owner else []))
    return None


def _timeout(seconds: float, *notes: str) -> Evidence:
    return Evidence(kind="timeout", message=f"still running after {seconds:g} s", notes=notes)


def _forward(watched: Watched, number: int) -> None:
    if not watched.interrupt_forwarded and sys.platform != "win32":
        watched.interrupt_forwarded = True
        with ignoring(ProcessLookupError):
            os.kill(watched.pid, number)


def _relay_stderr(watched: Watched) -> None:
    if watched.shared.progress.relays_stderr:
        with ignoring(OSError), open(watched.shared.path("stderr"), "rb") as file:
            file.seek(watched.relayed)
            while chunk := file.read(1 << 16):
                watched.relayed += len(chunk)
                with open(2, "wb", closefd=False) as stderr:
                    stderr.write(chunk)
