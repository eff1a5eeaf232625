"""Follows one isolated child from test to test: gives it turns, and splits its journal into those of each test."""

from __future__ import annotations

import itertools
from collections import deque

from ...process.cancel import Cancellation
from ...process.channel import Question
from ...process.forking import Process
from ...process.journal import Began, Event, read_events
from ...process.launcher import Launcher
from ...process.spec import Turn
from ...process.stdlib import signal

__tracebackhide__ = True


class Child:
    def __init__(
        self, launcher: Launcher, cancellation: Cancellation, process: Process, first: Turn, journal_start: int
    ) -> None:
        self._launcher, self._shared, self._cancellation = launcher, launcher.shared, cancellation
        self.process = process
        #: The test that it was told would come next. This is None once it has ended.
        self.promised: str | None = first.nodeid
        #: It has taken that test's turn, and `wait_for_test` is yet to be called for it.
        self.is_ahead = True
        #: The tests whose events have been returned.
        self.ran: list[str] = []
        #: The journal's size when the child was last given a turn, and how far the journal has been read.
        self.journal_start = self.journal_read = journal_start
        #: The turns that it has been allowed, and the events that it has written, as far as they are not yet reported.
        self._turns = deque((first, *first.ahead))
        self._events: list[Event] = []
        #: The question with which it waits for a turn, or its exit status, once its watcher has got either.
        self._ending: Question | int | None = None
        #: When its latest test had begun, as of the last reading of the journal.
        self._test_began = 0.0

    @property
    def taken_turn(self) -> Turn | None:
        return self._turns[0] if self.is_ahead else None

    def give(self, turn: Turn | None) -> None:
        """Answer the child, if it waits for a turn. None tells it to end."""
        self._turns = deque((turn, *turn.ahead) if turn else ())
        if isinstance(self._ending, Question):
            self._ending.reply(turn)
            self._ending, self.journal_start = None, self.journal_read

    def wait_for_test(self) -> tuple[list[Event], int | None]:
        """Return the next test's events once the child has gone on or asked to, or with its status if it has ended."""
        turn, self.is_ahead = self._turns.popleft(), False
        while not (count := self._events_before_next_test()) and self._ending is None:
            self._watch()
        self.ran.append(turn.nodeid)
        if not count and isinstance(self._ending, int):
            self.promised = None
            return self._events, self._ending
        self.promised, self.is_ahead = turn.following, count > 0
        if not count:
            # The child is waiting, and its reports are all here. A crash from now on belongs to the next test.
            self._shared.progress.await_test()
            count = len(self._events)
        events, self._events = self._events[:count], self._events[count:]
        return events, None

    def recall(self) -> tuple[list[Event], int]:
        """End the child. Return its events since the last test that was reported, and its exit status."""
        self._shared.watcher.recalls = True
        if self.is_ahead:  # An exception has ended the reports here, and the child may be in a long test.
            self._cancellation.receive(signal.SIGINT, None)
        self.promised, self.is_ahead = None, False
        while not isinstance(self._ending, int):
            self.give(None)
            self._watch()
        return self._events, self._ending

    def _events_before_next_test(self) -> int:
        """Count the first test's events if the child has begun another, and otherwise return 0."""
        starts = (index for index, event in enumerate(self._events) if isinstance(event, Began))
        return next(itertools.islice(starts, 1, None), 0) if self._turns else 0

    def _watch(self) -> None:
        progress = self._shared.progress
        has_gone_on = (lambda: progress.test_began != self._test_began) if self._turns else None
        self._ending = self._launcher.watch(self.process, until=has_gone_on)
        if self._cancellation.signal:
            self._shared.watcher.recalls = True
        self._test_began = progress.test_began  # This is read first, since the child writes it after the event.
        events, self.journal_read = read_events(self._shared, self.journal_read)
        self._events += events
