"""A window that slides over a log, and the view of it from which one trace is read.

Whatever terminals, log collectors and trackers have added is taken out here. There is no list of line prefixes: what
stands before the first line of a trace is its margin, and each later line loses the leading words that look like it.
"""

from __future__ import annotations

import functools
import itertools
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator

from . import limits

_BATCH = 1 << 15
_LOOK_BACK = 400
# This many lines of other processes may lie between two lines of one trace.
_FOREIGN_LINES = 300
_LETTERS_ONLY = bytes(code if chr(code).isalpha() or code > 127 or code in b"#@\n" else 32 for code in range(256))

#: This stands for a line's end among the words.
LINE_END = b"$"

_LANGUAGE = r"(?:[a-z][a-z+-]{0,20}[ \t]*$)?"
# Each rule has a text that every match holds, a pattern and its replacement.
_MARKUP_RULES = (
    # These are colour and cursor codes, also as they look once the escape byte was spelled out or replaced.
    ("\x1b", r"\x1b(?:\[[0-?]{0,40}[ -/]?[@-~]|\][^\x07\x1b\n]{0,500}(?:\x07|\x1b\\)|\([A-Z])", ""),
    *((start, re.escape(start) + r"[\d;]{0,40}[mK]", "") for start in ("^[[", "#x1B[", "#033[", "\ufffd[", "\u241b[")),
    # People put the code marks of Markdown, HTML and Jira on the first and last line of a trace.
    ("```", rf"```+{_LANGUAGE}", ""),
    ("~~~", rf"~~~(?<![^\n]~~~)(?![~^]){_LANGUAGE}", ""),
    ("<pre>", r"<pre>(?:<code>)?", ""),
    ("</pre>", r"(?:</code>)?</pre>", ""),
    ("{code", r"\{code(?::\w{1,20})?\}", ""),
    ("{noformat}", r"\{noformat\}", ""),
    # rsyslog writes a message of many lines as one.
    ("#012", r"#012(?=#\d|Stack trace|Module |Found module|ELF object)", "\n"),
)
_MARKUP = [(mark, re.compile(pattern, re.MULTILINE), replacement) for mark, pattern, replacement in _MARKUP_RULES]

_LONGEST_MARGIN = 300
_WORD = re.compile(r"\s*([^\s:|>\]]*[:|>\]]|[^\s:|>\]]+)")
# Besides numbers, the stream marks of container runtimes and GitLab change within a trace.
_VARYING = re.compile(r"std(?:out|err)|^\d\d[OE]\+?$|\d+(?:,\d{3})*")
_WRITER = re.compile(
    r"\[(?:rank|default|gw)\d+\]"  # torchrun, xdist
    r"|\[\d+,\d+\](?=<std)"  # mpirun --tag-output
    r"|\[[\w.-]{1,64}:\d{3,8}\](?= )"  # Open MPI's handler
    r"|\[pod/[^\]\s]{1,100}\]"  # kubectl --prefix
    r"|\bpid=\d+(?=[,)])"  # Ray
    r"|^[A-Za-z][\w.-]{0,64}[-_]\d+(?= +\|)"  # docker compose
    r"|^ {0,3}\d{1,4}:(?= )"  # srun --label
    r"|==\d+=="  # valgrind
)
_TIME = re.compile(r"\d\d:\d\d:\d\d")


def cues_by_line(text: str, cues: frozenset[bytes]) -> list[bytes]:
    """Return the cues on each line, with spaces between them. `cues` must hold `LINE_END` too."""
    lines = text.encode("utf-8", "replace").translate(_LETTERS_ONLY).split(b"\n")
    # Without their digits, most lines of a log are the same as some other.
    distinct = dict.fromkeys(lines)
    words = (b" %b " % LINE_END).join(distinct).split()
    if cues.intersection(words) <= {LINE_END}:
        return [b""] * len(lines)
    found = map(bytes.strip, b" ".join(filter(cues.__contains__, words)).split(LINE_END))
    return list(map(dict(zip(distinct, found, strict=True)).__getitem__, lines))


class Log:
    """The lines of a log, read once, of which only the neighbourhood of the current one is kept."""

    def __init__(self, lines: Iterable[str], cues: frozenset[bytes]) -> None:
        self._source = iter(lines)
        self._cues = cues
        self._window: list[str] = []
        self._taken = bytearray()
        self._first = 0
        self._cued: deque[tuple[int, bytes]] = deque()

    def cued_lines(self) -> Iterator[tuple[int, str, bytes]]:
        """Yield the number, text and cues of each line that holds a cue and that no format has taken."""
        while self._cued or self._read_batch():
            upcoming = self._cued[0][0] if self._cued else self._first + len(self._window)
            if (spent := upcoming - self._first - _LOOK_BACK) > len(self._window) // 2:
                del self._window[:spent], self._taken[:spent]
                self._first += spent
            for _ in range(len(self._cued)):
                number, cues = self._cued.popleft()
                if not self._taken[number - self._first]:
                    yield number, self._window[number - self._first].rstrip(), cues

    def has(self, number: int) -> bool:
        while number >= self._first + len(self._window):
            if not self._read_batch():
                return False
        return number >= self._first

    def line(self, number: int) -> str:
        return self._window[number - self._first]

    def text(self, start: int, end: int) -> str:
        self.has(end)
        return "\n".join(self._window[start - self._first : end - self._first])

    def is_taken(self, number: int) -> bool:
        return bool(self._taken[number - self._first])

    def take(self, number: int) -> None:
        self._taken[number - self._first] = True

    def _read_batch(self) -> bool:
        # Whole batches go through C loops, so that most of a big log never meets a line of Python.
        batch, size = [], 0
        for part in self._source:
            batch.append(part.removesuffix("\n").rstrip("\r"))
            if (size := size + len(part) + 1) >= _BATCH:
                break
        if not batch:
            return False
        text = _without_markup("\n".join(batch))
        lines = text.split("\n")
        if max(map(len, lines)) > limits.LINE_LENGTH:
            lines = [part for line in lines for part in _parts(line)]
            text = "\n".join(lines)
        cues = cues_by_line(text, self._cues)
        self._cued.extend(itertools.compress(enumerate(cues, self._first + len(self._window)), cues))
        self._window += lines
        self._taken += bytes(len(lines))
        return True


def _without_markup(text: str) -> str:
    if "\r" in text:
        # A progress bar ends its lines with CR alone.
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    for mark, pattern, replacement in _MARKUP:
        # One character is found many times faster than several.
        if mark[0] in text and mark in text:
            text = pattern.sub(replacement, text)
    return text.replace("\xa0", " ").replace("\ufeff", "").replace("\0", "")


def _parts(line: str) -> list[str]:
    """Cut a long line up from its end, since that is where a dying process writes."""
    ends = range(len(line), 0, -limits.LINE_LENGTH)
    return [line[max(end - limits.LINE_LENGTH, 0) : end] for end in reversed(ends)] or [""]


class Block:
    """The lines around an opening line, without their margin and without other processes' lines."""

    def __init__(self, log: Log, number: int, margin: str, is_announcement: Callable[[str], bool]) -> None:
        self._log = log
        self._opening = self._current = number
        self._length = 0
        self._shapes = _shapes(margin)
        # A handler starts its first line wherever the program left off, so its tag may stand after other text.
        tag = next(reversed(list(_WRITER.finditer(margin, max(len(margin) - _LONGEST_MARGIN, 0)))), None)
        self._tag_shapes = _shapes(margin[tag.start() :]) if tag else []
        #: This is the text that stands before the opening match.
        self.margin = margin
        #: This is the tag of the process that wrote the line, where a launcher added one.
        self.writer = _writer(margin) or (tag[0].strip() if tag else None)
        #: This tells whether a line announces a death in a known format, and so ends the trace above it.
        self.is_announcement = is_announcement
        #: This is the number of the last line that was taken.
        self.last = number
        self.cut_short = False

    def following(self, patience: int = 1) -> Iterator[str]:
        """Yield the lines after the last one taken, until `patience` of them in a row were not taken."""
        passed = foreign = 0
        number = self.last
        filler_due = spaced = self._is_spaced_below
        while passed < patience and foreign < _FOREIGN_LINES and self._log.has(number := number + 1):
            if number <= self.last:
                continue
            if number - self._opening > limits.TRACE_LINES or self._length > limits.TRACE_LENGTH:
                self.cut_short = True
                return
            line = self._log.line(number)
            self._length += len(line)
            if self._log.is_taken(number) or self._is_foreign(line):
                foreign += 1
                continue
            line, foreign = self._without_margin(line), 0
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

    @property
    def has_taken_lines(self) -> bool:
        return self.last > self._opening

    def take_if(self, pattern: re.Pattern[str], patience: int = 1) -> re.Match[str] | None:
        """Claim the first of the next `patience` lines that starts with `pattern`."""
        for line in self.following(patience):
            if match := pattern.match(line):
                self.take()
                return match
        return None

    def preceding(self) -> Iterator[str]:
        """Yield the lines before the opening one, nearest first, back to one that a format has taken."""
        filler_due = spaced = self.is_spaced(-1)
        for number in range(self._opening - 1, self._opening - _LOOK_BACK, -1):
            if not self._log.has(number):
                return
            if self._is_foreign(line := self._log.line(number)):
                continue
            if self._log.is_taken(number):
                return
            line = self._without_margin(line)
            if filler_due and not line:
                filler_due = False
                continue
            filler_due = spaced
            yield line

    def has_below(self, pattern: re.Pattern[str], reach: int) -> bool:
        """Tell quickly whether one of this writer's next lines may hold `pattern`, without removing any margin."""
        return self.writer is not None or bool(pattern.search(self._log.text(self.last + 1, self.last + 1 + 2 * reach)))

    def is_spaced(self, direction: int) -> bool:
        """Tell whether every other line is blank, as a paste into a mail or a form may leave it."""
        fillers = (self._opening + direction, self._opening + 3 * direction)
        return not any(self._log.has(number) and self._without_margin(self._log.line(number)) for number in fillers)

    @functools.cached_property
    def _is_spaced_below(self) -> bool:
        return self.is_spaced(1)

    def opens_line(self) -> bool:
        """Tell whether the margin is only a line prefix, and not the start of a sentence."""
        last = self.margin.split()[-1:]
        if not last or not self.margin.strip("> \t") or _TIME.search(last[0]) or _writer(last[0]):
            return True
        near = (self._opening + step for step in (-2, -1, 1, 2))
        lines = [self._log.line(number) for number in near if self._log.has(number)]
        # A neighbour that says the same thing proves nothing, as when "Status: Aborted" stands there twice.
        ending = self._log.line(self._opening)[len(self.margin) :]
        agreeing = (_agreement(self._shapes, line, 0)[0] for line in lines if not line.endswith(ending))
        return len(self._shapes) in agreeing

    def _is_foreign(self, line: str) -> bool:
        return self.writer is not None and _writer(line) not in (None, self.writer)

    def _without_margin(self, line: str) -> str:
        """Remove the margin, and also the indentation, which pasting into a web form loses anyway."""
        count, end = _agreement(self._shapes, line, 0)
        if self._tag_shapes and count < len(self._shapes):
            count, tag_end = _agreement(self._tag_shapes, line, end)
            end = tag_end if count == len(self._tag_shapes) else end
        return line[end:].strip()


def _writer(text: str) -> str | None:
    match = _WRITER.search(text, 0, 160)
    return match[0].strip() if match else None


@functools.lru_cache(maxsize=1024)
def _shape(word: str) -> str:
    return _VARYING.sub("0", word)


def _shapes(text: str) -> list[str]:
    return [_shape(word) for word in _WORD.findall(text[:_LONGEST_MARGIN].rstrip())]


def _agreement(shapes: list[str], line: str, end: int) -> tuple[int, int]:
    """Count the words of the line, from `end` on, that have these shapes, and say where they end."""
    for count, shape in enumerate(shapes):
        word = _WORD.match(line, end)
        if not word or _shape(word[1][:_LONGEST_MARGIN]) != shape:
            return count, end
        end = word.end()
    return len(shapes), end
