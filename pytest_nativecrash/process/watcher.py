"""Waits for a child: answers its requests, keeps its time limits, and passes a cancellation on.

This is the part of watching that is the same on every system. The backend's `Monitor` notices and reads a crash.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from ..backend import Monitor, backend
from ..evidence import Evidence
from .cancel import Cancellation, interrupt_signal
from .channel import Channel, FinishReading, Join, NextTurn, Question, ReadSubprocesses, SaveReports, TraceWorker
from .debug_log import ignoring
from .forking import Process
from .shared_state import SharedState
from .status import Phase, Stage
from .stdlib import open, signal, time

TICK_SECONDS = 0.25
# A process can grow by gigabytes in a second.
_MEMORY_SECONDS = 0.02
_CONDITION_SECONDS = 0.005


@dataclass
class Watched:
    """Holds what a watcher knows about one process."""

    pid: int
    shared: SharedState
    #: Its death has been posted already.
    observed: bool = False
    interrupt_forwarded: bool = False
    #: This is when to kill it, if it has been let run on after its death was posted.
    kill_at: float = 0
    #: So many bytes of its stderr file have been passed on.
    relayed: int = 0
    #: This is the start of a limit, and the seconds since then that went into reading subprocesses.
    excused: tuple[float, float] = (0, 0)
    #: While all its threads wait for each other, this mark changes if one wakes. It was first seen at `waiting_since`.
    endless_wait: tuple[str, ...] | None = None
    waiting_since: float = 0

    @property
    def runs_a_test(self) -> bool:
        """Tell whether the process is running a test or importing one, and so may be blamed for its memory."""
        progress = self.shared.progress
        is_working = progress.stage == Stage.WORKING and not progress.interactive
        return is_working and progress.runs_users_code and not self.observed

    @property
    def seconds_excused(self) -> float:
        return self.excused[1] if self.excused[0] == self.shared.progress.started else 0

    def excuse(self, seconds: float) -> None:
        """Keep time that we have taken from counting against the process's limit."""
        self.excused = self.shared.progress.started, self.seconds_excused + seconds


class Watcher:
    def __init__(
        self,
        monitor: Monitor,
        channel: Channel,
        cancellation: Cancellation,
        clock: Callable[[], float] = time.monotonic,
        memory_limit: int = 0,
        resident_bytes: Callable[[int], int | None] = backend.resident_bytes,
    ) -> None:
        self.monitor, self._channel, self._cancellation, self._clock = monitor, channel, cancellation, clock
        self._watched = monitor.watched
        self._memory_limit, self._resident_bytes = memory_limit, resident_bytes
        #: Called with the state of each watched process: with False at each tick, and with True for `SaveReports`.
        self.save_reports: Callable[[list[SharedState], bool], None] = lambda *_: None

    def watch(
        self,
        process: Process,
        shared: SharedState,
        give_up_at: float | None = None,
        until: Callable[[], bool] | None = None,
    ) -> int | Question | None:
        """Return the child's exit status or minus its signal, or else a question that only the caller can answer.

        What was seen of a death is then in `shared`. At `give_up_at` the child is killed without being read. A child
        that has announced its exit may still have to be reaped. Once `until` is true, this returns None, and the caller
        must soon watch again.
        """
        if process.pid not in self._watched:
            self._take_on(process.pid, shared)
        next_tick, goes_on = self._clock() + TICK_SECONDS, False
        longest_wait = _CONDITION_SECONDS if until else _MEMORY_SECONDS if self._memory_limit else TICK_SECONDS
        try:
            while (returncode := 0 if shared.progress.stage == Stage.LEFT else process.poll()) is None:
                self.monitor.wait(self._channel.descriptors(), min(next_tick - self._clock(), longest_wait))
                if self._memory_limit or self._clock() >= next_tick:
                    self._check_memory()
                if question := self._answer_questions(process):
                    goes_on = isinstance(question.request, NextTurn)
                    return question
                if self._clock() >= next_tick:
                    self._tick()
                    if give_up_at and self._clock() > give_up_at:
                        process.kill()
                    next_tick = self._next_tick()
                if goes_on := bool(until and until()):
                    return None
            return returncode
        except BaseException:
            process.kill()
            raise
        finally:
            if not goes_on:
                self._release_all()

    def _take_on(self, pid: int, shared: SharedState) -> None:
        self._watched[pid] = Watched(pid, shared)
        self.monitor.take_on(self._watched[pid])
        shared.watcher.resident_bytes = self._resident_bytes(pid) or 0

    def _answer_questions(self, process: Process) -> Question | None:
        """Return the first question that is for the caller."""
        while question := self._channel.next_question():
            match question.request:
                case Join() as join:
                    self._admit(join)
                case TraceWorker(pid):
                    self.monitor.trace_worker(pid)
                case ReadSubprocesses(pid) if pid in self._watched:
                    watched = self._watched[pid]
                    self.monitor.read_subprocesses(watched, _timeout(watched.shared.progress.borrowed_seconds))
                case ReadSubprocesses() | FinishReading():
                    pass  # The monitor has read all dying subprocesses before it returned.
                case SaveReports():
                    self.save_reports([watched.shared for watched in self._watched.values()], True)
                case NextTurn() if process.pid not in self._watched or self._watched[process.pid].observed:
                    question.reply()  # Another of its threads has crashed meanwhile.
                    continue
                case _:
                    return question
            question.reply(True)
        return None

    def _admit(self, join: Join) -> None:
        sharer = next((one for one in self._watched.values() if one.shared.folder == join.shared.folder), None)
        if sharer and sharer.pid != join.pid:  # A fork server's worker takes the server's place.
            self.monitor.forget(sharer.pid)
            del self._watched[sharer.pid]
        if join.pid not in self._watched:
            self._take_on(join.pid, sharer.shared if sharer else SharedState(join.shared))
        self.monitor.admit(self._watched[join.pid])

    def _release_all(self) -> None:
        self.monitor.release_all()
        for watched in self._watched.values():
            _relay_stderr(watched)
        self._watched.clear()
        while question := self._channel.next_question():  # The next child must not get the reply to one of these.
            question.reply()

    def _next_tick(self) -> float:
        """Keep another plugin's limit as closely as that plugin would."""
        now = self._clock()
        dues = (watched.shared.progress.borrowed_due for watched in self._watched.values())
        return min([now + TICK_SECONDS, *(due for due in dues if due > now)])

    def _tick(self) -> None:
        self.monitor.tick()
        self.save_reports([watched.shared for watched in self._watched.values()], False)
        for watched in list(self._watched.values()):
            _relay_stderr(watched)
            if not watched.observed:
                self._check_time(watched)

    def _check_memory(self) -> None:
        for watched in list(self._watched.values()):
            if watched.observed or not (resident := self._resident_bytes(watched.pid)):
                continue
            watched.shared.watcher.resident_bytes = resident
            if resident > self._memory_limit > 0 and watched.runs_a_test:
                message = f"grew to {megabytes(resident)}, past the limit of {megabytes(self._memory_limit)}"
                self.monitor.end_stuck(watched, Evidence("out-of-memory", message=message, resident_bytes=resident))

    def _check_time(self, watched: Watched) -> None:
        progress, cancellation = watched.shared.progress, self._cancellation
        if progress.stage == Stage.REPLACED:  # It knows nothing of us, and gets Ctrl-C from the terminal.
            if cancellation.ends_the_job:
                self._forward(watched, signal.SIGTERM)
            return
        if progress.interactive:
            cancellation.forget_interrupt()
        winding_up = progress.interrupted or watched.shared.watcher.winds_up
        if overrun := self._overrun(watched):
            self.monitor.end_stuck(watched, overrun)
        elif cancellation.is_overdue(winding_up):
            message = f"{cancellation.reason}, and this did not stop"
            self.monitor.end_stuck(watched, Evidence(kind="killed", message=message))
        elif cancellation.should_forward(winding_up) and not watched.interrupt_forwarded:
            self._interrupt(watched)

    def _overrun(self, watched: Watched) -> Evidence | None:
        progress = watched.shared.progress
        if watched.shared.watcher.inspecting:
            return None
        # The clock is read first, so that a limit which the process renews meanwhile is never taken for overrun.
        now = self._clock() - watched.seconds_excused - self.monitor.grace_seconds
        if (limit := progress.limit) and now > progress.started + limit:
            return _timeout(limit)
        if now > progress.borrowed_due > 0:
            owner = progress.borrowed_from.decode()
            return _timeout(progress.borrowed_seconds, *([f"The limit is that of {owner}."] if owner else []))
        return None

    def _interrupt(self, watched: Watched) -> None:
        progress = watched.shared.progress
        if not self._cancellation.ends_the_job:
            self._forward(watched, interrupt_signal())
        elif progress.delegated:  # It is the watcher of its test.
            self._forward(watched, signal.SIGTERM)
        elif Phase(progress.phase).in_test and self.monitor.has_own_subprocesses(watched):
            # An interrupt would only end the wait for the one that hangs.
            self.monitor.end_stuck(watched, Evidence(kind="killed", message=self._cancellation.reason))
        else:
            self._forward(watched, interrupt_signal())

    def _forward(self, watched: Watched, number: int) -> None:
        if not watched.interrupt_forwarded:
            watched.interrupt_forwarded = True
            self.monitor.send(watched.pid, number)


def megabytes(size: int) -> str:
    return f"{size / 2**20:,.0f} MiB"


def _timeout(seconds: float, *notes: str) -> Evidence:
    return Evidence(kind="timeout", message=f"still running after {seconds:g} s", notes=notes)


def _relay_stderr(watched: Watched) -> None:
    if watched.shared.progress.relays_stderr:
        with ignoring(OSError), open(watched.shared.path("stderr"), "rb") as file:
            file.seek(watched.relayed)
            while chunk := file.read(1 << 16):
                watched.relayed += len(chunk)
                with open(2, "wb", closefd=False) as stderr:
                    stderr.write(chunk)
