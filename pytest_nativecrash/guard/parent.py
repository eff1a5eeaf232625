"""The guard: a parent that runs no test, and starts a new child after each one that dies."""

from __future__ import annotations

import threading

import pytest

from ..child.launcher import Launcher
from ..compat.hooks import intercept
from ..compat.startup import started_from_console
from ..ipc.cancel import Cancellation
from ..ipc.child_spec import ChildSpec
from ..system import CAN_HOLD, debug_log
from ..system.forking import fork_hazard
from ..system.stdlib import open, os
from .restarts import Restarts
from .supervisor import Supervisor


def guard(config: pytest.Config, args: list[str]) -> ChildSpec | None:
    """Returns in each forked child, with its spec. The parent of forked children never returns."""
    forks = _should_fork(config)
    cancellation = Cancellation()
    launcher = Launcher(config, cancellation, None)
    supervisor = Supervisor(config, launcher, cancellation)
    owns_process = not forks or started_from_console()
    spec: ChildSpec | None = launcher.spec("guard", owns_process=owns_process, run_folder=launcher.shared.folder)
    logged: list[str] = []
    debug_log.writers.append(logged.append)
    restarts = Restarts(config, launcher, forks)
    with cancellation.listening():
        while spec:
            spec, process = restarts.start(spec)
            if process is None:
                debug_log.writers.remove(logged.append)
                return spec
            spec = supervisor.see_out(process, spec)
    restarts.close()
    launcher.close()
    debug_log.writers.remove(logged.append)
    _add_to_debug_log(config, logged)
    if forks:
        # The last child has returned to pytest's caller and run the exit handlers.
        os._exit(supervisor.exit_status)
    # pytest cannot be left from here, so it goes on with nothing to load and returns the children's status.
    args.clear()
    vars(config.known_args_namespace).update(noconftest=True, cov_source=[])
    intercept(config, {"pytest_cmdline_main": lambda *_: supervisor.exit_status})
    return None


def _should_fork(config: pytest.Config) -> bool:
    has_objects = any(not isinstance(plugin, str) for plugin in config.invocation_params.plugins or ())
    if has_objects and not CAN_HOLD:
        raise pytest.UsageError(
            "--native-crash needs a new interpreter on this system, and plugin objects given to pytest.main() "
            "cannot follow it there. Name them by their modules."
        )
    return has_objects or (threading.active_count() == 1 and not fork_hazard())


def _add_to_debug_log(config: pytest.Config, lines: list[str]) -> None:
    """At the end, since each child starts that file anew."""
    if path := getattr(config.known_args_namespace, "debug", None):
        with debug_log.ignoring(OSError), open(path, "a", encoding="utf-8") as file:
            file.writelines(f"{line} [nativecrash:guard]\n" for line in lines)
