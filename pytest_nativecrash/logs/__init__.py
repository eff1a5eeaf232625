"""Text to evidence: the traces and last words that native code prints.

`log` finds the lines worth a look, each file in `formats` turns what it knows into a piece, and
`records` joins the pieces that tell of one death.
"""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from ..evidence import Evidence
from ..model import Thread
from .formats import OPENERS
from .last_words import last_words
from .log import Log
from .ntstatus import windows_death
from .pieces import Opener
from .records import Sighting, join

__all__ = ["read_python_stacks", "read_traces", "windows_death"]

# What follows these is an error quoted or summed up, and not the error itself.
_ECHO = re.compile(r"""["']$|\b(?:FAILED|ERROR|XFAIL|SKIPPED) \S{1,300}\.py\b.{0,300} - |::error |##\[error\]SIG""")


def read_traces(
    lines: Iterable[str], more_openers: Sequence[Opener] = (), *, saved: bool = False
) -> Iterator[Evidence]:
    """One Evidence for each crash or native error, in order.

    `lines` is read once and never held whole. Each item is one line or several whole lines.

    A `saved` log is all that is known of its process, so weaker signs count too: a backtrace with no
    word of a death, a lost xdist worker, and a complaint in the line before an abort.
    """
    return join(_sightings(lines, (*more_openers, *OPENERS), saved), saved)


def read_python_stacks(dump: Iterable[str], stuck: bool) -> tuple[Thread, ...]:
    """The threads in faulthandler's output, which has no banner when it was asked for by a signal."""
    stacks = itertools.dropwhile(lambda line: "(most recent call first)" not in line, dump)
    banner = "Timeout (0:00:00)!" if stuck else "Fatal Python error: Aborted"
    return next((evidence.threads for evidence in read_traces([banner, *stacks])), ())


def _sightings(lines: Iterable[str], openers: tuple[Opener, ...], saved: bool) -> Iterator[Sighting]:
    cued = [(frozenset(opener.cues.encode().split()), opener) for opener in openers]

    @functools.lru_cache(maxsize=1024)
    def candidates(cues: frozenset[bytes]) -> list[Opener]:
        return [opener for wanted, opener in cued if wanted & cues]

    log = Log(lines, frozenset().union(*(wanted for wanted, _ in cued)))
    for number, line, cues in log.cued_lines():
        for opener in candidates(cues):
            match = opener.needs in line and opener.pattern.search(line)
            if not match or _ECHO.search(line, max(match.start() - 700, 0), match.start()):
                continue
            block = log.block(number, line[: match.start()])
            if piece := opener.read(match, block):
                block.close()
                unexplained = saved and piece.follows_output and piece.evidence.signal == "SIGABRT"
                words = last_words(block) if unexplained else None
                spacing = 2 if block.is_spaced(-1) else 1
                yield Sighting(piece, opener, block.writer, number, block.last, block.cut_short, spacing, words)
                break
