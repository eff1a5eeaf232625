"""Waits for a child, and ends it when it is out of time. Holding and reading it is left to `Holds`."""

from __future__ import annotations

import contextlib
import sys
from typing import TYPE_CHECKING

from . import CAN_HOLD
from .board import Board
from .cancel import Cancellation, interrupt_signal
from .options import WatchOptions
from .process import Process
from .stdlib import open, os, signal, time

if TYPE_CHECKING:
    from .hold import Contact
    from .holds import Holds
    from .listener import Listener

TICK = 0.25
_POLL = 0.01
# The child's own faulthandler prints the stacks at the limit, where nothing can read them from outside.
_DUMP_SECONDS = 0 if CAN_HOLD else 0.5


class Watched:
    def __init__(self, pid: int, board: Board) -> None:
        self.pid, self.board = pid, board
        #: Its death is on the board already.
        self.sighted = False
        self.interrupt_forwarded = False
        self.kill_at: float | None = None
        self.relayed = 0
        self.endless_wait: tuple[str, ...] | None = None
        self.waiting_since = 0.0
        self.gdb_trouble: str | None = None


class Watcher:
    def __init__(self, options: WatchOptions, cancellation: Cancellation, listener: Listener | None) -> None:
        self.cancellation = cancellation
        self._listener = listener
        #: Our child, and the xdist workers that have joined.
        self._watched: dict[int, Watched] = {}
        self._holds: Holds | None = None
        if listener:
            from .holds import Holds

            self._holds = Holds(listener, options, self._watched)

    @classmethod
    def with_own_listener(cls, options: WatchOptions, cancellation: Cancellation) -> Watcher:
        if not CAN_HOLD:
            return cls(options, cancellation, None)
        from .listener import Listener

        return cls(options, cancellation, Listener())

    @property
    def contact(self) -> Contact | None:
        return self._listener.contact if self._listener else None

    def watch(self, process: Process, board: Board, give_up_at: float | None = None) -> int:
        """Returns the child's exit status, or minus its signal. What was seen of its death is on the board.

        At `give_up_at`, by time.monotonic(), the child is killed without being read.
        A child that has taken its leave may still have to be reaped.
        """
        child = self._watched[process.pid] = Watched(process.pid, board)
        if self._holds:
            self._holds.take_on(child)
        next_tick = time.monotonic() + TICK
        try:
            while (returncode := 0 if board.status.left else process.poll()) is None:
                if self._holds:
                    self._holds.wait(next_tick - time.monotonic())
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
            if self._holds:
                self._holds.release_all()
            for watched in self._watched.values():
                _relay_stderr(watched)
            self._watched.clear()

    def close(self) -> None:
        if self._holds:
            self._holds.close()

    def disown(self) -> None:
        """In a forked child: lets go of what belongs to the watching parent."""
        if self._holds:
            self._holds.disown()

    def _tick(self, process: Process) -> None:
        if self._holds:
            self._holds.tick()
        for watched in list(self._watched.values()):
            status = watched.board.status
            _relay_stderr(watched)
            if watched.sighted:
                continue
            if status.replaced:
                self._pass_signal_on(watched)
                continue
            if status.interactive:
                self.cancellation.forget_interrupt()
            limit = status.limit
            if limit and time.monotonic() > status.started + limit + _DUMP_SECONDS and not status.inspecting:
                self._end(watched, process, "timeout", f"still running after {limit:g} s")
            elif self.cancellation.signal and self.cancellation.is_overdue(status):
                reason = f"the run was cancelled by {self.cancellation.signal.name}, and this did not stop"
                self._end(watched, process, "killed", reason)
            elif not watched.interrupt_forwarded and self.cancellation.should_forward(status):
                watched.interrupt_forwarded = True
                if sys.platform != "win32":
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(watched.pid, interrupt_signal())

    def _pass_signal_on(self, watched: Watched) -> None:
        """What has taken the child's place knows nothing of us. It gets Ctrl-C from the terminal."""
        if self.cancellation.signal == signal.SIGTERM and not watched.interrupt_forwarded:
            watched.interrupt_forwarded = True
            os.kill(watched.pid, signal.SIGTERM)

    def _end(self, watched: Watched, process: Process, kind: str, message: str) -> None:
        from ..evidence import Evidence
        from .sighting import Sighting, post

        known = Evidence(kind=kind, message=message)
        if self._holds:
            self._holds.end_stuck(watched, known)
        else:
            watched.sighted = True
            post(watched.board, Sighting(known, watched.board.status.phase, watched.board.nodeid), False)
            process.kill()


def _relay_stderr(watched: Watched) -> None:
    if watched.board.status.relays_stderr:
        with contextlib.suppress(OSError), open(watched.board.path("stderr"), "rb") as file:
            file.seek(watched.relayed)
            while chunk := file.read(1 << 16):
                watched.relayed += len(chunk)
                with open(2, "wb", closefd=False) as stderr:
                    stderr.write(chunk)
