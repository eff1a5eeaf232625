"""Reads this plugin's printed report back from a terminal log, or from a JUnit file that carries no records.

Earlier releases wrote such files, and a tool that merges JUnit files may drop the records.
"""

from __future__ import annotations

import itertools
import re
from dataclasses import dataclass, replace

from ..analysis import analyse
from ..evidence import Evidence
from ..logs.frames import native
from ..logs.log import Block
from ..logs.pieces import Piece, Role, opens
from ..model import KINDS, Crash, Frame, Thread
from ..report.headline import headline, sentence

_TITLES = [*(headline(Crash(kind)) for kind in KINDS), "Deadlock"]
_SIGNALS = "SEGV BUS ABRT FPE ILL TRAP SYS KILL TERM XCPU XFSZ PIPE HUP INT QUIT ALRM USR"
_CUES = " ".join([*(f"SIG{name}" for name in _SIGNALS.split()), *(title.split()[0] for title in _TITLES)])
_HEADLINE = rf"\b(?:(SIG[A-Z]+\d?)|Exit with status (-?\d{{1,9}})|{'|'.join(_TITLES)})(?= in | at |: |$)"
# The reports of earlier releases call each panic Rust's.
_SENTENCES = (*(sentence(Crash(kind)).rstrip(".") for kind in KINDS), "Rust panic")
_PHASES = {
    "was starting": "startup",
    "collection": "collect",
    "setup": "setup",
    "teardown": "teardown",
    "shutdown": "exit",
}
_PHASE = re.compile(f"(?:while pytest|during|at) ({'|'.join(_PHASES)})")
_ADDRESS = re.compile(r" at 0x([0-9a-f]{1,16})\b")
_STATUS = re.compile(r"exited with status (-?\d{1,9})")
_LOCATION = re.compile(r"(.{1,1000}?):(\d{1,9})(?:   (.*))?$")
_LIBRARY = re.compile(r"(.+)\+0x([0-9a-f]{1,16})$")
_TEST = re.compile(r"_+ (?:ERROR (?:at \w+ of|collecting) )?(\S.{0,500}?) _+$")
_TABLE_ROW = re.compile(r"\d+  +(?:" + "|".join(KINDS) + r")\b|\S+\.py\b|and \d+ more|\(\w+\)")
_CRASHED_THREAD = re.compile(r"\w+ thread, innermost first$|Thread \d+ \((?:the test|main)\) waits ")
_NOT_MESSAGE = ("Faulting instruction: ", "Command: ", "Subtest: ", "Signature: ")
_NOT_FATAL = ("as a Python exception", "and the process went on")
_LONGEST = 2000
_READ_BACK = "This is read back from a printed report, which shortens names and leaves frames out."


@dataclass(frozen=True)
class Reported(Evidence):
    """Evidence that comes with the conclusions drawn from it, when more of it was at hand."""

    conclusions: Crash | None = None

    def crash(self, nodeid: str | None) -> Crash:
        told = self.conclusions
        assert told
        return replace(
            analyse(self, nodeid or told.nodeid),
            kind=told.kind,
            phase=told.phase,
            process=told.process,
            fault_access=told.fault_access,
            culprit=told.culprit,
            python_location=told.python_location,
            signature=told.signature,
        )


def _frame(line: str) -> Frame | None:
    name, *columns = (column.strip() for column in line.removeprefix("> ").split("   ") if column.strip())
    if line.startswith(("…", "arguments: ", "locals: ")):
        return None
    place = library = offset = None
    for column in columns:
        if found := _LIBRARY.match(column):
            library, offset = found[1], int(found[2], 16)
        elif _LOCATION.match(column):
            place = column
        elif column != "in no library":
            library = column
    frame = native(name, library=library, offset=offset, place=place)
    return replace(frame, language="python") if (frame.file or "").endswith((".py", ">")) else frame


def _stack(lines: list[str]) -> tuple[tuple[Frame, ...], Frame | None]:
    frames: list[Frame] = []
    culprit = None
    for above, line in itertools.pairwise(["", *lines]):
        # The culprit's line of source stands below it, and has no columns.
        if above.startswith("> ") and culprit and "   " not in line and not line.startswith("…"):
            if _frame(line):
                culprit = frames[-1] = replace(culprit, source=line)
        elif frame := _frame(line):
            frames.append(frame)
            culprit = frame if line.startswith("> ") else culprit
    return tuple(frames), culprit


def _message(title: str, below: list[str]) -> str:
    """Rebuild the message. Its first line ends the headline, and stands below too if clipped, and in release 0.1.0."""
    lines = [line for line in below if not line.startswith(_NOT_MESSAGE)]
    first = title.partition(": ")[2]
    if title.startswith("Deadlock"):
        first = first.partition(" (")[2].removesuffix(")")
    if first.endswith("…"):
        is_repeated = any(" ".join(line.split()).startswith(first[:-1]) for line in lines[:1])
    else:
        is_repeated = any(" ".join(line.split()) == first for line in lines[:1])
    return "\n".join(lines if is_repeated or not first else [first, *lines])


def _parse(title_line: re.Match[str], lines: list[str], test: str | None) -> Reported:
    cause, *paragraphs = (list(group) for filled, group in itertools.groupby(lines, bool) if filled)
    signature = lines[-1].removeprefix("Signature: ")
    phase, address, status = _PHASE.search(cause[0]), _ADDRESS.search(cause[0]), _STATUS.search(cause[0])
    told = Crash(
        kind=signature.partition(" ")[0],
        nodeid=test,
        phase=_PHASES[phase[1]] if phase else None,
        process="subprocess" if "in a subprocess" in cause[0] else None,
        signature=signature,
        fault_access="execute" if "function pointer" in cause[0] else None,
    )
    frames: tuple[Frame, ...] = ()
    for title, *body in paragraphs:
        if title.endswith((" was at", " was waiting at")) and body and (found := _LOCATION.match(body[0])):
            location = Frame("python", None, found[1], int(found[2]), source=found[3])
            phase_shown = "call" if title.startswith("The test") else told.phase
            told = replace(told, python_location=location, phase=phase_shown)
        elif not frames and _CRASHED_THREAD.match(title):
            frames, culprit = _stack(body)
            told = replace(told, culprit=culprit)
    exit_status = title_line[2] or (status and status[1])
    return Reported(
        kind=told.kind,
        fatal=not any(words in cause[0] for words in _NOT_FATAL),
        signal=title_line[1],
        exit_status=int(exit_status) if exit_status else None,
        message=_message(title_line.string[title_line.start() :], cause[1:]),
        fault_address=int(address[1], 16) if address else None,
        threads=(Thread(crashed=True, frames=frames),) if frames else (),
        notes=(_READ_BACK,) if frames else (),
        conclusions=told,
    )


@opens(_CUES, _HEADLINE)
def _report(match: re.Match[str], block: Block) -> Piece | None:
    lines: list[str] = []
    for line in block.following(_LONGEST):
        # Every report has its sentence on the second line, and only there.
        if line.startswith(_SENTENCES) and line.endswith("."):
            if len(lines) > 1 and re.match(_HEADLINE, lines[-1]):
                return None
        elif not lines:
            return None
        lines.append(line)
        if line.startswith("Signature: ") and line.split()[1] in KINDS:
            break
    else:
        return None
    heading = _TEST.match(next(filter(None, itertools.islice(block.preceding(), 4)), ""))
    for _ in zip(lines, block.following(), strict=False):
        block.take()
    if block.take_if(re.compile("Last output$"), 2):
        while block.take_if(re.compile(r"\|")):
            pass
    return Piece(Role.REPORT, _parse(match, lines, heading[1] if heading else None), is_own_report=True)


@opens("signature", r"count  signature and tests$")
def _table(match: re.Match[str], block: Block) -> Piece:
    """Pass over the closing table, since a signature may quote a message that would count as one more crash."""
    while block.take_if(_TABLE_ROW):
        pass
    return Piece(Role.CONTEXT, Evidence(), is_own_report=True)


@opens("CRASHED entry", r"\bCRASHED \S.{0,2000}? - |\bentry \d+, (?:signature|culprit|message) ['\"]")
def _mention(match: re.Match[str], block: Block) -> Piece:
    """Pass over a crash's announcement and a known list's entry, which may quote a message too."""
    return Piece(Role.CONTEXT, Evidence(), is_own_report=True)


OPENERS = (_report, _table, _mention)
