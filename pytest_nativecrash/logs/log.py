"""A window that slides over a log, and the view of it that a format reads from."""

from __future__ import annotations

import functools
import itertools
import re
from collections import deque
from collections.abc import Iterable, Iterator

from . import limits
from .cleaning import cleaned
from .margins import Margin, writer

_BATCH = 1 << 15
_LOOK_BACK = 400
# Lines of other processes that may lie between two lines of one trace.
_FOREIGN_LINES = 300
_LETTERS_ONLY = bytes(code if chr(code).isalpha() or code > 127 or code in b"#@\n" else 32 for code in range(256))


class Log:
    def __init__(self, lines: Iterable[str], cues: frozenset[bytes]) -> None:
        self._source = iter(lines)
        self._cues = cues
        self._window: list[str] = []
        self._taken = bytearray()
        self._first = 0
        self._cued: deque[tuple[int, frozenset[bytes]]] = deque()

    def cued_lines(self) -> Iterator[tuple[int, str, frozenset[bytes]]]:
        """Number, text and cues of each line that holds a cue and that no format has taken."""
        while True:
            upcoming = self._cued[0][0] if self._cued else self._first + len(self._window)
            if (spent := upcoming - self._first - _LOOK_BACK) > len(self._window) // 2:
                del self._window[:spent], self._taken[:spent]
                self._first += spent
            if self._cued:
                number, cues = self._cued.popleft()
                if not self.is_taken(number):
                    yield number, self.line(number).rstrip(), cues
            elif not self._read_batch():
                return

    def block(self, number: int, margin: str) -> Block:
        return Block(self, number, margin)

    def has(self, number: int) -> bool:
        while number >= self._first + len(self._window):
            if not self._read_batch():
                return False
        return number >= self._first

    def line(self, number: int) -> str:
        return self._window[number - self._first]

    def is_taken(self, number: int) -> bool:
        return bool(self._taken[number - self._first])

    def take(self, number: int) -> None:
        self._taken[number - self._first] = True

    def _read_batch(self) -> bool:
        # Whole batches go through C loops; most of a big log never meets a line of Python.
        batch, size = [], 0
        for part in self._source:
            batch.append(part.removesuffix("\n").rstrip("\r"))
            if (size := size + len(part) + 1) >= _BATCH:
                break
        if not batch:
            return False
        text = cleaned("\n".join(batch))
        lines = text.split("\n")
        if max(map(len, lines)) > limits.LINE_LENGTH:
            lines = [part for line in lines for part in _parts(line)]
            text = "\n".join(lines)
        words = text.encode("utf-8", "replace").translate(_LETTERS_ONLY)
        if found := self._cues.intersection(words.split()):
            cues = list(map(found.intersection, map(bytes.split, words.split(b"\n"))))
            self._cued.extend(itertools.compress(enumerate(cues, self._first + len(self._window)), cues))
        self._window += lines
        self._taken += bytes(len(lines))
        return True


def _parts(line: str) -> list[str]:
    """The last part is the whole one, since a dying process writes at the end of a line."""
    ends = range(len(line), 0, -limits.LINE_LENGTH)
    return [line[max(end - limits.LINE_LENGTH, 0) : end] for end in reversed(ends)] or [""]


class Block:
    """The lines around an opening line, without their margin and without other processes' lines."""

    def __init__(self, log: Log, number: int, margin: str) -> None:
        self._log = log
        self._opening = self._current = number
        self._margin = Margin(margin)
        self._length = 0
        #: What stands before the opening match.
        self.margin = margin
        self.writer = self._margin.writer
        #: The number of the last line taken.
        self.last = number
        self.cut_short = False

    def following(self, patience: int = 1) -> Iterator[str]:
        """The lines after the last one taken, until `patience` of them in a row were not taken."""
        passed = foreign = 0
        number = self.last
        filler_due = spaced = self._is_spaced_below
        while passed < patience and foreign < _FOREIGN_LINES and self._log.has(number := number + 1):
            if number - self._opening > limits.TRACE_LINES or self._length > limits.TRACE_LENGTH:
                self.cut_short = True
                return
            line = self._log.line(number)
            self._length += len(line)
            if self._log.is_taken(number) or self._is_foreign(line):
                foreign += 1
                continue
            line, foreign = self._margin.remove(line), 0
            if filler_due and not line:
                filler_due = False
                continue
            self._current, filler_due = number, spaced
            yield line
            passed = 0 if self.last >= number else passed + 1

    def take(self) -> None:
        """Claim the line that `following` gave last, so that no other format reads it."""
        self._log.take(self._current)
        self.last = self._current

    def take_if(self, pattern: re.Pattern[str], patience: int = 1) -> re.Match[str] | None:
        """Claim the first of the next `patience` lines that starts with `pattern`."""
        for line in self.following(patience):
            if match := pattern.match(line):
                self.take()
                return match
        return None

    def preceding(self) -> Iterator[str]:
        """The lines before the opening one, nearest first, back to one that a format has taken."""
        filler_due = spaced = self.is_spaced(-1)
        for number in range(self._opening - 1, self._opening - _LOOK_BACK, -1):
            if not self._log.has(number):
                return
            if self._is_foreign(line := self._log.line(number)):
                continue
            if self._log.is_taken(number):
                return
            line = self._margin.remove(line)
            if filler_due and not line:
                filler_due = False
                continue
            filler_due = spaced
            yield line

    def is_spaced(self, direction: int) -> bool:
        """Whether every other line is blank, as a paste into a mail or a form may leave it."""
        fillers = (self._opening + direction, self._opening + 3 * direction)
        return not any(self._log.has(number) and self._margin.remove(self._log.line(number)) for number in fillers)

    @functools.cached_property
    def _is_spaced_below(self) -> bool:
        return self.is_spaced(1)

    def opens_line(self) -> bool:
        """Whether nothing but a line prefix stands before the opening match."""
        near = (self._opening + step for step in (-2, -1, 1, 2))
        lines = [self._log.line(number) for number in near if self._log.has(number)]
        # A neighbour that says the same thing is no witness: "Status: Aborted", twice.
        ending = self._log.line(self._opening)[len(self.margin) :]
        return self._margin.is_prefix([line for line in lines if not line.endswith(ending)])

    def close(self) -> None:
        self._log.take(self._opening)

    def _is_foreign(self, line: str) -> bool:
        return self.writer is not None and writer(line) not in (None, self.writer)
