"""The backend for Windows, where a crash is an exception and its code becomes the exit status."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any

from ...process.stdlib import mmap, os
from ..portable import Portable

if TYPE_CHECKING:
    from ...backend import Backend, Terminal
    from ...evidence import Evidence
    from ...process.shared_state import SharedState
    from ...process.spec import Isolation

#: The C runtime ends a process with this status after SIGABRT.
_ABORTED = 3
_SYNCHRONIZE, _WAIT_TIMEOUT = 0x00100000, 0x102


class Windows(Portable):
    can_limit_resources = False
    has_signals = False
    can_poll_pipes = False
    shell = "powershell"
    platform = "windows"

    def limited(self, isolation: Isolation) -> Any:
        return contextlib.nullcontext()

    def decode_exit(self, evidence: Evidence, returncode: int, shared: SharedState) -> Evidence:
        from dataclasses import replace

        from ...logs import windows_death

        if evidence.kind not in ("timeout", "killed"):
            evidence = replace(evidence, platform=self.platform)
            if death := windows_death(returncode):
                return replace(evidence, kind=death.kind, signal=death.signal, message=death.message)
            if returncode == _ABORTED and b"error: Aborted" in shared.tail("faulthandler", 1 << 20):
                return replace(evidence, signal="SIGABRT")
        return super().decode_exit(evidence, returncode, shared)

    def is_alive(self, pid: int) -> bool:
        """Ask through a handle, because `os.kill` would end the process here."""
        import _winapi

        api: Any = _winapi
        try:
            handle = api.OpenProcess(_SYNCHRONIZE, False, pid)
        except OSError:
            return False
        try:
            return bool(api.WaitForSingleObject(handle, 0) == _WAIT_TIMEOUT)
        finally:
            api.CloseHandle(handle)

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
