"""The backend for macOS. Native frames come from lldb, from `sample`, or from the system's own crash report.

This file is loaded in every watched process, so it imports the watcher's side on demand.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from ...process.debug_log import ignoring
from ..portable import Portable

if TYPE_CHECKING:
    from ...backend import Backend, DumpListener, Handlers, Monitor
    from ...evidence import Evidence
    from ...model import Crash
    from ...process.cancel import Cancellation
    from ...process.channel import Contact
    from ...process.launcher import WatchOptions
    from ...process.shared_state import SharedState


class MacOS(Portable):
    why_no_frames = "on macOS they are read only at a fault, an abort or a hang"
    platform = "macos"

    def arm(self, shared: SharedState, contact: Contact | None) -> Handlers:
        from .handlers import DumpToWatcher

        return DumpToWatcher(shared, contact)

    def listen_for_dumps(self) -> DumpListener | None:
        from .listener import Listener

        with ignoring(OSError):
            return Listener()
        return None

    def monitor(self, listener: DumpListener | None, options: WatchOptions, cancellation: Cancellation) -> Monitor:
        from .listener import Listener
        from .monitor import MacMonitor

        return MacMonitor(listener if isinstance(listener, Listener) else None, options)

    def import_ahead(self) -> None:
        from . import accounts, monitor  # noqa: F401

    def decode_exit(self, evidence: Evidence, returncode: int, shared: SharedState) -> Evidence:
        from .accounts import at_death

        return at_death(super().decode_exit(evidence, returncode, shared), shared)

    def with_late_stacks(self, crash: Crash, on_wait: Callable[[str], object]) -> Evidence | None:
        from .accounts import with_report

        return with_report(crash, on_wait)

    def end_tree(self, pid: int, folder: str) -> None:
        from . import processes

        processes.kill(processes.orphans(folder))

    def resident_bytes(self, pid: int) -> int | None:
        from . import processes

        return processes.resident_bytes(pid)


BACKEND: Backend = MacOS()
