"""Waits for a child, and ends it when it is out of time. Holding and reading it is left to `LinuxEvents`."""

from __future__ import annotations

import sys

from ..evidence import Evidence
from ..ipc.cancel import Cancellation, interrupt_signal
from ..ipc.observation import observe
from ..ipc.shared_state import SharedState
from ..ipc.status import Stage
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
        self._events = LinuxEvents(listener, options, self._watched) if listener else None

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
                    next_tick = time.monotonic() + TICK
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
        limit = progress.limit
        deadline = progress.started + limit + watched.seconds_excused + _DUMP_SECONDS
        if limit and time.monotonic() > deadline and not oversight.inspecting:
            self._end(watched, process, Evidence(kind="timeout", message=f"still running after {limit:g} s"))
        elif cancellation.signal and cancellation.is_overdue(winding_up):
            reason = f"the run was cancelled by {cancellation.signal.name}, and this did not stop"
            self._end(watched, process, Evidence(kind="killed", message=reason))
        elif cancellation.should_forward(winding_up):
            _forward(watched, interrupt_signal())

    def _end(self, watched: Watched, process: Process, known: Evidence) -> None:
        if self._events:
            self._events.end_stuck(watched, known)
        else:
            watched.observed = True
            watched.shared.observed.post(observe(watched.shared, known))
            process.kill()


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
