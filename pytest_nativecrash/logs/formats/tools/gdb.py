"""gdb transcripts, live or of a core file, however they were wrapped and paged."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator

from ....evidence import Evidence
from ....model import Frame
from ... import signals
from ...backtraces import Backtraces
from ...frames import Stack, native, with_python
from ...log import Block
from ...pieces import Piece, Role, opens
from ...tracebacks import python_frame

# In a narrow terminal, only the end of the prompt is shown.
_PAGER = re.compile(
    r"-{2,3} ?Type (?:<(?:return|RET)> *)?(?:to continue|for more),.{0,60}?-{2,3}\w{0,4}"
    r"|^<.{0,70} paging--\w?"
)
_NUMBERED = re.compile(r"#(\d{1,7}) +(.*)")
_ADDRESS = re.compile(r"0x[0-9a-f]{1,16} in ")
_ARGUMENTS = re.compile(r" ?\( ?[\w#.$]{1,200}(?:@entry)?=| \((?:\.\.\.)?\)$")
_WHERE = re.compile(r"(?<=\)) (at|from) (\S(?:[^()]|\(\w+\)){0,1000})$")
_HEADING = re.compile(r'Thread (?:\d+\.)?(\d{1,9}) \((?:Thread|LWP|process)[^"]{0,100}(?:"(.{0,64})")?\)?:$')
_SWITCH = re.compile(r"\[(?:Switching to thread|(Current) thread is) (?:\d+\.)?(\d{1,9}) ")
_LWP = re.compile(r"\bLWP (\d+)")
_ENDS_SESSION = re.compile(
    r"(?:Program|Thread .{1,80}) (?:received|terminated with) signal|Continuing\.|Starting program"
    r"|\[Inferior |.{0,80}Sanitizer: "
)
_BREAKS_FRAME = re.compile(r"#\d+ |\(gdb\)|Thread \d|\d+\s|\[|$")
_SIGNAL_ARGUMENT = re.compile(
    r"(?i:raise|kill\w{0,20}|handle\w{0,20}|fatal_error) \([^()]{0,100}?\bsig(?:no|num|nal)?=(?:\w+@entry=)?(\d{1,2})\b"
)
_WRAPPED_LINES = 200
_PATIENCE = 200


def _frame(text: str) -> Frame | None:
    if address := _ADDRESS.match(text):
        text = text[address.end() :]
    if text.startswith("<signal handler called>"):
        return native("<signal handler called>")
    where = _WHERE.search(text, max(len(text) - 1100, 0))
    arguments = _ARGUMENTS.search(text[: where.start()] if where else text)
    if not arguments:
        return None
    symbol = text[: arguments.start()]
    # Without debug information for a library, gdb 10 and later say "at" for it too.
    if where and where[1] == "at" and where[2].rpartition(":")[2].isdecimal():
        return native(symbol, place=where[2])
    return native(symbol, library=where[2] if where else None)


def _goes_on(parts: list[str], line: str) -> bool:
    tail = " ".join(parts[-3:])[-1100:]
    if len(parts) > _WRAPPED_LINES or _WHERE.search(tail) or tail.endswith("called>"):
        return False
    return line.startswith(("at ", "from ", "()")) or not (tail.endswith(")") or _BREAKS_FRAME.match(line))


def _joined(parts: list[str]) -> str:
    """gdb wraps between words; the terminal and the pager cut anywhere."""
    text = parts[0]
    for part in parts[1:]:
        between_words = text.endswith((",", " in", " at", " from")) or part.startswith(("at ", "from ", "("))
        text += " " * between_words + part
    return text


def _unwrapped(block: Block, first: str) -> Iterator[str]:
    """The transcript without pager prompts, and with each frame on one line."""
    parts = [first] if first else []
    stop_frame_due = not first
    for raw in block.following(_PATIENCE):
        line = _PAGER.sub("", raw) if "--" in raw else raw
        if _ENDS_SESSION.match(line):
            break
        if raw and not line:
            continue
        if parts and _goes_on(parts, line):
            parts.append(line)
            block.take()
            continue
        if parts:
            yield _joined(parts)
            parts = []
        if stop_frame_due and line and not line.startswith("["):
            # Where the program stopped is printed like frame 0, but without its number.
            stop_frame_due = False
            if _ADDRESS.match(line) or (_ARGUMENTS.search(line) and not _BREAKS_FRAME.match(line)):
                line = f"#0 {line}"
        if _NUMBERED.match(line):
            parts = [line]
            block.take()
        else:
            yield line
    if parts:
        yield _joined(parts)


def _read_session(block: Block, evidence: Evidence, threads: Backtraces, first: str = "") -> Evidence:
    selected, stopped_lwp = threads.current, None
    python, in_py_bt = Stack(), False
    for line in _unwrapped(block, first):
        if numbered := _NUMBERED.match(line):
            threads.add(_frame(numbered[2]), int(numbered[1]))
            if "sig" in line and (said := _SIGNAL_ARGUMENT.search(line)) and (signal := signals.named(said[1])):
                threads.signals[threads.current] = signal
        elif heading := _HEADING.match(line):
            number, lwp = int(heading[1]), _LWP.search(line)
            if lwp and lwp[1] == stopped_lwp:
                threads.name_crashed(selected := number)
            threads.current, threads.names[number], in_py_bt = number, heading[2], False
        elif switch := _SWITCH.match(line):
            if switch[1]:
                threads.name_crashed(int(switch[2]))
            threads.current = selected = int(switch[2])
        elif line.startswith("[Switching to Thread") and not stopped_lwp and (lwp := _LWP.search(line)):
            stopped_lwp = lwp[1]
            if threads.crashed == 1:
                # Old releases give no number for the thread, only its LWP.
                threads.crashed = threads.current = selected = None
        elif line.startswith("(gdb)"):
            # `thread apply` leaves the selected thread as it was.
            threads.current, in_py_bt = selected, False
        elif line.startswith("Traceback (most recent call first)"):
            in_py_bt = threads.current == threads.crashed and not python.frames
        elif in_py_bt and (frame := python_frame(line)):
            python.add(frame)
            block.take()
    return with_python(threads.onto(evidence), python.frames)


@opens(
    f"{signals.NAME_CUES} SIGINT SIGTERM SIGSTOP SIGPIPE EXC",
    r'(?:Program|Thread (?:\d+\.)?(\d{1,9})(?: "(.{0,64})")?) received signal (\w+), ',
)
def _stopped(match: re.Match[str], block: Block) -> Piece:
    threads = Backtraces(int(match[1] or 1))
    threads.names[threads.crashed] = match[2]
    signal = "SIGSEGV" if match[3] == "EXC_BAD_ACCESS" else signals.named(match[3])
    evidence = _read_session(block, Evidence(signal=signal), threads)
    # The stack at a Ctrl-C is read only so that it is not taken for that of an earlier crash.
    return Piece(Role.BANNER, evidence, follows_output=True) if signal else Piece(Role.CONTEXT, Evidence())


@opens("terminated", r"Program terminated with signal \w+, ([^.]{1,40})")
def _core(match: re.Match[str], block: Block) -> Piece | None:
    if not (signal := signals.named(match[1])):
        return None
    evidence = _read_session(block, Evidence(signal=signal), Backtraces(1))
    return Piece(Role.DUMP if evidence.threads else Role.OBITUARY, evidence)


@opens("#", r"#0 +\S.*")
def _backtrace(match: re.Match[str], block: Block) -> Piece | None:
    """A backtrace that was pasted without the line that names the signal."""
    if not (_ARGUMENTS.search(match[0]) or re.match(r"#0 +0x0[0-9a-f]{15} in ", match[0])):
        return None
    threads = Backtraces(None)
    for line in itertools.islice(block.preceding(), 1):
        if heading := _HEADING.match(line):
            threads.current = int(heading[1])
    return Piece(Role.DUMP, _read_session(block, Evidence(), threads, _PAGER.sub("", match[0])))


OPENERS = (_stopped, _core, _backtrace)
