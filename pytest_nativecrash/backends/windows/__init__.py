"""The backend for Windows, where a crash is an exception and its code becomes the exit status.

On x86-64 a dying thread waits while its watcher reads the process from outside. On other processors faulthandler gives
the Python stacks. This file is loaded in every watched process, so it imports the watcher's side on demand.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ...process.stdlib import mmap, os
from ..portable import Portable
from .api import is_x86_64, kernel32
from .job import job_name, memory_limited, terminate_named

if TYPE_CHECKING:
    from ...backend import Backend, DumpListener, Handlers, Monitor, Terminal
    from ...evidence import Evidence
    from ...process.cancel import Cancellation
    from ...process.channel import Contact
    from ...process.launcher import WatchOptions
    from ...process.shared_state import SharedState
    from ...process.spec import Isolation

#: The C runtime ends a process with this status after SIGABRT.
_ABORTED = 3
_SYNCHRONIZE, _WAIT_TIMEOUT = 0x00100000, 0x102


class Windows(Portable):
    has_signals = False
    can_poll_pipes = False
    can_dump_memory = can_trace = is_x86_64()
    shell = "powershell"
    platform = "windows"
    why_no_frames = (
        "the process ended without running our handler. If it failed fast or found its heap corrupt, "
        "--native-crash-trace gets them"
        if is_x86_64()
        else "on Windows they are read only from a 64-bit Python on an x86-64 processor"
    )

    def arm(self, shared: SharedState, contact: Contact | None) -> Handlers:
        from .handlers import WaitForWatcher

        return WaitForWatcher(shared, contact)

    @contextlib.contextmanager
    def limited(self, isolation: Isolation) -> Iterator[str | None]:
        with contextlib.ExitStack() as limits:
            refusal = None
            if isolation.cpu_limit:
                refusal = "cpu_limit does not work on Windows; give None for it here, or use timeout"
            elif isolation.mem_limit:
                try:
                    limits.enter_context(memory_limited(isolation.mem_limit))
                except OSError as error:
                    refusal = f"this system refuses mem_limit={isolation.mem_limit}: {error}"
            yield refusal

    def interpreter(self) -> tuple[str, dict[str, str]]:
        """Pass by a virtual environment's `python.exe`, which would start the real one as its own child."""
        base = getattr(sys, "_base_executable", sys.executable)
        if os.path.normcase(base) == os.path.normcase(sys.executable):
            return sys.executable, {}
        return base, {"__PYVENV_LAUNCHER__": sys.executable}

    @contextlib.contextmanager
    def restoring_native_handler(self, signal: int) -> Iterator[None]:
        """Do nothing, since native code hears of Ctrl-C through the console's handlers, which Python leaves alone."""
        yield

    def monitor(self, listener: DumpListener | None, options: WatchOptions, cancellation: Cancellation) -> Monitor:
        from .monitor import WindowsMonitor

        return WindowsMonitor(options)

    def import_ahead(self) -> None:
        from ...analysis import masking  # noqa: F401
        from . import monitor, reader  # noqa: F401

    def decode_exit(self, evidence: Evidence, returncode: int, shared: SharedState) -> Evidence:
        from dataclasses import replace

        from ...logs import windows_death

        evidence = replace(evidence, platform=self.platform)
        if evidence.kind or evidence.signal:  # The watcher has seen the death, and has chosen the status itself.
            return evidence
        if death := windows_death(returncode):
            return replace(evidence, kind=death.kind, signal=death.signal, message=death.message)
        if returncode == _ABORTED and b"error: Aborted" in shared.tail("faulthandler", 1 << 20):
            return replace(evidence, signal="SIGABRT")
        return replace(evidence, exit_status=returncode)

    def end_tree(self, pid: int, folder: str) -> None:
        terminate_named(job_name(pid, folder))

    def is_alive(self, pid: int) -> bool:
        """Ask through a handle, because `os.kill` would end the process here."""
        if not (handle := kernel32.OpenProcess(_SYNCHRONIZE, False, pid)):
            return False
        try:
            return bool(kernel32.WaitForSingleObject(handle, 0) == _WAIT_TIMEOUT)
        finally:
            kernel32.CloseHandle(handle)

    def resident_bytes(self, pid: int) -> int | None:
        from .process import Process

        with contextlib.suppress(OSError), contextlib.closing(Process(pid)) as process:
            return process.memory().resident or None
        return None

    def map_shared(self, path: str, size: int) -> mmap.mmap:
        """Share named memory, because a mapped file could not be removed and its folder would stay."""
        return mmap.mmap(-1, size, tagname=os.path.basename(os.path.dirname(path)))  # type: ignore[call-arg]

    def path_of_descriptor(self, pid: int, number: int) -> str | None:
        return None

    def move_up(self, descriptor: int, lowest: int) -> int:
        return descriptor

    def new_terminal(self) -> Terminal | None:
        return None


BACKEND: Backend = Windows()
