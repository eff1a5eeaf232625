"""In a spawned child: collects and runs only what the order names, and writes none of the user's reports."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..capture.stdlib import os
from . import private
from .adapters import coverage, syrupy
from .mute import Mute
from .order import Order
from .private import Proceed
from .results import results_of
from .second_process import continue_run, override

if TYPE_CHECKING:
    from .runner import Runner


def run_selection(runner: Runner, order: Order) -> None:
    config = runner.config
    results_of(config).publishes = False
    override(config, "alone", "selected")
    if order.role == "trial":
        scratch = os.path.join(order.board.folder, "scratch")
        override(config, "trial", **dict(order.pinned_options), basetemp=scratch)
        private.override_ini(config, "cache_dir", scratch + "-cache")
    else:
        continue_run(config, order.basetemp, order.pinned_options, takes_over=False)
    mute = Mute(config)

    def start_session(proceed: Proceed, _: object) -> Any:
        mute.on()
        if order.files:
            config.args = [str(config.rootpath / file) for file in order.files]
        coverage.leave_reporting_to_parent(config)
        syrupy.ignore_unused(config)
        return proceed()

    def select(proceed: Proceed, arguments: dict[str, Any]) -> Any:
        collected = list(arguments["items"])
        result = proceed()
        by_id = {item.nodeid: item for item in collected}
        # xdist before 3.9 adds a test's group to its id, in workers only.
        found = (by_id.get(nodeid) or by_id.get(nodeid.rpartition("@")[0]) for nodeid in order.nodeids)
        arguments["items"][:] = filter(None, found)
        return result

    def run_aloud(proceed: Proceed, _: object) -> Any:
        """Live logs and the debugger write to the terminal."""
        mute.off()
        try:
            return proceed()
        finally:
            mute.on()

    private.intercept(
        config,
        {
            "pytest_sessionstart": start_session,
            "pytest_collection_modifyitems": select,
            "pytest_runtest_protocol": run_aloud,
        },
    )
