"""Lets the user look into a dying process with gdb: at a prompt now, or later in a core file.

gdb writes the core file, so that the system's `core_pattern` has no say.
"""

from __future__ import annotations

import hashlib
import shlex
from collections.abc import Callable

from ....model import Advice, Crash
from ....process.stdlib import open, os, signal, subprocess, tempfile
from .. import procfs
from ..tool import ToolError
from .session import Gdb


class Cores:
    def __init__(self, folder: str, gdb_program: str, limit: int) -> None:
        self._folder, self._gdb_program, self._limit = folder, gdb_program, limit
        self._saved: dict[str, Advice] = {}

    def save(self, pid: int, crash: Crash, attached_gdb: Callable[[], Gdb]) -> Advice:
        """Save one core for each signature. The advice says how to open it, or why there is none."""
        if crash.signature not in self._saved:
            name = f"core.{crash.kind}.{hashlib.sha256(os.fsencode(crash.signature)).hexdigest()[:12]}"
            path = os.path.join(self._folder, name)
            try:
                program = os.readlink(f"/proc/{pid}/exe")
                self._write(pid, path, attached_gdb)
            except (OSError, ToolError) as error:
                reason = f"gdb {error}" if isinstance(error, ToolError) else error
                return Advice("open-core", f"No core was saved: {reason}.")
            command = shlex.join([self._gdb_program, program, path])
            self._saved[crash.signature] = Advice("open-core", "To open the core of this crash:", command)
        return self._saved[crash.signature]

    def _write(self, pid: int, path: str, attached_gdb: Callable[[], Gdb]) -> None:
        limit = self._limit
        too_large = OSError(f"it would be larger than native_crash_core_limit ({limit >> 20} MiB)")
        if int(procfs.status_field(pid, "RssAnon").removesuffix("kB") or 0) * 1024 > limit:
            raise too_large
        # A core holds every secret of the process, so it is never readable by others, even while it is written.
        with tempfile.TemporaryDirectory(dir=self._folder) as private:
            core = os.path.join(private, "core")
            attached_gdb().write_core(private, "core", limit)
            if not os.path.exists(core) or os.path.getsize(core) >= limit:
                raise too_large
            os.chmod(core, 0o600)
            os.replace(core, path)


def open_prompt(
    program: str, pid: int, thread_number: str | None, frame_level: int, headline: str, debuginfod: bool
) -> None:
    environment = {name: value for name, value in os.environ.items() if debuginfod or name != "DEBUGINFOD_URLS"}
    commands = [f"thread {thread_number}", f"frame {frame_level}"] if thread_number else []
    # These run after the user's init files, so that quitting asks no question whatever they say.
    words = [word for command in ("set confirm off", *commands) for word in ("-ex", command)]
    quiet = [
        "-iex",
        f"set debuginfod enabled {'on' if environment.get('DEBUGINFOD_URLS') else 'off'}",
        "-iex",
        "set print thread-events off",
        "-iex",
        "set pagination off",
    ]
    # Ctrl-C at the prompt is meant for gdb alone.
    handler = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        # pytest may have captured the standard streams.
        with open("/dev/tty", "r+b", buffering=0) as terminal:
            terminal.write(f"\n{headline}\nEntering gdb; `quit` goes on with the tests.\n".encode(errors="replace"))
            command = [program, "-q", *quiet, "-p", str(pid), *words]
            subprocess.run(command, stdin=terminal, stdout=terminal, stderr=terminal, env=environment, check=False)
    finally:
        signal.signal(signal.SIGINT, handler)
