"""What a watcher is asked to do."""

from __future__ import annotations

from typing import NamedTuple

from ..system.stdlib import shutil


class WatchOptions(NamedTuple):
    #: "auto", "off", "attach" or "prompt".
    gdb_mode: str = "auto"
    #: A name on PATH, or a path.
    gdb_program: str = "gdb"
    cores: str | None = None
    core_limit: int = 0
    #: How long the unwinder or gdb may take over one request.
    tool_timeout: float = 60
    #: Modules to import while the unwinder works.
    needed_next: tuple[str, ...] = ()
    #: Tell the user at once of a crash in a test's subprocess.
    announces: bool = True
    #: Read the locals of Python frames too.
    with_locals: bool = False
    #: The unwinder and gdb may ask the servers in DEBUGINFOD_URLS.
    debuginfod: bool = False

    @property
    def gdb_path(self) -> str:
        return shutil.which(self.gdb_program) or self.gdb_program
