"""The guard: a parent that runs no test, and starts a new child after each one that dies."""

from __future__ import annotations

import importlib
import threading

import pytest

from ..capture import CAN_HOLD
from ..capture.cancel import Cancellation
from ..capture.process import Process
from ..capture.stdlib import os, shutil, time
from ..settings import SETTINGS
from . import private
from .forking import fork, fork_hazard
from .order import Order
from .preflight import new_board


def guard(config: pytest.Config, args: list[str]) -> Order | None:
    """Returns in each forked child, with its order. The parent of forked children never returns."""
    settings = config.stash[SETTINGS]
    forks = _should_fork(config)
    board = new_board()
    folder = board.folder
    listener = None
    if CAN_HOLD:
        from ..capture.listener import Listener

        listener = Listener()
    order: Order | None = Order(
        "guard",
        board.address,
        listener.contact if listener else None,
        wait_for_gdb=settings.gdb_mode == "attach",
        owns_process=not forks or private.started_from_console(),
        run_folder=folder,
    )
    cancellation = Cancellation()
    supervisor = None
    started = time.time()
    with cancellation.listening():
        while order:
            process = _fork_child() if forks else _spawn_child(config, order)
            if process is None:
                board.close()
                if supervisor:
                    supervisor.watcher.disown()
                elif listener:
                    listener.close()
                return order
            if supervisor is None:
                # Only now, beside the child, so that the tests do not wait for these imports.
                from .supervisor import Supervisor

                supervisor = Supervisor(config, board, listener, cancellation, started)
            order = supervisor.see_out(process, order)
            if order and forks:
                _import_for_restarts()
    assert supervisor
    supervisor.watcher.close()
    board.close()
    shutil.rmtree(folder, ignore_errors=True)
    if forks:
        # The last child has returned to pytest's caller and run the exit handlers.
        os._exit(supervisor.exit_status)
    _skip_own_session(config, args, supervisor.exit_status)
    return None


def _should_fork(config: pytest.Config) -> bool:
    has_objects = any(not isinstance(plugin, str) for plugin in config.invocation_params.plugins or ())
    if has_objects and not CAN_HOLD:
        raise pytest.UsageError(
            "--native-crash needs a new interpreter on this system, and plugin objects given to pytest.main() "
            "cannot follow it there. Name them by their modules."
        )
    return has_objects or (threading.active_count() == 1 and not fork_hazard())


def _fork_child() -> Process | None:
    from .adapters.coverage import share_data_file

    share_data_file()
    return fork()


def _import_for_restarts() -> None:
    """Once here, and not in each new child."""
    for name in ("pdb", ".resume", ".reenact", ".raised"):
        importlib.import_module(name, __package__)


def _spawn_child(config: pytest.Config, order: Order) -> Process:
    from .spawn import spawn

    return spawn(config, order)


def _skip_own_session(config: pytest.Config, args: list[str], exit_status: int) -> None:
    """pytest cannot be left from here, so it goes on with nothing to load and returns the children's status."""
    args.clear()
    vars(config.known_args_namespace).update(noconftest=True, cov_source=[])
    private.intercept(config, {"pytest_cmdline_main": lambda *_: exit_status})
