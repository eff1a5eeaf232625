"""What a process does when it is started with one of our options: finds its role and takes it up."""

from __future__ import annotations

import pytest

from ..settings import SETTINGS
from . import private
from .lifecycle import Lifecycle
from .order import PLUGIN_NAME, Order
from .preflight import check_settings
from .recorder import Recorder
from .runner import runner_of


def start(config: pytest.Config, args: list[str]) -> Recorder | None:
    """Returns the recorder if this process, which may be a new one, is a watched one."""
    flags = config.known_args_namespace
    order: Order | None = getattr(config.pluginmanager.get_plugin(PLUGIN_NAME), "order", None)
    workerinput = private.early_workerinput()
    if workerinput is not None:
        from .adapters.xdist_worker import worker_order

        order = worker_order(config, workerinput)
    elif getattr(flags, "help", False) or getattr(flags, "version", False):
        return None
    elif order is None:
        check_settings(config)
        # A nested `pytest.main()` is covered by the guard around it.
        if config.stash[SETTINGS].guard and not Recorder.is_running:
            from .guard import guard

            order = guard(config, args)
            if order is None:
                return None
    runner = runner_of(config)
    if order is None:
        return None
    recorder = runner.follow(order)
    Lifecycle(config, recorder)
    if order.role == "worker":
        from .adapters.xdist_worker import WorkerPast
        from .second_process import override

        override(config, "worker")
        runner.past = WorkerPast(config, order, workerinput or {})
    elif order.role != "guard":
        from .selection import run_selection

        run_selection(runner, order)
    elif order.restarted_from is not None:
        from .resume import Resumption

        runner.past = Resumption(runner, order, recorder)
    return recorder
