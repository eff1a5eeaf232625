"""For each way in which a process is caught dying: read it, post the sighting, and let it end."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from ..analysis import analyse
from ..evidence import NO_FRAMES, Evidence
from ..report.headline import headline
from ..report.safety import printable
from . import procfs
from .autopsy import Autopsy
from .board import tail_of
from .holds import BANNER
from .inspector import Request
from .options import WatchOptions
from .sighting import Sighting, post
from .stdlib import os, signal, time
from .tool import ToolError
from .watcher import Watched

if TYPE_CHECKING:
    from .tracer import FatalStop, Tracer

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


class Coroner:
    def __init__(self, options: WatchOptions, rest_of_dump: Callable[[int], bytes]) -> None:
        self.autopsy = Autopsy(options)
        self._announces = options.announces
        self._rest_of_dump = rest_of_dump

    def warm_up(self) -> None:
        with contextlib.suppress(OSError):
            self.autopsy.inspector.start()

    def held(self, watched: Watched, dump: bytes, tracer: Tracer | None) -> None:
        self._stop_and_close(watched, Request(watched.pid), _named_in(dump), tracer)

    def parked(self, watched: Watched, thread: int, tracer: Tracer | None) -> None:
        known = Evidence(signal=procfs.fatal_signal_blocked(thread))
        self._stop_and_close(watched, Request(watched.pid, thread), known, tracer)

    def stuck(self, watched: Watched, known: Evidence, tracer: Tracer | None) -> None:
        self._stop_and_close(watched, Request(watched.pid, watched.pid, stuck=True), known, tracer)

    def stopped_by_gdb(self, watched: Watched, stop: FatalStop, tracer: Tracer) -> None:
        if watched.sighted or (stop.signal is None and watched.board.status.finished):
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
        status = owner.board.status
        status.inspecting, began = True, time.monotonic()
        try:
            procfs.wait_until_stopped(pid)
            threaded = status.forked_with_threads and procfs.is_bare_fork(pid) and procfs.parent_of(pid) == owner.pid
            known = replace(_named_in(dump), forked_from_threads=threaded)
            sighting = self._sighting(owner, Request(pid), known, None)
            post(owner.board, sighting, of_subprocess=True)
            if self._announces:
                _announce(pid, sighting)
        finally:
            status.started += time.monotonic() - began  # Our time is not the test's.
            status.inspecting = False
            procfs.send(pid, signal.SIGCONT)

    def _stop_and_close(self, watched: Watched, request: Request, known: Evidence, tracer: Tracer | None) -> None:
        if tracer is None:
            procfs.send(watched.pid, signal.SIGSTOP)
            procfs.wait_until_stopped(watched.pid)
        elif stop := tracer.wait_until_stopped():
            request = request._replace(thread=request.thread or stop.thread)
        self._close(watched, request, known, tracer)

    def _close(self, watched: Watched, request: Request, known: Evidence, tracer: Tracer | None) -> None:
        watched.board.status.inspecting = True
        known = replace(known, notes=(watched.gdb_trouble,) if watched.gdb_trouble else ())
        post(watched.board, self._sighting(watched, request, known, tracer), of_subprocess=False)
        watched.sighted, watched.board.status.inspecting = True, False
        procfs.kill_dependants(watched.pid, watched.board.folder)
        if known.kind != "exit":
            procfs.send(watched.pid, signal.SIGKILL)
            if tracer:  # A gdb that thinks it stopped would not let go of the dead process.
                tracer.end()
            return
        watched.kill_at = time.monotonic() + _EXIT_SECONDS
        if tracer:
            with contextlib.suppress(ToolError):
                tracer.resume()
        else:
            procfs.send(watched.pid, signal.SIGCONT)

    def _sighting(self, owner: Watched, request: Request, known: Evidence, tracer: Tracer | None) -> Sighting:
        sighting = Sighting(
            known,
            owner.board.status.phase,
            owner.board.nodeid,
            diverted=_diverted(request.pid),
            stderr_size=owner.board.size("stderr"),
        )
        try:
            evidence, advice = self.autopsy.perform(request, known, tracer.gdb if tracer else None)
            sighting = sighting._replace(evidence=evidence, advice=advice)
        except ToolError:
            raise
        except Exception as error:  # A fault of ours must not cost the crash.
            note = f"{NO_FRAMES} reading the process failed: {error!r}"
            sighting = sighting._replace(evidence=replace(known, notes=(*known.notes, note)))
        if not tracer and sighting.evidence.stack_source != "live" and not sighting.evidence.has_python:
            sighting = sighting._replace(dump=self._rest_of_dump(request.pid))
        return sighting


def _announce(pid: int, sighting: Sighting) -> None:
    """Whoever waits for that process may now wait for ever, so this cannot be left to the report."""
    during = f" of {sighting.nodeid}" if sighting.nodeid else ""
    notice = f"\npytest-nativecrash: subprocess {pid}{during} died: {headline(analyse(sighting.evidence))}\n"
    with contextlib.suppress(OSError):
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
        with contextlib.suppress(OSError):
            ours = [os.fstat(number) for number in (1, 2)]
            is_new = not any(os.path.samestat(os.stat(path), own) for own in ours)
            if os.path.isfile(path) and not os.stat(path).st_nlink and is_new:
                tails.append(tail_of(path, _DIVERTED_BYTES))
    return b"\n".join(filter(None, tails))
