"""The guard's judgement of each child that ends: done, start another, or report what is left and stop."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

from ..capture.board import Board
from ..capture.cancel import Cancellation
from ..capture.process import Process
from ..capture.stdlib import signal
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
        self._death: Death | None = None

    def see_out(self, process: Process, order: Order) -> Order | None:
        """Returns the order for the next child, or None when the run is over."""
        board, status = self._board, self._board.status
        returncode = self.watcher.watch(process, board)
        self.exit_status = returncode if returncode >= 0 else 128 - returncode
        if status.replaced:
            return None
        try:
            return self._judge(process, returncode, order)
        except Exception as error:  # A fault of ours must not cost the results, nor look green.
            reason = (
                journal.cannot_write(board, error) if isinstance(error, OSError) else f"the guard failed: {error!r}"
            )
            self._give_up(self._death, order, reason)
            return None

    def _judge(self, process: Process, returncode: int, order: Order) -> Order | None:
        board, status = self._board, self._board.status
        invocation = (self._death and self._death.invocation) or invocation_of(self._config, parsed=False)
        self._death = death = None
        if not status.finished or returncode != status.exit_status or board.has_sighting:
            from .death import conclude

            events = journal.read_events(board.path("journal"), self._journal_size)
            self._death = death = conclude(board, returncode, events, invocation)
        if death is None:
            self.exit_status = status.exit_status if status.lost_gdb and returncode < 0 else self.exit_status
            if order.restarted_from is not None and not status.reported:
                self._give_up(None, order, "pytest could not start again after a crash")
            return None
        from .death import end_dependants

        end_dependants(process.pid, board)
        lost = None if status.reported else journal.why_incomplete(board)
        if lost or status.reported or status.finished or order.stop_reason or death.crash.phase == "startup":
            self._give_up(death, order, lost)
            return None
        journal.append_event(board.path("journal"), journal.DEATH, death)
        self._journal_size = board.size("journal")
        order = self._next_order(order, death)
        board.clear()
        if order.cancelled:
            status.interrupted = True
            self.watcher.cancellation.restart_clock()
        return order

    def _give_up(self, death: Death | None, order: Order, reason: str | None) -> None:
        from .aftermath import report_what_is_left

        cancellation = self.watcher.cancellation
        self.exit_status = report_what_is_left(self._config, self._board, death, reason, order, cancellation)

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
