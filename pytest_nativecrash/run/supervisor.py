"""The guard's judgement of each child that ends: done, start another, or report what is left and stop."""

from __future__ import annotations

import os
import signal
from typing import TYPE_CHECKING

import pytest

from ..capture.board import Board
from ..capture.cancel import Cancellation
from ..capture.process import Process
from ..capture.watcher import Watcher
from ..settings import SETTINGS
from . import journal
from .invocation import invocation_of
from .order import Order
from .preflight import watch_options

if TYPE_CHECKING:
    from ..capture.listener import Listener
    from .death import Death


class Supervisor:
    def __init__(
        self,
        config: pytest.Config,
        board: Board,
        listener: Listener | None,
        cancellation: Cancellation,
        started: float,
    ) -> None:
        self._config, self._board, self._started = config, board, started
        options = watch_options(config.stash[SETTINGS])._replace(warm_up=True)
        self.watcher = Watcher(options, cancellation, listener)
        self.exit_status = 0
        self._journal_size = 0

    def see_out(self, process: Process, order: Order) -> Order | None:
        """Returns the order for the next child, or None when the run is over."""
        board, status = self._board, self._board.status
        returncode = self.watcher.watch(process, board)
        self.exit_status = returncode if returncode >= 0 else 128 - returncode
        if status.finished and returncode == status.exit_status and not board.tail("sighting", 1):
            return None
        from .death import conclude, end_dependants

        path = board.path("journal")
        events = journal.read_events(path, self._journal_size)
        death = conclude(board, returncode, events, invocation_of(self._config, parsed=False))
        if death is None:
            self.exit_status = status.exit_status if status.lost_gdb and returncode < 0 else self.exit_status
            return None
        end_dependants(process.pid, board)
        if status.reported or status.finished or order.stop_reason or death.crash.phase == "startup":
            from .aftermath import report_last_death

            self.exit_status = report_last_death(self._config, board, death, order, self.watcher.cancellation)
            return None
        journal.append_event(path, journal.DEATH, death)
        self._journal_size = os.path.getsize(path)
        order = self._next_order(order, death)
        board.clear()
        if order.cancelled:
            status.interrupted = True
            self.watcher.cancellation.restart_clock()
        return order

    def _next_order(self, order: Order, death: Death) -> Order:
        cancelled_by: signal.Signals | None = self.watcher.cancellation.signal
        reason = None
        if cancelled_by:
            reason = f"cancelled by {cancelled_by.name}"
        elif death.crash.phase == "exit":
            reason = "a crash while the session was finishing"
        elif self._board.status.reenacting or not death.crash.nodeid:
            # A new child would only get as far again.
            reason = "a crash outside any test"
        return order._replace(restarted_from=self._started, stop_reason=reason, cancelled=bool(cancelled_by))
