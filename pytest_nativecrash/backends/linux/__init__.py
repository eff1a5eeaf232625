"""The backend for Linux on x86-64 and AArch64, where a dying process waits while its watcher reads it from outside.

This file is loaded in every watched process, so it imports the watcher's side on demand.
"""

from __future__ import annotations

from _thread import get_native_id
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ...process.debug_log import ignoring
from ...process.stdlib import ctypes, os, resource, time
from ..portable import Portable
from . import procfs
from .libc import SPARE_SIGNAL, die_with_parent, libc

if TYPE_CHECKING:
    from ...backend import Backend, DumpListener, Handlers, Monitor, ProcessState, Symbols
    from ...evidence import Evidence
    from ...process.cancel import Cancellation
    from ...process.channel import Contact
    from ...process.launcher import WatchOptions
    from ...process.shared_state import SharedState

#: These flags of `fallocate` make a hole and keep the file's size.
_PUNCH_HOLE = 0b11
#: The id of a thread's processor clock has these low bits, below the inverted id of the thread.
_THREAD_CLOCK = 0b110


class Linux(Portable):
    can_fork = True
    can_use_gdb = True
    can_trace = True
    may_change_user = os.geteuid() == 0
    spare_signal: int | None = SPARE_SIGNAL
    why_no_frames = "the process died without running our handler"
    platform = None

    def describe(self) -> str:
        system, c_library = os.uname(), ""
        with ignoring(ValueError, OSError):
            c_library = os.confstr("CS_GNU_LIBC_VERSION") or ""
        return f"linux-{system.machine} {system.release} {c_library}".strip()

    def arm(self, shared: SharedState, contact: Contact | None) -> Handlers:
        die_with_parent()
        if contact is None:
            return super().arm(shared, contact)
        from .handlers import Hold

        return Hold(contact, shared)

    def armed_environment(self, contact: Contact, env: Mapping[Any, Any] | None) -> Mapping[Any, Any] | None:
        from .boot import armed_environment

        return armed_environment(contact.dumps or "", env)

    def thread_count(self) -> int:
        try:
            return os.stat("/proc/self/task").st_nlink - 2
        except OSError:
            return 1

    def work_of_other_threads(self) -> int | None:
        """Add the processor time of the threads that live to the page faults and waits, which an ended one leaves.

        Waits alone would miss a pool's thread, which often loses its processor to the thread that it has woken.
        """
        own, everyones = resource.getrusage(resource.RUSAGE_THREAD), resource.getrusage(resource.RUSAGE_SELF)
        if not own.ru_minflt:  # A sandbox may keep no counts.
            return None
        events = everyones.ru_minflt + everyones.ru_nvcsw - own.ru_minflt - own.ru_nvcsw
        others = set(procfs.thread_ids(os.getpid())) - {get_native_id()}
        return events + sum(map(_nanoseconds_run, others))

    def flush_c_streams(self) -> None:
        libc.fflush(None)

    def fork_hazard(self) -> str | None:
        from .fork_hazards import unforkable_runtime

        return unforkable_runtime()

    def snapshot(self, own_folder: str) -> ProcessState:
        from .fork_hazards import Snapshot

        return Snapshot(own_folder)

    def channel_address(self) -> str:
        """Give an abstract address, which has no trouble with its length and leaves no file."""
        return f"\0pytest-nativecrash-{os.urandom(12).hex()}"

    def listen_for_dumps(self) -> DumpListener:
        from .dumps import Listener

        return Listener(self.channel_address())

    def monitor(self, listener: DumpListener | None, options: WatchOptions, cancellation: Cancellation) -> Monitor:
        from .dumps import Listener
        from .monitor import LinuxMonitor

        assert isinstance(listener, Listener)
        return LinuxMonitor(listener, options, cancellation)

    def import_ahead(self) -> None:
        from . import fork_hazards, monitor, responder  # noqa: F401

    def decode_exit(self, evidence: Evidence, returncode: int, shared: SharedState) -> Evidence:
        from dataclasses import replace

        from ...evidence import NO_FRAMES
        from . import memory

        decoded = super().decode_exit(evidence, returncode, shared)
        if decoded.signal == "SIGKILL" and not evidence.signal:
            if memory.oom_kills() > shared.watcher.oom_kills:
                message = "the kernel killed a process for memory just then"
                decoded = replace(decoded, kind="out-of-memory", message=message)
            return memory.with_last_stack(decoded, shared)
        if shared.watcher.why_untraced and not shared.observed:
            reason = shared.watcher.why_untraced.decode(errors="replace")
            note = f"{NO_FRAMES} no handler of ours ran, and the process was not traced: {reason}."
            return replace(decoded, notes=(*decoded.notes, note))
        return decoded

    def resident_bytes(self, pid: int) -> int | None:
        return procfs.resident_bytes(pid)

    def end_tree(self, pid: int, folder: str) -> None:
        procfs.kill_dependants(pid, folder)

    def heeds(self, pid: int, signal: int) -> bool:
        return SPARE_SIGNAL in procfs.signals_in(pid, "SigCgt") and signal not in procfs.signals_in(pid, "SigIgn")

    def is_deadlocked(self, pid: int) -> bool:
        return procfs.endless_wait(pid) is not None

    def symbols_in(self, folders: Sequence[str]) -> Symbols:
        from .unwind.symbol_folders import SymbolFolders

        return SymbolFolders(list(folders))

    def free_start_of(self, descriptor: int, size: int) -> None:
        libc.fallocate(descriptor, _PUNCH_HOLE, ctypes.c_long(0), ctypes.c_long(size))


def _nanoseconds_run(tid: int) -> int:
    try:
        return time.clock_gettime_ns(~tid << 3 | _THREAD_CLOCK)
    except OSError:  # The thread has just ended.
        return 0


BACKEND: Backend = Linux()
