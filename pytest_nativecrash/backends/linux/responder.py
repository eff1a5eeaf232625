"""Reads a process that has been caught dying, posts what was found, and lets the process end."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import replace

from ...analysis import analyse
from ...analysis.masking import masked, secrets_in_words
from ...evidence import NO_FRAMES, Evidence
from ...process.debug_log import ignoring
from ...process.launcher import WatchOptions
from ...process.observation import Observation, observe, post_of_subprocess
from ...process.shared_state import tail_of
from ...process.stdlib import os, signal, time
from ...process.watcher import Watched
from ...report.headline import headline
from ...report.lines import printable
from . import memory, procfs, ptrace
from .dumps import Dumps
from .reader import ProcessReader
from .tracer import Dying
from .tracing import Tracing
from .tree import Tree, with_reaped_program
from .unwind.client import Inspector, Request

_DUMP_HAS_C_STACK = sys.version_info >= (3, 14)
# The status of `exit()` is learnt only by letting it run on, but its handlers may hang.
_EXIT_SECONDS = 3
_DIVERTED_BYTES = 1 << 16


class CrashResponder:
    def __init__(self, options: WatchOptions, dumps: Dumps, tracing: Tracing, inspector: Inspector) -> None:
        self._dumps, self._tracing, self._announces = dumps, tracing, options.announces
        self._reader = ProcessReader(options, inspector)
        # A process that has not crashed, such as a subprocess of a stuck test, gets no prompt and no core.
        self._plain_reader = ProcessReader(options._replace(gdb_mode="off", cores=None), inspector)

    def answer_dump(self, owner: Watched, pid: int) -> None:
        """Read a process in which faulthandler has begun to write."""
        known = Evidence(kind="exit") if self._dumps.is_exiting(pid) else Evidence(signal=self._dumps.signal_of(pid))
        if pid == owner.pid:
            self._end(owner, Request(pid), known)
            return
        try:
            found = self._post_subprocess(owner, Request(pid), known)
            if known.signal:
                _cut_dump_short(pid, found, signal.Signals[known.signal])
        finally:
            procfs.send(pid, signal.SIGCONT)

    def answer_tracer(self, owner: Watched | None, dying: Dying) -> None:
        """Read a process that the tracer has stopped at its death."""
        pid = dying.pid
        request = Request(pid, dying.thread, in_hard_exit=True, registers=dying.registers)
        request = request._replace(handled_faults=dying.handled_faults)
        known = Evidence(fault_address=dying.fault_address, stack_pointer=dying.stack_pointer)
        known = replace(known, signal=dying.signal_name) if dying.signal else replace(known, kind="exit")
        try:
            if owner is None or owner.observed or (pid != owner.pid and pid in self._dumps.texts):
                return
            if dying.may_be_ordinary and not self._read(owner, request, known, self._plain_reader).evidence.signal:
                return
            if pid == owner.pid:
                self._end(owner, request, known)
            else:
                self._post_subprocess(owner, request, known)
        finally:
            if dying.registers is not None:
                self._tracing.release(pid)
            elif dying.signal:
                procfs.send(pid, dying.signal)
            procfs.send(pid, signal.SIGCONT)

    def end_parked(self, watched: Watched, thread: int) -> None:
        self._end(watched, Request(watched.pid, thread), Evidence(signal=procfs.fatal_signal_blocked(thread)))

    def end_stuck(self, watched: Watched, known: Evidence, thread: int) -> None:
        self._end(watched, self._stuck_request(watched.pid, thread), known)

    def read_tree(self, owner: Watched, tree: Tree, known: Evidence) -> Evidence:
        def read_member(pid: int, known: Evidence) -> Observation:
            observation = self._read(owner, self._stuck_request(pid, pid), known, self._plain_reader)
            return observation._replace(printed=b"", diverted=b"")

        with _inspecting(owner):
            return tree.read(known, read_member)

    def keep_stack(self, watched: Watched, thread: int) -> None:
        """Read a process that the kernel may soon kill for its memory, and let it go on."""
        try:
            with _inspecting(watched):
                found = self._read(watched, Request(watched.pid, thread, stuck=True), Evidence(), self._plain_reader)
                memory.keep_last_stack(watched.shared, masked(found.evidence, found.secrets))
                self._tracing.trace_if_wanted(watched)
        finally:
            procfs.send(watched.pid, signal.SIGCONT)

    def _stuck_request(self, pid: int, thread: int) -> Request:
        """Under our handler of SIGTERM, the stack that matters begins at the signal, as it does after a fault."""
        return Request(pid) if self._dumps.is_terminated(pid) else Request(pid, thread, stuck=True)

    def _end(self, watched: Watched, request: Request, known: Evidence) -> None:
        watched.shared.watcher.inspecting = True
        observation = self._read_death(watched, request, known)
        watched.shared.observed.post(observation._replace(evidence=with_reaped_program(watched, observation.evidence)))
        watched.observed, watched.shared.watcher.inspecting = True, False
        procfs.kill_dependants(watched.pid, watched.shared.folder)
        watched.kill_at = time.monotonic() + _EXIT_SECONDS
        procfs.send(watched.pid, signal.SIGCONT if known.kind == "exit" else signal.SIGKILL)

    def _post_subprocess(self, owner: Watched, request: Request, known: Evidence) -> Evidence:
        command = procfs.command_of(request.pid)
        is_worker = procfs.is_bare_fork(request.pid) or "--multiprocessing-fork" in command
        with _inspecting(owner):
            observation = self._read_death(owner, request, known if is_worker else replace(known, command=command))
            post_of_subprocess(owner.shared, observation)
            if self._announces and is_worker:
                _announce(observation)
        return observation.evidence

    def _read_death(self, owner: Watched, request: Request, known: Evidence) -> Observation:
        """Read a dying process, and fall back on faulthandler's dump for what cannot be read from outside."""
        observation = self._read(owner, request, known, self._reader)
        evidence = observation.evidence
        lacks_python = evidence.stack_source != "live" and not evidence.has_python
        dump_has_more = not evidence.has_native_frames and _DUMP_HAS_C_STACK and not request.stuck
        if (lacks_python or dump_has_more) and not request.in_hard_exit:
            return observation._replace(dump=self._dumps.finish(request.pid))
        return observation

    def _read(self, owner: Watched, request: Request, known: Evidence, reader: ProcessReader) -> Observation:
        pid, progress = request.pid, owner.shared.progress
        if request.registers is None:
            procfs.send(pid, signal.SIGSTOP)
            handled = self._tracing.release(pid)
            request = request._replace(handled_faults=request.handled_faults or handled)
            procfs.wait_until_stopped(pid)
        known = replace(known, resident_bytes=procfs.resident_bytes(pid))
        if pid != owner.pid:
            is_own_fork = procfs.is_bare_fork(pid) and procfs.parent_of(pid) == owner.pid
            known = replace(known, forked_from_threads=is_own_fork and progress.forked_with_threads)
            if ptrace.only_ancestors_may_trace():
                ptrace.open_to_helpers(pid)
                procfs.wait_until_stopped(pid)
        observation = observe(owner.shared, known)._replace(
            pid=0 if pid == owner.pid else pid, diverted=_diverted(pid), secrets=_secrets_of(pid, owner.pid)
        )
        try:
            found, advice = reader.perform(request, known, progress.expected_death if pid == owner.pid else None)
        except Exception as error:  # A fault of ours must not cost the crash.
            found, advice = (
                replace(known, notes=(*known.notes, f"{NO_FRAMES} reading the process failed: {error!r}")),
                (),
            )
        return observation._replace(evidence=found, advice=advice)


@contextlib.contextmanager
def _inspecting(owner: Watched) -> Iterator[None]:
    """Keep the time that reading takes from counting against the limit of a test that goes on."""
    others_are_queued, began = owner.shared.watcher.inspecting, time.monotonic()
    owner.shared.watcher.inspecting = True
    try:
        yield
    finally:
        owner.excuse(time.monotonic() - began)
        owner.shared.watcher.inspecting = others_are_queued


def _cut_dump_short(pid: int, found: Evidence, number: int) -> None:
    """Send the crashed thread its signal now, as faulthandler would at the end of its dump.

    The rest of the dump could fault on the frames of a running thread, and so turn an abort into SIGSEGV.
    """
    if tid := next((thread.id for thread in found.threads if thread.crashed), None):
        procfs.send_to_thread(pid, tid, number)


def _announce(observation: Observation) -> None:
    """Tell the user at once that a worker has died, since whoever waits for it may now wait for ever."""
    during = f" of {observation.nodeid}" if observation.nodeid else ""
    crash = analyse(masked(observation.evidence, observation.secrets))
    notice = f"\npytest-nativecrash: subprocess {observation.pid}{during} died: {headline(crash)}\n"
    with ignoring(OSError):
        os.write(2, printable(notice).encode())


def _secrets_of(*pids: int) -> frozenset[str]:
    """Find the secrets in those processes' own environments, where a test may have put some."""
    return frozenset(secrets_in_words([entry for pid in set(pids) for entry in procfs.variables_of(pid)]))


def _diverted(pid: int) -> bytes:
    """Read the output that a fixture such as `capfd` has captured, into files that have no name."""
    tails = []
    for path in (f"/proc/{pid}/fd/1", f"/proc/{pid}/fd/2"):
        with ignoring(OSError):
            ours = [os.fstat(number) for number in (1, 2)]
            is_new = not any(os.path.samestat(os.stat(path), own) for own in ours)
            if os.path.isfile(path) and not os.stat(path).st_nlink and is_new:
                tails.append(tail_of(path, _DIVERTED_BYTES))
    return b"\n".join(filter(None, tails))
