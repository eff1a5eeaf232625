"""For each way in which a process is caught dying: read it, post the observation, and let it end."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from ..analysis import analyse
from ..evidence import NO_FRAMES, Evidence
from ..ipc.observation import Observation, observe, post_of_subprocess
from ..ipc.shared_state import tail_of
from ..report.headline import headline
from ..report.safety import printable
from ..system import procfs
from ..system.debug_log import ignoring
from ..system.stdlib import os, signal, time
from ..system.tool import ToolError
from ..unwind.client import Request
from .listener import BANNER
from .options import WatchOptions
from .read_process import ProcessReader
from .watched import Watched

if TYPE_CHECKING:
    from ..gdb.attached import FatalStop, Tracer

_SIGNAL_OF_BANNER = {
    b"Segmentation fault": "SIGSEGV",
    b"Bus error": "SIGBUS",
    b"Floating": "SIGFPE",
    b"Illegal instruction": "SIGILL",
    b"Aborted": "SIGABRT",
}
# Only by letting `exit()` run on is its status learnt, but its handlers may hang.
_EXIT_SECONDS = 3
_DIVERTED_BYTES = 1 << 16


class CrashResponder:
    def __init__(self, options: WatchOptions, rest_of_dump: Callable[[int], bytes]) -> None:
        self.reader = ProcessReader(options)
        self._announces = options.announces
        self._rest_of_dump = rest_of_dump

    def warm_up(self) -> None:
        with ignoring(OSError):
            self.reader.inspector.start()

    def held(self, watched: Watched, dump: bytes, tracer: Tracer | None) -> None:
        self._stop_and_close(watched, Request(watched.pid), _named_in(dump), tracer)

    def parked(self, watched: Watched, thread: int, tracer: Tracer | None) -> None:
        known = Evidence(signal=procfs.fatal_signal_blocked(thread))
        self._stop_and_close(watched, Request(watched.pid, thread), known, tracer)

    def stuck(self, watched: Watched, known: Evidence, tracer: Tracer | None) -> None:
        self._stop_and_close(watched, Request(watched.pid, watched.pid, stuck=True), known, tracer)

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
        progress, oversight = owner.shared.progress, owner.shared.oversight
        oversight.inspecting, began = True, time.monotonic()
        try:
            procfs.wait_until_stopped(pid)
            is_own_fork = procfs.is_bare_fork(pid) and procfs.parent_of(pid) == owner.pid
            known = replace(_named_in(dump), forked_from_threads=is_own_fork and progress.forked_with_threads)
            observation = self._observation(owner, Request(pid), known, None)
            post_of_subprocess(owner.shared, observation)
            if self._announces:
                _announce(pid, observation)
        finally:
            owner.excuse(time.monotonic() - began)  # Our time is not the test's.
            oversight.inspecting = False
            procfs.send(pid, signal.SIGCONT)

    def _stop_and_close(self, watched: Watched, request: Request, known: Evidence, tracer: Tracer | None) -> None:
        if tracer is None:
            procfs.send(watched.pid, signal.SIGSTOP)
            procfs.wait_until_stopped(watched.pid)
        elif stop := tracer.wait_until_stopped():
            request = request._replace(thread=request.thread or stop.thread)
        self._close(watched, request, known, tracer)

    def _close(self, watched: Watched, request: Request, known: Evidence, tracer: Tracer | None) -> None:
        watched.shared.oversight.inspecting = True
        known = replace(known, notes=(watched.gdb_trouble,) if watched.gdb_trouble else ())
        watched.shared.observed.post(self._observation(watched, request, known, tracer))
        watched.observed, watched.shared.oversight.inspecting = True, False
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

    def _observation(self, owner: Watched, request: Request, known: Evidence, tracer: Tracer | None) -> Observation:
        observation = observe(owner.shared, known)._replace(diverted=_diverted(request.pid))
        try:
            expected = owner.shared.progress.expected_death if request.pid == owner.pid else None
            evidence, advice = self.reader.perform(request, known, tracer.gdb if tracer else None, expected)
            observation = observation._replace(evidence=evidence, advice=advice)
        except ToolError:
            raise
        except Exception as error:  # A fault of ours must not cost the crash.
            note = f"{NO_FRAMES} reading the process failed: {error!r}"
            observation = observation._replace(evidence=replace(known, notes=(*known.notes, note)))
        if not tracer and observation.evidence.stack_source != "live" and not observation.evidence.has_python:
            observation = observation._replace(dump=self._rest_of_dump(request.pid))
        return observation


def _announce(pid: int, observation: Observation) -> None:
    """Whoever waits for that process may now wait for ever, so this cannot be left to the report."""
    during = f" of {observation.nodeid}" if observation.nodeid else ""
    notice = f"\npytest-nativecrash: subprocess {pid}{during} died: {headline(analyse(observation.evidence))}\n"
    with ignoring(OSError):
        os.write(2, printable(notice).encode())


def _named_in(dump: bytes) -> Evidence:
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
