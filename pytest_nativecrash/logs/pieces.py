"""What a format is, and what it gives back."""

from __future__ import annotations

import enum
import re
from collections.abc import Callable
from dataclasses import dataclass

from ..evidence import Evidence
from .log import Block


class Role(enum.Enum):
    """What a piece says about where one death ends and the next begins. See `records`."""

    #: Last words, which may be printed again as the error is thrown on.
    MESSAGE = enum.auto()
    #: A native error that arrived as a Python exception.
    RAISED = enum.auto()
    #: What a runtime adds as it goes down. An earlier message says more.
    AFTERWORD = enum.auto()
    #: A handler or a debugger announces a signal.
    BANNER = enum.auto()
    #: A tool's whole report of one error.
    REPORT = enum.auto()
    #: Frames that belong to the message or banner before them.
    STACK = enum.auto()
    #: A debugger's look at a core file, or a backtrace without its banner.
    DUMP = enum.auto()
    #: A shell or a launcher says how the process ended.
    OBITUARY = enum.auto()
    #: xdist says that a worker is gone.
    LOST = enum.auto()
    #: A warning that bears on a later crash.
    CONTEXT = enum.auto()


@dataclass(frozen=True)
class Piece:
    role: Role
    evidence: Evidence
    #: For a STACK: it shows a signal handler at work, so it cannot be where an error was thrown.
    from_handler: bool = False
    #: For RAISED: it was raised while another exception was being handled.
    chained: bool = False
    #: The process and thread ids that it names. Pieces that share one tell of one death.
    pids: frozenset[int] = frozenset()
    #: The handler that speaks goes on to call abort() or exit(), and so may die a second time.
    may_abort: bool = False
    #: It is printed straight after the process's own output, so the line before it may say why.
    follows_output: bool = False
    #: The xdist worker that it is about.
    worker: str | None = None
    #: This plugin printed it, and so has told of every worker that was lost.
    is_own_report: bool = False


Reader = Callable[[re.Match[str], Block], Piece | None]


@dataclass(frozen=True, eq=False)
class Opener:
    """The first line of something that a format can read.

    `pattern` is tried only on lines that hold one of the words in `cues`, which is what makes a big
    log quick. A word is a whole run of letters, `#` and `@`. Whatever stands before the match is taken for
    the log's line prefix. `read` returns None to decline the line.
    """

    cues: str
    pattern: re.Pattern[str]
    read: Reader
    #: For a cue that is a common word: a text that the line must hold too.
    needs: str = ""


def opens(cues: str, pattern: str, needs: str = "") -> Callable[[Reader], Opener]:
    return lambda read: Opener(cues, re.compile(pattern), read, needs)
