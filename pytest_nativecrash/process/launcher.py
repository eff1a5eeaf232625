"""The one way to start a watched child: by fork, or as a new interpreter."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ..backend import backend
from .cancel import Cancellation
from .channel import Channel, Question
from .forking import Process, fork
from .shared_state import SharedState
from .stdlib import os, shutil, subprocess

if TYPE_CHECKING:
    from .watcher import Watcher


class WatchOptions(NamedTuple):
    """What a watcher is asked to do."""

    #: This is "auto", "off", "attach" or "prompt".
    gdb_mode: str = "auto"
    #: This is a name on PATH, or a path.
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
    #: Trace each child and its programs from the start.
    trace: bool = False
    #: End a process that has more resident bytes than this, unless it is 0.
    memory_limit: int = 0
    #: The child is a user's script and not pytest, so it may end as it likes.
    watches_script: bool = False

    @property
    def traces_from_start(self) -> bool:
        return self.trace or self.gdb_mode == "attach"

    @property
    def gdb_path(self) -> str:
        return shutil.which(self.gdb_program) or self.gdb_program


class Launcher:
    """Starts children one after another, and watches each to its end."""

    def __init__(self, options: WatchOptions, shared: SharedState, cancellation: Cancellation) -> None:
        self.options, self.shared, self._cancellation = options, shared, cancellation
        shared.watcher.traces = options.traces_from_start
        self._listener = backend.listen_for_dumps()
        self._channel = Channel(self._listener.address if self._listener else None)
        self.contact = self._channel.contact
        self._watcher: Watcher | None = None
        #: Set this before the first child to give the watcher its `save_reports`.
        self.save_reports: Callable[[list[SharedState], bool], None] = lambda *_: None

    def import_ahead(self) -> None:
        """Import all that a crash needs. Under a fake file system, an import gets fake modules and is undone."""
        backend.import_ahead()
        for name in self.options.needed_next:
            importlib.import_module(name)

    def fork(self) -> Process | None:
        """Return None in the child, which has let go of what belongs to its watcher."""
        process = fork()
        if process is None:
            self._close_descriptors()
            if self._watcher:
                self._watcher.monitor.disown()
        return process

    def spawn(self, arguments: Sequence[str], wrapper: Sequence[str] = (), **options: Any) -> Process:
        """Start a new interpreter with those arguments. `wrapper` runs it, and `options` are those of `Popen`."""
        program, variables = backend.interpreter()
        env = {**(options.pop("env", None) or os.environ), **variables}
        return subprocess.Popen([*wrapper, program, *arguments], env=env, **options)

    def watch(
        self, process: Process, give_up_at: float | None = None, until: Callable[[], bool] | None = None
    ) -> int | Question | None:
        """Return what `Watcher.watch` returns."""
        if self._watcher is None:
            # These imports happen only now, beside the child, so that it does not wait for them.
            from .watcher import Watcher

            monitor = backend.monitor(self._listener, self.options, self._cancellation)
            self._watcher = Watcher(monitor, self._channel, self._cancellation, memory_limit=self.options.memory_limit)
            self._watcher.save_reports = self.save_reports
        return self._watcher.watch(process, self.shared, give_up_at, until)

    def wait_for_exit(self, process: Process, give_up_at: float | None = None) -> int:
        """Watch a child that has no questions for its parent, and return its exit status or minus its signal."""
        while isinstance(result := self.watch(process, give_up_at), Question):
            result.reply()
        assert result is not None
        return result

    def close(self) -> None:
        if os.getpid() == self.contact.pid:  # A test's own fork may have run on to here.
            if self._watcher:
                self._watcher.monitor.close()
            self._close_descriptors()
            self.shared.remove()

    def _close_descriptors(self) -> None:
        self.shared.close()
        self._channel.close()
        if self._listener:
            self._listener.close()


def interpreter_flags() -> list[str]:
    """List the flags, such as `-O` and `-W`, that give a new interpreter the settings of this one."""
    flags: list[str] = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    return flags
