"""For each way in which a process is caught dying: read it, post the observation, and let it end."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from ...analysis import analyse
from ...analysis.masking import masked, secrets_in_words
from ...evidence import NO_FRAMES, Evidence
from ...model import Advice
from ...process.debug_log import ignoring
from ...process.launcher import WatchOptions
from ...process.observation import Observation, observe, post_of_subprocess
from ...process.shared_state import tail_of
from ...process.stdlib import os, signal, time
from ...process.watcher import Watched
from ...report.headline import headline
from ...report.lines import printable
from . import procfs
from .listener import BANNER, TERMINATED
from .procfs import variables_of
from .reader import ProcessReader
from .tool import ToolError
from .tracer import Followed, ProgramFault
from .tree import Tree
from .unwind.client import Request

if TYPE_CHECKING:
    from .gdb.attached import FatalStop, Tracer

_SIGNAL_OF_BANNER = {
    b"Segmentation fault": "SIGSEGV",
    b"Bus error": "SIGBUS",
    b"Floating": "SIGFPE",
    b"Illegal instruction": "SIGILL",
    b"Aborted": "SIGABRT",
}
_DUMP_HAS_C_STACK = sys.version_info >= (3, 14)
# Only by letting `exit()` run on is its status learnt, but its handlers may hang.
_EXIT_SECONDS = 3
_DIVERTED_BYTES = 1 << 16


class CrashResponder:
    def __init__(self, options: WatchOptions, rest_of_dump: Callable[[int], bytes], followed: Followed) -> None:
        self.reader = ProcessReader(options)
        # A stuck test's subprocesses are many, and most are innocent: none gets a prompt or a core.
        self._tree_reader = ProcessReader(options._replace(gdb_mode="off", cores=None))
        self._tree_reader.inspector = self.reader.inspector
        self._followed = followed
        self._announces = options.announces
        self._rest_of_dump = rest_of_dump

    def held(self, watched: Watched, dump: bytes, tracer: Tracer | None) -> None:
        self._stop_and_close(watched, Request(watched.pid), _named_in(dump), tracer)

    def parked(self, watched: Watched, thread: int, tracer: Tracer | None) -> None:
        known = Evidence(signal=procfs.fatal_signal_blocked(thread))
        self._stop_and_close(watched, Request(watched.pid, thread), known, tracer)

    def stuck(self, watched: Watched, known: Evidence, tracer: Tracer | None, in_handler: bool) -> None:
        self._stop_and_close(watched, _stuck_request(watched.pid, in_handler), known, tracer)

    def stuck_tree(self, owner: Watched, tree: Tree, known: Evidence, in_handler: Callable[[int], bool]) -> Evidence:
        def observe_member(pid: int, known: Evidence) -> Observation:
            known = self._of_subprocess(owner, pid, known)
            observation = observe(owner.shared, known)._replace(
                pid=pid, printed=b"", secrets=_secrets_of(pid, owner.pid)
            )
            return _with_reading(observation, lambda: self._tree_reader.perform(request(pid), known, None))

        def request(pid: int) -> Request:
            return _stuck_request(pid, in_handler(pid))

        with _inspecting(owner):
            return tree.read(known, observe_member)

    def stopped_by_gdb(self, watched: Watched, stop: FatalStop, tracer: Tracer) -> None:
        if watched.observed or (stop.signal is None and watched.shared.progress.means_to_exit):
            tracer.resume()
            return
        known = Evidence(
            kind=None if stop.signal else "exit",
            signal=stop.signal,
            fault_address=stop.fault_address,
            stack_pointer=stop.stack_pointer,
        )
        self._close(watched, Request(watched.pid, stop.thread, in_hard_exit=True), known, tracer)

    def held_subprocess(self, owner: Watched, pid: int, dump: bytes) -> None:
        try:
            self._post_death(owner, Request(pid), _named_in(dump))
        finally:
            procfs.send(pid, signal.SIGCONT)

    def faulted_program(self, owner: Watched | None, fault: ProgramFault, is_known: bool) -> None:
        pid = fault.pid
        try:
            if owner and not owner.observed and not is_known:
                command = None if procfs.is_bare_fork(pid) else procfs.command_of(pid)
                known = Evidence(signal=fault.signal.name, fault_address=fault.fault_address, command=command)
                self._post_death(owner, Request(pid, fault.thread, in_hard_exit=True), known, has_handlers=False)
        finally:
            procfs.send(pid, fault.signal)
            procfs.send(pid, signal.SIGCONT)

    def _post_death(self, owner: Watched, request: Request, known: Evidence, has_handlers: bool = True) -> None:
        with _inspecting(owner):
            known = self._of_subprocess(owner, request.pid, known)
            observation = self._observation(owner, request, known, None, has_handlers)._replace(pid=request.pid)
            post_of_subprocess(owner.shared, observation)
            if self._announces:
                _announce(request.pid, observation)

    def _of_subprocess(self, owner: Watched, pid: int, known: Evidence) -> Evidence:
        """Also makes it ready to be read."""
        self._followed.release(pid)
        procfs.wait_until_stopped(pid)
        is_own_fork = procfs.is_bare_fork(pid) and procfs.parent_of(pid) == owner.pid
        return replace(known, forked_from_threads=is_own_fork and owner.shared.progress.forked_with_threads)

    def _stop_and_close(self, watched: Watched, request: Request, known: Evidence, tracer: Tracer | None) -> None:
        if tracer is None:
            procfs.send(watched.pid, signal.SIGSTOP)
            procfs.wait_until_stopped(watched.pid)
        elif stop := tracer.wait_until_stopped():
            request = request._replace(thread=request.thread or stop.thread)
        self._close(watched, request, known, tracer)

    def _close(self, watched: Watched, request: Request, known: Evidence, tracer: Tracer | None) -> None:
        watched.shared.watcher.inspecting = True
        if watched.gdb_trouble:
            known = replace(known, notes=(*known.notes, watched.gdb_trouble))
        watched.shared.observed.post(self._observation(watched, request, known, tracer))
        watched.observed, watched.shared.watcher.inspecting = True, False
        procfs.kill_dependants(watched.pid, watched.shared.folder)
        if known.kind != "exit":
            procfs.send(watched.pid, signal.SIGKILL)
            if tracer:  # A gdb that thinks it stopped would not let go of the dead process.
                tracer.end()
            return
        watched.kill_at = time.monotonic() + _EXIT_SECONDS
        if tracer:
            with ignoring(ToolError):
                tracer.resume()
        else:
            procfs.send(watched.pid, signal.SIGCONT)

    def _observation(
        self, owner: Watched, request: Request, known: Evidence, tracer: Tracer | None, has_handlers: bool = True
    ) -> Observation:
        observation = observe(owner.shared, known)._replace(
            diverted=_diverted(request.pid), secrets=_secrets_of(request.pid, owner.pid)
        )
        gdb = tracer.gdb if tracer else None
        expected = owner.shared.progress.expected_death if request.pid == owner.pid else None
        observation = _with_reading(observation, lambda: self.reader.perform(request, known, gdb, expected))
        evidence = observation.evidence
        lacks_python = evidence.stack_source != "live" and not evidence.has_python
        lacks_native = not evidence.has_native_frames
        dump_adds = lacks_python or (lacks_native and _DUMP_HAS_C_STACK and not request.stuck)
        if has_handlers and not tracer and dump_adds:
            observation = observation._replace(dump=self._rest_of_dump(request.pid))
        return observation


def _with_reading(observation: Observation, read: Callable[[], tuple[Evidence, tuple[Advice, ...]]]) -> Observation:
    known = observation.evidence
    try:
        found, advice = read()
    except ToolError:
        raise
    except Exception as error:  # A fault of ours must not cost the crash.
        note = f"{NO_FRAMES} reading the process failed: {error!r}"
        return observation._replace(evidence=replace(known, notes=(*known.notes, note)))
    evidence = replace(found, command=known.command, fault_address=_fault_address(found, known))
    return observation._replace(evidence=evidence, advice=advice)


def _fault_address(found: Evidence, known: Evidence) -> int | None:
    """The unwinder finds a fault's address only in a handler's frame."""
    if found.fault_address is None and found.signal == known.signal and known.signal in ("SIGSEGV", "SIGBUS"):
        return known.fault_address
    return found.fault_address


def _stuck_request(pid: int, in_handler: bool) -> Request:
    """Under our handler of SIGTERM, the stack that matters begins at the signal, as after a fault."""
    return Request(pid) if in_handler else Request(pid, pid, stuck=True)


@contextlib.contextmanager
def _inspecting(owner: Watched) -> Iterator[None]:
    others_are_queued, began = owner.shared.watcher.inspecting, time.monotonic()
    owner.shared.watcher.inspecting = True
    try:
        yield
    finally:
        owner.excuse(time.monotonic() - began)  # Our time is not the test's.
        owner.shared.watcher.inspecting = others_are_queued


def _announce(pid: int, observation: Observation) -> None:
    """Whoever waits for that process may now wait for ever, so this cannot be left to the report."""
    during = f" of {observation.nodeid}" if observation.nodeid else ""
    crash = analyse(masked(observation.evidence, observation.secrets))
    notice = f"\npytest-nativecrash: subprocess {pid}{during} died: {headline(crash)}\n"
    with ignoring(OSError):
        os.write(2, printable(notice).encode())


def _secrets_of(*pids: int) -> frozenset[str]:
    """A secret that a test has put into its own environment is known only to that process."""
    return frozenset(secrets_in_words([entry for pid in set(pids) for entry in variables_of(pid)]))


def _named_in(dump: bytes) -> Evidence:
    if dump.startswith(TERMINATED):
        return Evidence(signal="SIGTERM")
    if not dump.startswith(BANNER):
        return Evidence(kind="exit")
    name = dump.replace(BANNER, b"")
    return Evidence(signal=next((known for text, known in _SIGNAL_OF_BANNER.items() if name.startswith(text)), None))


def _diverted(pid: int) -> bytes:
    """pytest's fixtures capture into files that have no name."""
    tails = []
    for path in (f"/proc/{pid}/fd/1", f"/proc/{pid}/fd/2"):
        with ignoring(OSError):
            ours = [os.fstat(number) for number in (1, 2)]
            is_new = not any(os.path.samestat(os.stat(path), own) for own in ours)
            if os.path.isfile(path) and not os.stat(path).st_nlink and is_new:
                tails.append(tail_of(path, _DIVERTED_BYTES))
    return b"\n".join(filter(None, tails))
