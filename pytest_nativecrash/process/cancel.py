"""Decides when a watcher passes Ctrl-C or SIGTERM on to its child, and when it stops waiting for the child."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator

from ..backend import backend
from .status import Progress
from .stdlib import signal, time

# A terminal sends Ctrl-C to the child as well, and a second one would cut its clean-up short.
_FORWARD_AFTER = 1.0
_STUCK_AFTER = 3.0
# Docker and CI runners send SIGKILL about ten seconds after SIGTERM.
_WINDING_UP = 7.0


def interrupt_signal() -> int:
    """Give the signal that interrupts a child. In a shell's background job, SIGINT is ignored by all processes."""
    is_ignored = signal.getsignal(signal.SIGINT) is signal.SIG_IGN
    return backend.spare_signal if backend.spare_signal and is_ignored else signal.SIGINT


def accept_interrupts() -> None:
    if interrupt_signal() != signal.SIGINT and threading.current_thread() is threading.main_thread():
        signal.signal(interrupt_signal(), signal.default_int_handler)


@contextlib.contextmanager
def sigterm_interrupts() -> Iterator[None]:
    """Treat the first SIGTERM as Ctrl-C, and ignore later ones, which would only cut the reports short."""

    def interrupt(*_: object) -> None:
        signal.signal(signal.SIGTERM, lambda *_: None)
        raise KeyboardInterrupt("cancelled by SIGTERM")

    is_free = signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    if is_free and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, interrupt)
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGTERM) is interrupt:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


class Cancellation:
    def __init__(self, own_progress: Progress | None = None, clock: Callable[[], float] = time.monotonic) -> None:
        """Take the watcher's own status as `own_progress` if the watcher is itself watched."""
        self.signal: signal.Signals | None = None
        self._own_progress, self._clock = own_progress, clock
        self._since = 0.0
        self._insists = False

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        with contextlib.ExitStack() as undo:
            if threading.current_thread() is threading.main_thread():
                for number in (interrupt_signal(), signal.SIGTERM):
                    if signal.getsignal(number) not in (signal.SIG_IGN, None):
                        undo.enter_context(backend.restoring_native_handler(number))
                        undo.callback(signal.signal, number, signal.signal(number, self.receive))
            yield

    def forget_interrupt(self) -> None:
        """Forget a Ctrl-C, which does not end the run when it is pressed at a debugger's prompt."""
        if self.signal == signal.SIGINT:
            self.signal, self._insists = None, False

    @property
    def ends_the_job(self) -> bool:
        """Tell whether SIGKILL is likely to follow, so that this is the last chance to learn where a job hangs."""
        return self.signal == signal.SIGTERM

    @property
    def reason(self) -> str:
        return f"the run was cancelled by {self.signal.name if self.signal else 'a signal'}"

    def restart_clock(self) -> None:
        self._since = self._clock()

    def should_forward(self, winding_up: bool) -> bool:
        due = self._insists or self._elapsed() > _FORWARD_AFTER
        return self.signal is not None and due and not winding_up

    def is_overdue(self, winding_up: bool) -> bool:
        if self.signal is None:
            return False
        if winding_up:
            return self._insists and self._elapsed() > _WINDING_UP
        return self._elapsed() > _STUCK_AFTER

    def _elapsed(self) -> float:
        return self._clock() - self._since

    def receive(self, number: int, _frame: object) -> None:
        self._insists = self.signal is not None or number == signal.SIGTERM
        if self.signal is None:
            self.restart_clock()
        self.signal = signal.SIGTERM if number == signal.SIGTERM else signal.SIGINT
        if self._own_progress is not None:
            self._own_progress.interrupted = True
