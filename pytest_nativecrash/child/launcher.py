"""Starts children one after another, by fork or as new interpreters, and watches each to its end."""

from __future__ import annotations

import importlib
from collections.abc import Mapping, Sequence
from typing import IO, TYPE_CHECKING, Any

import pytest

from ..ipc.cancel import Cancellation
from ..ipc.child_spec import ChildSpec
from ..ipc.shared_state import SharedState
from ..settings import SETTINGS
from ..system import CAN_HOLD
from ..system.forking import fork
from ..system.process import Process
from ..system.stdlib import os
from ..watch.listener import Listener
from ..watch.options import WatchOptions
from .spawn import spawn

if TYPE_CHECKING:
    from ..watch.watcher import Watcher

_PACKAGE = __name__.partition(".")[0]


class Launcher:
    def __init__(
        self, config: pytest.Config, cancellation: Cancellation, run_folder: str | None, **options: Any
    ) -> None:
        """`options` are those fields of `WatchOptions` that differ from the user's settings."""
        settings = config.stash[SETTINGS]
        self._config, self._cancellation, self._run_folder = config, cancellation, run_folder
        self._options = WatchOptions(
            settings.gdb_mode,
            settings.gdb_program,
            settings.cores,
            settings.core_limit,
            settings.tool_timeout,
            debuginfod=settings.debuginfod,
            with_locals=settings.show_locals,
            needed_next=(f"{_PACKAGE}.outcome.conclude", f"{_PACKAGE}.outcome.report_crash"),
        )._replace(**options)
        self.shared = new_shared_state(run_folder)
        self._listener = Listener() if CAN_HOLD else None
        self._watcher: Watcher | None = None
        self._pid = os.getpid()

    def import_ahead(self) -> None:
        """All that a crash needs. Under a fake file system, an import gets fake modules and is undone afterwards."""
        watching = (".watch.watcher", ".watch.on_crash") if CAN_HOLD else (".watch.watcher",)
        for name in (*watching, ".outcome.stand_ins", *self._options.needed_next):
            importlib.import_module(name, _PACKAGE)

    def spec(self, role: Any, **fields: Any) -> ChildSpec:
        contact = self._listener.contact if self._listener else None
        spec = ChildSpec(role, self.shared.address, contact, self._options.gdb_mode == "attach")
        return spec._replace(**{"run_folder": self._run_folder, **fields})

    def fork(self) -> Process | None:
        """None in the child, which has let go of what belongs to its watcher."""
        process = fork()
        if process is None:
            self._close_descriptors()
            if self._watcher:
                self._watcher.disown()
        return process

    def spawn(
        self,
        spec: ChildSpec,
        env: Mapping[str, str] | None = None,
        wrapper: Sequence[str] = (),
        output: IO[bytes] | None = None,
    ) -> Process:
        return spawn(self._config, spec, self.shared.path("spec"), env, wrapper, output)

    def watch(self, process: Process, give_up_at: float | None = None) -> int:
        """Returns the exit status, or minus the signal, from which `death_of` tells how the child ended."""
        if self._watcher is None:
            # Only now, beside the child, so that the tests do not wait for these imports.
            from ..watch.watcher import Watcher

            self._watcher = Watcher(self._options, self._cancellation, self._listener)
        return self._watcher.watch(process, self.shared, give_up_at)

    def close(self) -> None:
        if os.getpid() == self._pid:  # A test's own fork may have run on to here.
            if self._watcher:
                self._watcher.close()
            self._close_descriptors()
            self.shared.remove()

    def _close_descriptors(self) -> None:
        self.shared.close()
        if self._listener:
            self._listener.close()


def new_shared_state(run_folder: str | None) -> SharedState:
    try:
        return SharedState.create(run_folder)
    except OSError as error:
        raise pytest.UsageError(f"pytest-nativecrash cannot use the temporary folder; set TMPDIR: {error}") from None
