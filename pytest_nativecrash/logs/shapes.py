"""The shapes that formats share, by which one that is not in the table is read.

Nearly every program announces its death with a signal's name or number, or with words such as "assertion", "panic"
and "fatal", and prints one frame a line. But so do source files, manuals and tests that pass. So a shape needs more
proof than a known format: frames below it, a second piece that tells of the same death, or a detail that only a real
event has.
"""

from __future__ import annotations

import itertools
import re
from dataclasses import replace

from ..evidence import Evidence
from . import quirks, signals
from .formats import APPLE, COREDUMP, DEBUGGER, PYTHON_DUMP
from .log import Block
from .messages import SOURCE_PLACE, raised_above
from .pieces import Piece, Proof, Role
from .reader import Fields, Format
from .stacks import Start
from .traces import STACK_HEADING, Layout

# These mark a line as source code or as a comment in it.
_CODE = (
    r"^\s*(?://|/\*|\* |#\s*(?:define|if|include)|(?:if|case|def|return|assert|raise|print)\b)"
    r"|[;{\\]$|%[sdu]|(?<!\] )\{\w*\}|`{2}"
)
# These mark a line as somebody's sentence about what may happen, or about what has been mended.
_PROSE = (
    r"\b(?:I|[Ww]e|[Yy]ou|[Mm]y|[Ii]f|[Ww]hen|[Ww]hy|may|might|can|could|would|should"
    r"|in an?|[Ff]ix\w*|[Aa]void\w*)\b(?![-/_.']\w)"
)
_ROUTINE = r"\b(?:PASS(?:ED)?|SKIPPED|XFAIL|[Ii]nstall\w+|[Rr]egister\w+|[Ii]gnor\w+|[Ee]xpected signal)\b|\.\.\. ok$"
_MILD = r"(?i:\bwarn(?:ing)?\b)|-CRITICAL|: (?:error|note): |static.assert|\w(?:Error|Exception): "

_ARRIVED = re.compile(
    r"(?i)\b(?:received|caught|got|fatal|handling|unhandled|encountered|detected|deadly|occurred|(?-i:BUG))\b"
)
_ENDED = re.compile(r"(?i)\b(?:died|killed|terminated|exited|crashed|aborted|failed|sent|exit signal|Exception:)")
# A process id, an address, or a signal's number together with its name is seldom made up.
_PARTICULAR = re.compile(
    r"(?i:\b(?:pid|process|worker|child|rank))[ :=(]{1,3}\d|0x[0-9a-f]{4}|\d\d:\d\d:\d\d|\d[ :,(]{1,3}S(?:IG|eg)|\*\*\*"
)
_HANDLERS_WORDS = re.compile(r"(?<![a-z] )\b(?:Caught|Received|Got|Fatal|Unhandled) (?:an? |fatal |deadly |signal )?$")
_SOURCE_PLACE = re.compile(rf"(?<![^\s:|>(\['\"]){SOURCE_PLACE}")
_LATER_FRAME = re.compile(r"(?:^|[ (\[#])[1-9]\d{0,2}[\])]? +$")
_LEADING_WORDS = re.compile(r"(?<!\S)(?:[A-Za-z][\w-]{1,30} ){1,8}$")
_REACH = 400
_LAST_LINES = 3


def _ends_log(block: Block) -> bool:
    """Tell whether hardly anything was printed after this, as after a process's last words."""
    return len(list(itertools.islice(filter(None, block.following(20)), _LAST_LINES + 1))) <= _LAST_LINES


def _has_stack(piece: Piece) -> bool:
    frames = piece.evidence.frames
    return any(frame.library or (frame.function and (len(frames) > 1 or piece.from_handler)) for frame in frames)


def _place_near(line: str, block: Block) -> re.Match[str] | None:
    return _SOURCE_PLACE.search(line, max(len(block.margin) - _REACH, 0), len(block.margin) + _REACH)


def _sentence(line: str, block: Block) -> str:
    """Return the message, which starts at a source file or at the plain words before the telling one."""
    start = len(block.margin)
    lead = (_place_near(line, block), _LEADING_WORDS.search(line, max(start - _REACH, 0), start))
    return line[min([start, *(match.start() for match in lead if match)]) :]


def _judge_signal(piece: Piece, fields: Fields, block: Block) -> Piece | None:
    line = fields["line"]
    if _has_stack(piece):
        return replace(piece, proof=Proof.WEAK)
    if line.strip() == piece.evidence.signal and _ends_log(block):
        return replace(piece, proof=Proof.WEAK, follows_output=True)
    arrived, ended = _ARRIVED.search(line), _ENDED.search(line)
    if not (arrived or ended):
        return replace(piece, proof=Proof.UNCONFIRMED) if "0x" in line else None
    is_spelled_twice = len(re.findall(signals.MENTION, line)) > 1
    is_event = (
        is_spelled_twice or _PARTICULAR.search(line) or _HANDLERS_WORDS.search(block.margin[-40:]) or _ends_log(block)
    )
    return replace(
        piece, role=Role.BANNER if arrived else Role.EXIT, proof=Proof.WEAK if is_event else Proof.UNCONFIRMED
    )


def _judge_status(piece: Piece, fields: Fields, block: Block) -> Piece:
    return replace(piece, proof=Proof.WEAK)


def _judge_check(piece: Piece, fields: Fields, block: Block) -> Piece:
    is_particular = _place_near(fields["line"], block) or (block.opens_line() and fields["text"][0].isupper())
    is_event = _has_stack(piece) or "form" in fields or (is_particular and _ends_log(block))
    more = (piece.evidence.message or "").removeprefix(fields["text"])
    evidence = replace(piece.evidence, message=_sentence(fields["line"], block) + more)
    return replace(piece, evidence=evidence, proof=Proof.WEAK if is_event else Proof.UNCONFIRMED)


def _judge_fatal(piece: Piece, fields: Fields, block: Block) -> Piece | None:
    """Compilers and git say "fatal" too, so the word counts only above a stack."""
    if not _has_stack(piece):
        return None
    word = fields["text"][:12].lower()
    kind = "panic" if "panic" in word else "uncaught-exception" if word.startswith("un") else "unknown"
    evidence = replace(piece.evidence, kind=piece.evidence.kind or kind, message=_sentence(fields["line"], block))
    return replace(piece, evidence=evidence, proof=Proof.WEAK)


def _judge_stack(piece: Piece, fields: Fields, block: Block) -> Piece | None:
    """Place a stack that came without an announcement. It may be part of the text of a Python exception."""
    frames = piece.evidence.frames
    if not frames:
        return piece if block.has_taken_lines else None
    if not _has_stack(piece):
        piece = replace(piece, proof=Proof.UNCONFIRMED)
    if "rust" in fields:
        return quirks.rust(piece, fields, block)
    if any("c10::Error::" in (frame.function or "") for frame in frames[:6]):
        piece = replace(piece, evidence=replace(piece.evidence, kind="check-failed"))
    return (not (piece.from_handler or piece.evidence.signal) and raised_above(piece, block)) or piece


def _judge_symbol_lines(piece: Piece, fields: Fields, block: Block) -> Piece | None:
    """The rest of a trace that has lost its inner end would blame a caller, and one line alone may be anything."""
    if _LATER_FRAME.search(block.margin[-12:]) or next(block.preceding(), "").endswith("]"):
        return Piece(Role.CONTEXT, Evidence())
    return _judge_stack(piece, fields, block) if len(piece.evidence.frames) > 1 or piece.from_handler else None


def _judge_dump(piece: Piece, fields: Fields, block: Block) -> Piece | None:
    """One frame alone may be a quotation, and Python's threads without a current one are a dump that was asked for."""
    if piece.evidence.has_native_frames and not (_has_stack(piece) or piece.evidence.signal):
        return replace(piece, proof=Proof.UNCONFIRMED)
    if piece.evidence.frames or (piece.evidence.threads and not piece.evidence.has_python):
        return piece
    return Piece(Role.CONTEXT, Evidence()) if piece.evidence.threads else None


def _stack(cues: str, first_frame: str, needs: str = "") -> Format:
    return Format(
        "stack",
        cues,
        first_frame,
        None,
        Role.STACK,
        Layout(),
        needs,
        is_first_frame=True,
        may_survive=True,
        amend=_judge_stack,
    )


def _dump(cues: str, first_line: str, layout: Layout, needs: str = "") -> Format:
    return replace(_stack(cues, first_line, needs), role=Role.DUMP, layout=layout, amend=_judge_dump)


_BELOW_WORDS = Layout(Start.CALL, patience=8)
# Some libraries print a failed check as a form, with one field on each line.
_BELOW_CHECK = replace(
    _BELOW_WORDS,
    details=(r"(?P<more>(?:(?P<form>File)|Line|Expr(?:ession)?|Function|Condition|Explanation|Message) *: \S.*)",),
)
# This is a frame as glibc's backtrace_symbols() prints it.
_SYMBOL_LINE = r"[^\s(>|:\]]{1,500}\([^\s()]{0,2000}\) ?\[0x\w{4,16}\].*"
_NOT_AN_EVENT = f"{_CODE}|{_ROUTINE}"

# fmt: off
#: Stacks come before announcements, since a frame may hold any word.
SHAPES = (
    _dump("first", r"(?:Current t|T)hread 0x\w{1,16}(?: \[.{0,64}\])? \(most recent call first\)", PYTHON_DUMP, "0x"),
    _dump("Binary", r'Binary file "[^"]{1,1000}", at .{1,2000}\]$', replace(PYTHON_DUMP, start=Start.UNKNOWN)),
    _dump("LWP process", r"Thread [\d.]{1,9} \((?:Thread|LWP|process).{0,200}:$", DEBUGGER, "Thread "),
    _dump("Stack", r"Stack trace of thread \d{1,9}:", COREDUMP),
    _dump("Thread", r"Thread \d{1,9}(?: Crashed)?:(?::.{0,100})?$", replace(APPLE, patience=20), ":"),
    _dump("dylib so Python", r"(?<![^\s>|:])0\s+[\w+.?-]{1,200}\s+0x[0-9a-f]{8}.*",
          replace(APPLE, start=Start.UNKNOWN, patience=4), "0x"),
    _stack("frame", r"frame #0: (?!0x).+", "#0"),
    _dump("#", r"(?:[*-] )?(?:frame )?#00?:? +(?:0x[0-9a-f]{4}|pc |"
          r"\S.{0,2000}?\((?:\w+=|[^()]{0,500}\) (?:at|from) )).*", DEBUGGER, "#0"),
    _stack("bt", r"\[bt\] \(\d.*"),
    _stack("@", r"(?<!PC: )@ {2,}0x[0-9a-f]{6,16} +\S.*", "@  "),
    replace(_stack("so", rf"(?<![^\s>|:\]])0:? +{_SYMBOL_LINE}", "[0x"), amend=_judge_symbol_lines),
    replace(_stack("so", rf"(?<![^\s>|:\]])(?:\[ 0\] )?{_SYMBOL_LINE}", "[0x"), amend=_judge_symbol_lines),
    Format("signal", signals.MENTION_CUES, rf"(?P<signal>{signals.MENTION}.{{0,200}})", role=Role.BANNER,
           layout=Layout(patience=12),
           unless=rf"{_NOT_AN_EVENT}|{_PROSE}|SIGKILL|(?i:signal)\W{{1,3}}9\b",
           may_abort=True, may_survive=True, amend=_judge_signal),
    # Python's multiprocessing, and the launchers that are built on it, give a signal as a negative exit code.
    Format("signal", "exited died exitcode exit",
           r"(?:died|exit)[a-z ]{0,25}(?:code|status) {0,3}[:=]? ?\(?-(?P<signal>11|[4678])\b(?!\.\d)",
           role=Role.EXIT, needs="-", unless=f"{_NOT_AN_EVENT}|{_PROSE}", amend=_judge_status),
    # A shell adds 128 to the signal's number. Such a code is an ordinary number too, so it must end the sentence.
    Format("signal", "exited Exited died sent failed",
           r"(?:(?:died|exited|sent|failed with exit)[a-z ]{0,25}(?:code|status):? |Exited (?=\())"
           r"\(?(?P<signal>13[24569])(?:\)|[.!]?$)",
           role=Role.EXIT, needs="13", unless=f"{_NOT_AN_EVENT}|{_PROSE}", amend=_judge_status),
    Format("status", "EXCEPTION STATUS", r"\b(?:Exception ?[Cc]ode|Error) *: +(?P<status>(?:EXCEPTION|STATUS)_[A-Z_]+)",
           role=Role.BANNER, unless=_NOT_AN_EVENT, amend=_judge_status,
           layout=Layout(frames="(?!)", details=(r"(?:Exception )?Module *: +(?P<library>\S+)$",))),
    Format("check", "Assertion assertion ASSERTION Assert assert ASSERT Check CHECK DCHECK Invariant Precondition",
           r"\b(?:\w{0,30}(?:(?i:assert(?:ion)?)|CHECK\w{0,5})|Check(?= failed:)|Invariant|Precondition)\b"
           r".{0,300}?(?i:fail(?:ed|ure)\b|violat).*|\b(?i:failed assertion)\b.*", "check-failed", layout=_BELOW_CHECK,
           unless=f"{_NOT_AN_EVENT}|{_MILD}", may_survive=True, amend=_judge_check),
    Format("fatal", "fatal Fatal FATAL panic Panic PANIC panicked Uncaught uncaught Unhandled UNREACHABLE severe",
           r"(?<![\w<])(?:[A-Z]{1,8}_)?"
           r"(?i:fatal|panic(?:ked)?|un(?:caught|handled) exception|unreachable|severe(?= \(\d))\b.*",
           layout=_BELOW_WORDS, unless=_NOT_AN_EVENT, has_vague_kind=True, needs_frames=True, may_survive=True,
           amend=_judge_fatal),
    # A sentence below the heading shows that the frames after it are somebody else's.
    Format("stack", "backtrace Backtrace BACKTRACE trace Trace TRACE stacktrace Stacktrace StackTrace dump "
           "CapturedTraceback", rf"(?P<rust>stack backtrace:$)|\b{STACK_HEADING}\b(?:.{{0,60}}|.{{0,300}}:)$",
           role=Role.STACK, unless=_CODE, is_first_frame=True, needs_frames=True, may_survive=True, amend=_judge_stack,
           layout=Layout(patience=3, frames="(?!0x)", ends=r"(?!(?i:stack|back|call))(?:[A-Za-z]+:? ){3}")),
)
# fmt: on
