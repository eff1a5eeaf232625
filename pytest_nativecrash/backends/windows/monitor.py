"""The watcher's event loop on Windows: it notices a dying or stuck process, has it read, and ends its job."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ...evidence import NO_FRAMES, Evidence
from ...process.debug_log import ignoring
from ...process.launcher import WatchOptions
from ...process.observation import Observation, observe
from ...process.stdlib import select, time
from ...process.watcher import Watched
from ..portable.monitor import PollingMonitor
from .api import BREAKPOINT, ExceptionRecord, is_x86_64, kernel32
from .debugger import Debugger
from .job import Job, job_name
from .process import Fault, Process, can_find_faults

if TYPE_CHECKING:
    from .reader import ProcessReader

_POLL_SECONDS, _LOOK_SECONDS = 0.01, 0.05
# faulthandler announces most exceptions. Those of C++, and all once it is disabled, are found by looking this often.
_SEARCH_SECONDS = 1
_DUMP_BYTES = 1 << 18
_BREAKPOINT_BANNER = b"Windows fatal exception: code 0x80000003"


@dataclass
class _Target:
    """What the monitor holds of a watched process."""

    process: Process
    job: Job | None = None
    #: The size of faulthandler's file when it was last seen, and when to look at it again.
    dump_size: int = 0
    look_at: float = 0
    #: When to search the threads for a fault again.
    search_at: float = 0
    notes: tuple[str, ...] = ()

    def close(self) -> None:
        self.process.close()
        if self.job:
            self.job.close()


class WindowsMonitor(PollingMonitor):
    def __init__(self, options: WatchOptions) -> None:
        super().__init__()
        self._options = options
        self._targets: dict[int, _Target] = {}
        #: The processes that have ended and left others running. `end_tree` finds a job only while it is held open.
        self._ended: list[_Target] = []
        self._debugger = Debugger(self._on_debugged_death)

    @functools.cached_property
    def _reader(self) -> ProcessReader:
        from .reader import ProcessReader

        return ProcessReader(self._options)

    def take_on(self, watched: Watched) -> None:
        with ignoring(OSError):
            target = self._targets[watched.pid] = _Target(Process(watched.pid))
            # A process may wait for us only if we could find its dying thread.
            watched.shared.watcher.attached = is_x86_64() and can_find_faults()
            target.job = Job(target.process.handle, job_name(watched.pid, watched.shared.folder))

    def admit(self, watched: Watched) -> None:
        if self._options.trace and watched.shared.watcher.attached and watched.pid not in self._debugger.attached:
            try:
                self._debugger.attach(watched.pid)
            except OSError as error:
                self._targets[watched.pid].notes = (f"The process could not be traced: {error}",)

    def forget(self, pid: int) -> None:
        self._debugger.detach(pid)
        if target := self._targets.pop(pid, None):
            if target.job:
                with ignoring(OSError):
                    target.job.release()
            if target.job and target.job.count_processes():
                self._ended.append(target)
            else:
                target.close()

    def wait(self, descriptors: Sequence[int], seconds: float) -> None:
        seconds = max(min(seconds, _POLL_SECONDS), 0)
        if self._debugger.attached:
            self._debugger.handle_events(seconds)
            seconds = 0
        # A process that asks may be about to exit, or to begin a test, while another of its threads is dying.
        is_asked = bool(select.select(descriptors, [], [], seconds)[0])
        for watched in self.watched.values():
            if self._is_readable(watched) and (self._is_due(watched) or is_asked):
                self._end_if_dying(watched)

    def tick(self) -> None:
        super().tick()
        for pid in self._targets.keys() - self.watched.keys():
            self.forget(pid)

    def end_stuck(self, watched: Watched, known: Evidence) -> None:
        if not self._is_readable(watched):
            super().end_stuck(watched, known)
            self._kill(watched, 1)
        elif not self._end_if_dying(watched):
            self._read_and_kill(watched, None, known)

    def release_all(self) -> None:
        for pid in list(self._targets):
            self.forget(pid)

    def close(self) -> None:
        self.release_all()
        while self._ended:
            self._ended.pop().close()

    def _is_readable(self, watched: Watched) -> bool:
        return watched.pid in self._targets and watched.shared.watcher.attached and not watched.observed

    def _is_due(self, watched: Watched) -> bool:
        target, now = self._targets[watched.pid], time.monotonic()
        if now < target.look_at:
            return False
        before, target.dump_size = target.dump_size, watched.shared.size("faulthandler")
        target.look_at = now + _LOOK_SECONDS
        if target.dump_size > before:  # faulthandler may still be writing, so the next look searches too.
            target.search_at = now
        elif now >= target.search_at:
            target.search_at = now + _SEARCH_SECONDS
        else:
            return False
        return True

    def _end_if_dying(self, watched: Watched) -> bool:
        if fault := self._targets[watched.pid].process.find_fault():
            self._read_and_kill(watched, fault, Evidence())
        return fault is not None

    def _on_debugged_death(self, pid: int, thread: int, record: ExceptionRecord) -> None:
        if pid in self.watched and self._is_readable(self.watched[pid]):
            contexts = dict(self._targets[pid].process.contexts())
            if thread in contexts:
                self._read_and_kill(self.watched[pid], Fault(thread, record, contexts[thread]), Evidence())

    def _read_and_kill(self, watched: Watched, fault: Fault | None, known: Evidence) -> None:
        target, began = self._targets[watched.pid], time.monotonic()
        target.process.suspend()
        observation = observe(watched.shared, replace(known, notes=known.notes + target.notes))
        try:
            observation = self._with_reading(observation, watched, fault)
        except Exception as error:  # A fault of ours must not cost the crash, which the exit status then tells.
            notes = (*observation.evidence.notes, f"{NO_FRAMES} reading the process failed: {error!r}")
            observation = observation._replace(evidence=replace(observation.evidence, notes=notes))
        watched.shared.observed.post(observation)
        watched.observed = True
        self._kill(watched, fault.record.code if fault else 1)
        for pid in self._debugger.attached & self.watched.keys():  # They may have stood at an event all this time.
            self.watched[pid].excuse(time.monotonic() - began)

    def _with_reading(self, observation: Observation, watched: Watched, fault: Fault | None) -> Observation:
        from ...analysis.masking import secrets_in_words

        process, shared = self._targets[watched.pid].process, watched.shared
        evidence = self._reader.read(process, fault, observation.evidence)
        # After `abort`, faulthandler's last words are of our breakpoint, and would be taken for a handled exception's.
        dump = shared.tail("faulthandler", _DUMP_BYTES).rpartition(_BREAKPOINT_BANNER)[2]
        needs_dump = fault and fault.record.code == BREAKPOINT and not evidence.has_python
        return observation._replace(
            evidence=evidence,
            dump=dump if needs_dump else b"",
            advice=self._reader.save_dump(process, fault, evidence, shared.progress.expected_death),
            secrets=frozenset(secrets_in_words(process.variables())),
        )

    def _kill(self, watched: Watched, status: int) -> None:
        watched.shared.observed.close()  # An open file would keep a dead worker's folder from being removed.
        if target := self._targets.get(watched.pid):
            if target.job:
                target.job.terminate(status)
            kernel32.TerminateProcess(target.process.handle, status)
