"""The backend for any POSIX system: faulthandler writes the Python stacks to a file, and the watcher polls.

The other backends derive from it. This file is loaded in every watched process, so it imports the rest on demand.
"""

from __future__ import annotations

import contextlib
import math
import sys
import sysconfig
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ...process import stdlib
from ...process.debug_log import ignoring
from ...process.stdlib import ctypes, mmap, open, os, signal

if TYPE_CHECKING:
    from ...backend import Backend, DumpListener, Handlers, Monitor, ProcessState, Symbols, Terminal
    from ...evidence import Evidence
    from ...model import Crash
    from ...process.cancel import Cancellation
    from ...process.channel import Contact
    from ...process.launcher import WatchOptions
    from ...process.shared_state import SharedState
    from ...process.spec import Isolation

_CPU_SECONDS_OF_A_FORK = 0.1
# This has room for any system's `struct sigaction`, whose layout need not be known to keep a copy.
_Action = ctypes.c_uint64 * 32


class Portable:
    can_fork = False
    has_signals = True
    can_poll_pipes = True
    can_use_gdb = False
    can_dump_memory = False
    can_trace = False
    may_change_user = False
    spare_signal: int | None = None
    shell = "posix"
    why_no_frames = "they are read only on Linux (x86-64, AArch64), macOS and Windows"
    #: This becomes `Evidence.platform`.
    platform: str | None = "portable"

    def describe(self) -> str:
        return sysconfig.get_platform()

    def arm(self, shared: SharedState, contact: Contact | None) -> Handlers:
        from .handlers import DumpToFile

        return DumpToFile(shared)

    def armed_environment(self, contact: Contact, env: Mapping[Any, Any] | None) -> Mapping[Any, Any] | None:
        return env

    @contextlib.contextmanager
    def limited(self, isolation: Isolation) -> Iterator[str | None]:
        resource = stdlib.resource
        # What the process has used so far is not the test's. The limit is in whole seconds, and a fork has used none.
        used = math.ceil(sum(resource.getrusage(resource.RUSAGE_SELF)[:2]) - _CPU_SECONDS_OF_A_FORK)
        cpu = isolation.cpu_limit and isolation.cpu_limit + used
        limits = ("mem_limit", resource.RLIMIT_DATA, isolation.mem_limit), ("cpu_limit", resource.RLIMIT_CPU, cpu)
        before, refusal = {}, None
        for name, kind, limit in limits:
            if limit and not refusal:
                _, hard = before[kind] = resource.getrlimit(kind)
                try:
                    # Only the soft limit is set, because it sends SIGXCPU, which leaves a stack.
                    resource.setrlimit(kind, (limit if hard == resource.RLIM_INFINITY else min(limit, hard), hard))
                except (OSError, ValueError):  # macOS refuses RLIMIT_DATA, and Python's text blames the hard limit.
                    refusal = f"this system refuses {name}={getattr(isolation, name)}; give None for it here"
        try:
            yield refusal
        finally:
            for kind, pair in before.items():
                with ignoring(ValueError):  # The test has lowered the hard limit.
                    resource.setrlimit(kind, pair)

    def thread_count(self) -> int:
        return 1

    def work_of_other_threads(self) -> int | None:
        return None

    def flush_c_streams(self) -> None:
        """Do nothing, since no child is forked here."""

    def fork_hazard(self) -> str | None:
        return "this system"

    def snapshot(self, own_folder: str) -> ProcessState:
        raise NotImplementedError("only a system that can fork restarts by fork")

    def interpreter(self) -> tuple[str, dict[str, str]]:
        return sys.executable, {}

    @contextlib.contextmanager
    def restoring_native_handler(self, signal: int) -> Iterator[None]:
        sigaction, action = ctypes.pythonapi["sigaction"], _Action()
        sigaction(signal, None, action)
        try:
            yield
        finally:
            sigaction(signal, action, None)

    def channel_address(self) -> str | int:
        return 0

    def listen_for_dumps(self) -> DumpListener | None:
        return None

    def monitor(self, listener: DumpListener | None, options: WatchOptions, cancellation: Cancellation) -> Monitor:
        from .monitor import PollingMonitor

        return PollingMonitor()

    def import_ahead(self) -> None:
        from . import monitor  # noqa: F401

    def decode_exit(self, evidence: Evidence, returncode: int, shared: SharedState) -> Evidence:
        from dataclasses import replace

        evidence = replace(evidence, platform=self.platform)
        if evidence.kind in ("timeout", "killed"):
            return evidence
        if returncode >= 0:
            return replace(evidence, exit_status=returncode)
        if evidence.signal or evidence.kind:  # We ended it, so this is not its own signal.
            return evidence
        names = (known.name for known in signal.Signals if known == -returncode)
        return replace(evidence, signal=next(names, f"SIG{-returncode}"))

    def with_late_stacks(self, crash: Crash, on_wait: Callable[[str], object]) -> Evidence | None:
        return None

    def end_tree(self, pid: int, folder: str) -> None:
        """Do nothing, since POSIX has no way to list another process's children."""

    def is_alive(self, pid: int) -> bool:
        try:
            os.kill(pid, 0)
        except OSError:
            return False
        return True

    def resident_bytes(self, pid: int) -> int | None:
        return None

    def heeds(self, pid: int, signal: int) -> bool:
        return False

    def is_deadlocked(self, pid: int) -> bool:
        return False

    def symbols_in(self, folders: Sequence[str]) -> Symbols:
        raise ImportError("they are not installed on this system")

    def map_shared(self, path: str, size: int) -> mmap.mmap:
        with open(path, "r+b") as file:
            return mmap.mmap(file.fileno(), size)

    def path_of_descriptor(self, pid: int, number: int) -> str | None:
        path = f"/proc/{pid}/fd/{number}"
        return path if os.path.exists(path) else None

    def move_up(self, descriptor: int, lowest: int) -> int:
        try:
            high = stdlib.fcntl.fcntl(descriptor, stdlib.fcntl.F_DUPFD_CLOEXEC, lowest)
        except OSError:  # The limit on open files is lower than that.
            return descriptor
        os.close(descriptor)
        return high

    def free_start_of(self, descriptor: int, size: int) -> None:
        """Do nothing, since POSIX cannot make a hole in a file."""

    def new_terminal(self) -> Terminal | None:
        if not os.isatty(2):
            return None
        from .terminal import Terminal

        return Terminal()


BACKEND: Backend = Portable()
