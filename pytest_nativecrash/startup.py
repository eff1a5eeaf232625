"""What a process does when it is started with one of our options: finds its role and takes it up."""

from __future__ import annotations

import pytest

from .child.lifecycle import Lifecycle
from .child.recorder import Recorder, follow, recorder_of
from .compat.adapters.vscode import keep_editor_listening
from .compat.check import check_private_api
from .compat.options import override
from .compat.startup import early_workerinput
from .dispatch import dispatcher_of
from .guard.fork_server.fingerprint import Fingerprinter
from .guard.parent import guard
from .ipc.child_spec import PLUGIN_NAME, ChildSpec
from .ipc.shared_state import SharedState
from .preflight import check_settings
from .settings import SETTINGS


def start(config: pytest.Config, args: list[str]) -> Recorder | None:
    """Returns the recorder if this process, which may be a new one, is a watched one."""
    flags, settings = config.known_args_namespace, config.stash[SETTINGS]
    spec: ChildSpec | None = getattr(config.pluginmanager.get_plugin(PLUGIN_NAME), "spec", None)
    workerinput = early_workerinput()
    if workerinput is not None:
        from .xdist.worker import WorkerPast, worker_spec

        spec = worker_spec(config, workerinput)
    elif getattr(flags, "help", False) or getattr(flags, "version", False):
        return None
    elif spec is None:
        check_private_api(config)
        check_settings(config)
        keep_editor_listening(config)
        # A nested `pytest.main()` is covered by the guard around it.
        if settings.guard and not Recorder.is_running:
            spec = guard(config, args)
            if spec is None:
                return None
    dispatcher = dispatcher_of(config)
    if spec is None:
        return None
    recorder = follow(config, spec, SharedState(spec.shared))
    config.pluginmanager.register(Lifecycle(config, recorder))
    if settings.diagnose:
        from .diagnose.session import diagnose_in_session
        from .outcome.failure import DIAGNOSE

        config.stash[DIAGNOSE] = lambda crash, death: diagnose_in_session(config, crash, death)
    if workerinput is not None:
        override(config, "worker")
        dispatcher.heed(WorkerPast(workerinput))
    elif not spec.reports_itself:
        from .child.selection import Selection

        dispatcher.select(Selection(config, spec))
    elif spec.restarted_from is not None:
        from .guard.resume import Resumption

        dispatcher.heed(Resumption(config, recorder))
    elif settings.restarts_by_fork:
        config.pluginmanager.register(Fingerprinter(config, recorder.note))
    return recorder


def control_workers(config: pytest.Config) -> None:
    """In xdist's controller under the guard."""
    recorder = recorder_of(config)
    if recorder and recorder.spec.run_folder:
        from .xdist.controller import Controller

        check_private_api(config)
        config.pluginmanager.register(Controller(config, recorder, recorder.spec.run_folder))
