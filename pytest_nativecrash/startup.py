"""Starts the plugin in a process that has one of our options, in the role that this process has in the run.

Settings that would fail only after the last test are refused here, before the first.
"""

from __future__ import annotations

import pytest

from .backend import backend
from .child.lifecycle import Lifecycle
from .child.recorder import Recorder, follow, recorder_of
from .integration.adapters.reporters import keep_editor_listening
from .integration.check import check_private_api
from .integration.early import early_workerinput
from .integration.options import override
from .process.checks import running_under
from .process.files import why_not_writable
from .process.shared_state import SharedState
from .process.spec import PLUGIN_NAME, ChildSpec
from .process.stdlib import os, shutil
from .runners.dispatch import dispatcher_of
from .runners.guard.fork_hazards import Fingerprinter
from .runners.guard.supervisor import guard
from .settings import SETTINGS, junit_path


def start(config: pytest.Config, args: list[str]) -> Recorder | None:
    """Take up this process's role. Return the recorder if the process, which may now be a fork, is a watched one."""
    flags, settings = config.known_args_namespace, config.stash[SETTINGS]
    spec: ChildSpec | None = getattr(config.pluginmanager.get_plugin(PLUGIN_NAME), "spec", None)
    workerinput = early_workerinput()
    if workerinput is not None:
        from .runners.xdist.worker import WorkerPast, worker_spec

        spec = worker_spec(workerinput)
    elif getattr(flags, "help", False) or getattr(flags, "version", False):
        return None
    elif spec is None:
        check_private_api(config)
        check_settings(config)
        keep_editor_listening(config)
        # A nested `pytest.main()` is covered by the guard around it.
        if settings.guard and not Recorder.is_running:
            _prepare_guarded_run(config)
            spec = guard(config, args)
            if spec is None:
                return None
    dispatcher = dispatcher_of(config)
    if spec is None:
        return None
    recorder = follow(config, spec, SharedState(spec.shared))
    config.pluginmanager.register(Lifecycle(config, recorder))
    if settings.diagnose_from and spec.role == "guard":
        from .runners.from_report import FromReport

        config.pluginmanager.register(FromReport(config))
    elif settings.diagnose:
        from .diagnose.session import diagnose_in_session
        from .outcome.failure import DIAGNOSE

        config.stash[DIAGNOSE] = lambda crash, death: diagnose_in_session(config, crash, death)
    if workerinput is not None:
        override(config, "worker")
        dispatcher.continue_from(WorkerPast(workerinput))
    elif not spec.reports_itself:
        from .child.selection import Selection

        dispatcher.select(Selection(config, spec))
    elif spec.restarted_from is not None:
        from .runners.guard.resume import Resumption

        dispatcher.continue_from(Resumption(config, recorder))
    elif settings.restarts_by_fork:
        config.pluginmanager.register(Fingerprinter(config, recorder.note))
    return recorder


def control_workers(config: pytest.Config) -> None:
    """Start to watch xdist's workers, if this controller runs under the guard."""
    recorder = recorder_of(config)
    if recorder and recorder.spec.run_folder:
        from .runners.xdist.controller import Controller

        check_private_api(config)
        config.pluginmanager.register(Controller(config, recorder, recorder.spec.run_folder))


def check_settings(config: pytest.Config) -> None:
    settings, flags = config.stash[SETTINGS], config.known_args_namespace
    if settings.json_path:
        _check_writable("--native-crash-json", settings.json_path)
    if settings.guard and (junit := junit_path(config)):
        _check_writable("--junitxml", junit)
    if settings.cores:
        _check_writable("--native-crash-cores", os.path.join(settings.cores, f".probe{os.getpid()}"))
    if settings.trace and not backend.can_trace:
        raise pytest.UsageError("--native-crash-trace works on Linux (x86-64, AArch64) and Windows (x86-64) only")
    if settings.cores and not (backend.can_use_gdb or backend.can_dump_memory):
        raise pytest.UsageError("--native-crash-cores works on Linux (x86-64, AArch64) and Windows (x86-64) only")
    needs_gdb = "--native-crash-cores" if settings.cores and backend.can_use_gdb else None
    if settings.gdb_mode in ("attach", "prompt"):
        needs_gdb = f"--native-crash-gdb={settings.gdb_mode}"
    if needs_gdb and not backend.can_use_gdb:
        raise pytest.UsageError(f"{needs_gdb} works on Linux (x86-64, AArch64) only")
    if needs_gdb and not shutil.which(settings.gdb_program):
        raise pytest.UsageError(
            f"{needs_gdb} needs gdb, and {settings.gdb_program!r} was not found. "
            "Install it, or give its path in the ini key native_crash_gdb_path."
        )
    if settings.gdb_mode == "prompt":
        if getattr(flags, "numprocesses", None) or getattr(flags, "tx", None):
            raise pytest.UsageError(f"{needs_gdb} cannot be used with xdist; pass -n0")
        if not (os.isatty(0) and os.isatty(1)):
            raise pytest.UsageError(f"{needs_gdb} needs a terminal")


def _prepare_guarded_run(config: pytest.Config) -> None:
    settings = config.stash[SETTINGS]
    if settings.diagnose_from:
        from .runners.from_report import earlier_crashes

        earlier_crashes(config)
    if settings.checks or running_under():
        from .child.checks import prepare_checks

        prepare_checks(config)


def _check_writable(option: str, path: str) -> None:
    if reason := why_not_writable(path):
        raise pytest.UsageError(f"{option}: {reason}")
