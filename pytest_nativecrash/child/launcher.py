"""Starts pytest in a new interpreter with the user's own command line, and holds that interpreter's entry point."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import IO, Any

import pytest

from ..integration.capture import uncaptured_input
from ..process.cancel import Cancellation
from ..process.channel import Question
from ..process.checks import start_for, tool_for
from ..process.debug_log import ignoring
from ..process.forking import PACKAGE_PARENT, Process, flush_streams
from ..process.launcher import Launcher, WatchOptions, interpreter_flags
from ..process.shared_state import SharedState
from ..process.spec import PLUGIN_NAME, ChildSpec
from ..process.status import Phase
from ..process.stdlib import atexit, open, os, pickle, subprocess, time
from ..settings import SETTINGS
from .isolated import wait_for_threads

_PACKAGE = __name__.partition(".")[0]
_PROGRESS_SECONDS = 30

# The path comes first, since without it this package may not be importable.
_START = f"""
import pickle, sys
with open(sys.argv[1], "rb") as file:
    sys.path[:], sys.argv[:] = pickle.load(file)
    import {__name__} as spawn
    work = pickle.load(file)
sys.exit(spawn.main(*work))
"""


class PytestLauncher(Launcher):
    def __init__(
        self, config: pytest.Config, cancellation: Cancellation, run_folder: str | None, **options: Any
    ) -> None:
        """`options` are those fields of `WatchOptions` that differ from the user's settings."""
        settings = config.stash[SETTINGS]
        self._config, self._run_folder = config, run_folder
        chosen = WatchOptions(
            "off" if tool_for(settings.checks) else settings.gdb_mode,  # gdb would see only valgrind itself.
            settings.gdb_program,
            settings.cores,
            settings.core_limit,
            settings.tool_timeout,
            debuginfod=settings.debuginfod,
            trace=settings.trace,
            memory_limit=settings.memory_limit,
            with_locals=settings.show_locals,
            needed_next=(*(f"{_PACKAGE}.outcome.{name}" for name in ("conclude", "reenact", "stand_ins")),),
        )._replace(**options)
        self._shows_progress = False
        super().__init__(chosen, new_shared_state(run_folder), cancellation)

    def spec(self, role: Any, **fields: Any) -> ChildSpec:
        spec = ChildSpec(role, self.shared.address, self.contact)
        return spec._replace(**{"run_folder": self._run_folder, **fields})

    def spawn_pytest(
        self,
        spec: ChildSpec,
        env: Mapping[str, str] | None = None,
        output: IO[bytes] | None = None,
        options: Sequence[str] = (),
        checks: Sequence[str] | None = None,
    ) -> Process:
        """Start pytest with the user's own command line and further `options`, under the run's checks or the given.

        With `output`, the child has no terminal.
        """
        settings, flags = self._config.stash[SETTINGS], self._config.known_args_namespace
        checks = settings.checks if checks is None else checks
        environment = {**os.environ, **(env or {})}
        wrapper, added = start_for(checks, spec.run_folder or self.shared.folder, settings.suppressions, environment)
        if spec.role == "guard" and (getattr(flags, "numprocesses", None) or settings.diagnose_from):
            wrapper = []  # It runs no test itself.
        if spec.role == "guard" and (tool := tool_for(checks)):
            _say(f"starting the tests under valgrind's {tool}, which is slow")
        self._shows_progress = bool(tool_for(checks)) and spec.role in ("guard", "trial")
        words = [str(word) for word in self._config.invocation_params.args]
        end = words.index("--") if "--" in words else len(words)
        words[end:end] = [*options, *([f"--native-crash-check={','.join(checks)}"] if checks else [])]
        parameters, path = self._config.invocation_params, self.shared.path("spec")
        plugins = [plugin for plugin in parameters.plugins or () if isinstance(plugin, str)]
        with open(path, "wb") as file:
            search_path = [os.path.join(parameters.dir, entry) for entry in sys.path if isinstance(entry, str)]
            pickle.dump((list(dict.fromkeys([*search_path, PACKAGE_PARENT])), sys.argv), file)
            pickle.dump((spec, words, plugins), file)
        return self.spawn(
            [*interpreter_flags(), "-c", _START, path],
            wrapper,
            cwd=parameters.dir,
            env={**environment, **added},
            stdin=subprocess.DEVNULL if output else uncaptured_input(self._config),
            stdout=output,
            stderr=output,
        )

    def watch(
        self, process: Process, give_up_at: float | None = None, until: Callable[[], bool] | None = None
    ) -> int | Question | None:
        if not self._shows_progress:
            return super().watch(process, give_up_at, until)
        has_ended = threading.Event()
        reporter = threading.Thread(target=self._report_progress, args=(has_ended,), daemon=True)
        reporter.start()
        try:
            return super().watch(process, give_up_at, until)
        finally:
            has_ended.set()
            reporter.join(_PROGRESS_SECONDS)

    def _report_progress(self, has_ended: threading.Event) -> None:
        """Show that a child under valgrind is alive, when it has been silent for long."""
        progress, began, last = self.shared.progress, time.monotonic(), 0.0
        while not has_ended.wait(_PROGRESS_SECONDS):
            # xdist's controller begins no test, but notes its workers' reports.
            is_controller = progress.phase == Phase.SESSION
            mark = self.shared.journal.size() if is_controller else progress.test_began
            if mark == last and not progress.interactive:
                place = "the workers" if is_controller else progress.nodeid or Phase(progress.phase).name.lower()
                # pytest's line of dots is unfinished while a test runs.
                _say(
                    f"still under valgrind after {time.monotonic() - began:.0f} s, at {ascii(place)[1:-1]}",
                    "\n" if last else "",
                )
            last = mark


def _say(text: str, lead: str = "") -> None:
    with ignoring(OSError):
        os.write(2, f"{lead}pytest-nativecrash: {text}\n".encode(errors="replace"))


def new_shared_state(run_folder: str | None) -> SharedState:
    try:
        return SharedState.create(run_folder)
    except OSError as error:
        raise pytest.UsageError(f"pytest-nativecrash cannot use the temporary folder; set TMPDIR: {error}") from None


class _SpecCarrier:
    """Carries the spec into pytest, as a plugin that ours finds by its name."""

    __name__ = PLUGIN_NAME

    def __init__(self, spec: ChildSpec) -> None:
        self.spec = spec


def main(spec: ChildSpec, args: list[str], plugins: list[Any]) -> int:
    # A run that has this plugin from its conftest would load it too late for the child.
    exit_status = pytest.main(args, [*plugins, _SpecCarrier(spec), sys.modules["pytest_nativecrash"]])
    if spec.role != "guard" and not wait_for_threads():
        atexit._run_exitfuncs()
        flush_streams()
        os._exit(exit_status)
    return exit_status
