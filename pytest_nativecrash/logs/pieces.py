"""The pieces that are found in a log, and the openers that find them."""

from __future__ import annotations

import enum
import functools
import re
from collections.abc import Callable
from dataclasses import dataclass

from ..evidence import Evidence
from .log import Block


class Role(enum.Enum):
    """What a piece says about where one death ends and the next begins. `records` draws the conclusions."""

    #: These are last words, which may be printed again as the error is thrown on.
    MESSAGE = enum.auto()
    #: A native error arrived as a Python exception.
    RAISED = enum.auto()
    #: A runtime adds this as it goes down. An earlier message says more.
    AFTERWORD = enum.auto()
    #: A handler or a debugger announces a signal.
    BANNER = enum.auto()
    #: A tool gives its whole report of one error.
    REPORT = enum.auto()
    #: These frames belong to the message or the banner before them.
    STACK = enum.auto()
    #: A debugger or the system looks at the dead process, or a backtrace was pasted without its banner.
    DUMP = enum.auto()
    #: A shell or a launcher says how the process ended.
    EXIT = enum.auto()
    #: xdist says that a worker is gone.
    LOST = enum.auto()
    #: This is no death. It may hold a warning that bears on a later one.
    CONTEXT = enum.auto()
    #: pytest begins a run.
    RUN_STARTED = enum.auto()
    #: pytest sums up a run, so its process has outlived whatever it printed before.
    RUN_ENDED = enum.auto()


class Proof(enum.Enum):
    """How far a piece can be trusted to show a death."""

    #: It is in a known format.
    FIRM = enum.auto()
    #: It only has the shape of a death. Close to another crash and without frames, it is taken to be about that one.
    WEAK = enum.auto()
    #: It is weak, and counts only if another piece tells of the same death straight away.
    UNCONFIRMED = enum.auto()


@dataclass(frozen=True)
class Piece:
    """What one speaker, such as a library, a signal handler or a shell, says about a death."""

    role: Role
    evidence: Evidence
    proof: Proof = Proof.FIRM
    #: Its stack shows a signal handler at work, so that cannot be where an error was thrown.
    from_handler: bool = False
    #: It was raised while another exception was being handled.
    chained: bool = False
    #: These are the process and thread ids that it names. Pieces that share one tell of one death.
    pids: frozenset[int] = frozenset()
    #: The handler that speaks goes on to call abort() or exit(), and so may die a second time.
    may_abort: bool = False
    #: A process may print this and live on.
    may_survive: bool = False
    #: It is printed straight after the process's own output, so the line before it may say why.
    follows_output: bool = False
    #: This is the xdist worker that it is about.
    worker: str | None = None
    #: This plugin printed it, and so has told of every worker that was lost.
    is_own_report: bool = False


Reader = Callable[[re.Match[str], Block], Piece | None]


@dataclass(frozen=True, eq=False)
class Opener:
    """Recognises the first line of a piece, and reads the piece.

    The pattern is tried only on lines that hold one of the words in `cues`, which is what makes a big log quick. A
    word is a whole run of letters, `#` and `@`. Whatever stands before the match is taken for the log's line prefix.
    `read` returns None to decline the line.
    """

    cues: str
    source: str
    read: Reader
    #: Where a cue is a common word, the line must hold this text too.
    needs: str = ""
    #: Its line announces a death, and so cannot belong to the trace above it.
    announces: bool = False

    @functools.cached_property
    def pattern(self) -> re.Pattern[str]:
        """Most logs need few of the patterns, so each is compiled when it is first used."""
        return re.compile(self.source)


def opens(cues: str, pattern: str, needs: str = "") -> Callable[[Reader], Opener]:
    """Turn a function into the opener of a format that needs code of its own."""
    return lambda read: Opener(cues, pattern, read, needs)
