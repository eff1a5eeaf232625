"""Turns text into evidence: the traces and last words that native code prints, in a live process or a saved log.

`log` picks out the lines that are worth a look. Each is tried against the known `formats` and then against the
`shapes` that formats share. `reader` reads a piece from such a row, with the help of `traces`, `stacks` and
`frames`, and `records` joins the pieces that tell of one death.
"""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from ..evidence import Evidence
from ..model import Thread
from . import system_reports
from .formats import FORMATS
from .log import LINE_END, Block, Log, cues_by_line
from .messages import last_words
from .pieces import Opener, Proof, Role
from .records import Sighting, join
from .shapes import SHAPES
from .signals import windows_death

__all__ = ["read_python_stacks", "read_traces", "windows_death"]

_SILENT = (Role.STACK, Role.CONTEXT, Role.LOST)
OPENERS = (
    *system_reports.OPENERS,
    *(row.opener(announces=row.role not in _SILENT) for row in FORMATS),
    *(row.opener(announces=False) for row in SHAPES),
)
# What follows these is an error that is quoted, summed up or put in a comment, and not the error itself.
_QUOTED = re.compile(
    r"""["'`]$|^\s*(?:\*|//|/\*) +$"""
    r"|\b(?:FAILED|ERROR|XFAIL|SKIPPED) \S{1,300}\.py\b.{0,300} - |::error |##\[error\]SIG"
)
# A test's parameters may be any text. What the test prints comes after the closing bracket.
_TEST_ID = re.compile(
    r"(?:\.py::|___ |<Function )[\w:.]{1,300}\["
    r"(?:.{0,2000}?\](?= (?:PASSED|FAILED|SKIPPED|XFAIL|XPASS|ERROR)(?: |$)| _+$)|(?:[^\]]|\](?! )){0,2000}\]>?$)"
)


def read_traces(
    lines: Iterable[str], more_openers: Sequence[Opener] = (), *, saved: bool = False
) -> Iterator[Evidence]:
    """Yield one Evidence for each crash or native error, in order.

    `lines` is read once and never held whole. Each item is one line or several whole lines.

    A `saved` log is all that is known of its process, so weaker signs count too: a backtrace with no word of a death,
    a lost xdist worker, and a complaint in the line before an abort.
    """
    return join(_scanner((*more_openers, *OPENERS)).sightings(lines, saved), saved)


def read_python_stacks(dump: Iterable[str], stuck: bool) -> tuple[Thread, ...]:
    """Read the threads in faulthandler's output, which has no banner when it was asked for by a signal."""
    stacks = itertools.dropwhile(lambda line: "(most recent call first)" not in line, dump)
    banner = "Timeout (0:00:00)!" if stuck else "Fatal Python error: Aborted"
    return next((evidence.threads for evidence in read_traces([banner, *stacks])), ())


class _Scanner:
    """Finds the pieces in a log, trying on each line only the openers whose cues it holds."""

    def __init__(self, openers: tuple[Opener, ...]) -> None:
        self._openers = [(frozenset(opener.cues.encode().split()), opener) for opener in openers]
        self._cues = frozenset([LINE_END]).union(*(cues for cues, _ in self._openers))
        self._candidates = functools.lru_cache(maxsize=1024)(self._openers_for)

    def sightings(self, lines: Iterable[str], saved: bool) -> Iterator[Sighting]:
        log = Log(lines, self._cues)
        for number, line, cues in log.cued_lines():
            for opener in self._candidates(cues):
                if opener.needs not in line or not (match := opener.pattern.search(line)) or _is_quoted(match):
                    continue
                block = Block(log, number, line[: match.start()], self._is_announcement)
                if piece := opener.read(match, block):
                    # A weak piece may come to nothing, and its line may yet be the last words before an abort.
                    if piece.proof is Proof.FIRM or piece.evidence.frames:
                        log.take(number)
                    words = last_words(piece, block) if saved else None
                    spacing = 2 if block.is_spaced(-1) else 1
                    yield Sighting(piece, opener, block.writer, number, block.last, block.cut_short, spacing, words)
                    break

    def _openers_for(self, found: bytes) -> list[Opener]:
        words = set(found.split())
        return [opener for cues, opener in self._openers if cues & words]

    def _is_announcement(self, line: str) -> bool:
        openers = self._candidates(cues_by_line(line, self._cues)[0])
        matches = (opener.pattern.search(line) for opener in openers if opener.announces and opener.needs in line)
        return any(match and not _is_quoted(match) for match in matches)


_scanner = functools.lru_cache(maxsize=4)(_Scanner)


def _is_quoted(match: re.Match[str]) -> bool:
    test = _TEST_ID.search(match.string)
    is_parameter = test and test.start() < match.start() < test.end()
    return bool(is_parameter or _QUOTED.search(match.string, max(match.start() - 700, 0), match.start()))
