"""UCX, which MPI, NCCL and RAPIDS load: its signal handler, its fatal errors, and the backtrace of each."""

from __future__ import annotations

import re

from ....evidence import Evidence
from ....model import Frame
from ... import signals
from ...frames import BESIDE_TRAMPOLINE, Stack, native, past_trampoline, past_unnamed_trampoline
from ...log import Block
from ...pieces import Piece, Role, opens
from ...symbol_lines import symbol_line

# host, pid, the thread's number, and its id in newer releases
_TAG = r"\[[\w.-]{1,64}: *(\d{1,9}) *: *\w{1,4}(?:: *(\d{1,9}))? *\] +"
_NUMBERED = re.compile(r"(\d{1,4}) +(\S.*)")
# As it is printed when UCX was built with libbfd.
_WITH_SOURCE = re.compile(r"0x[0-9a-f]{16} (.+)\(\) +((?:\S.{0,1000})?:\d+)$")
_OWN = re.compile(r"ucs_(?:handle_error|debug_|error_|fatal_error|log_)")
_REPORTS_ERROR = re.compile(r"ucs_(?:fatal_error|log_)")
_HANDLER_DEPTH = 6
_NEAREST = "UCX names a frame that has no source file after the nearest exported function, which may be another."


def _ids(match: re.Match[str]) -> frozenset[int]:
    return frozenset(int(number) for number in (match[1], match[2]) if number)


def _frame(text: str) -> Frame | None:
    if match := _WITH_SOURCE.match(text):
        return native(match[1], place=match[2])
    return symbol_line(text)


def _is_machinery(frame: Frame) -> bool:
    name = frame.function or ""
    if frame.library:
        return "libucs." in frame.library and (not name or bool(_OWN.match(name)))
    return bool(_OWN.match(name) or BESIDE_TRAMPOLINE.match(name))


@opens(
    "Caught", rf"{_TAG}Caught signal \d+ \(({signals.DESCRIPTION})(?:.{{0,100}} at address (0x[0-9a-f]{{1,16}}|\(nil))?"
)
def _signal(match: re.Match[str], block: Block) -> Piece:
    signal = signals.named(match[3])
    # A signal that the kernel or a process sent has no address, whatever is printed.
    known = match[4] and signal in ("SIGSEGV", "SIGBUS") and not re.search(r"[Ss]ent by|tkill|kill\(", match[0])
    address = int(match[4].replace("(nil", "0"), 16) if known else None
    return Piece(Role.BANNER, Evidence(signal=signal, fault_address=address), pids=_ids(match))


@opens("Fatal Assertion", rf"{_TAG}(\S{{1,200}}:\d+) +((?:Fatal:|Assertion) .+)")
def _fatal(match: re.Match[str], block: Block) -> Piece:
    return Piece(Role.MESSAGE, Evidence(kind="check-failed", message=f"{match[3]}: {match[4]}"), pids=_ids(match))


@opens("backtrace", r"==== backtrace (?:\(tid: *(\d{1,9})\) )?====")
def _backtrace(match: re.Match[str], block: Block) -> Piece:
    """Its lines have no tag, and the banners of other ranks may stand between it and its own."""
    stack = Stack()
    while (line := block.take_if(_NUMBERED)) and stack.add(_frame(line[2]), int(line[1])):
        pass
    frames = stack.frames
    from_handler = not any(_REPORTS_ERROR.match(frame.function or "") for frame in frames[:_HANDLER_DEPTH])
    start = (past_trampoline(frames) or past_unnamed_trampoline(frames)) if from_handler else None
    if start is None:
        start = max((at + 1 for at, frame in enumerate(frames[:_HANDLER_DEPTH]) if _is_machinery(frame)), default=0)
    del frames[:start]
    if frames and frames[0].function and not (frames[0].file or frames[0].library):
        stack.notes += (_NEAREST,)
    pids = frozenset([int(match[1])] if match[1] else [])
    return Piece(Role.STACK, stack.onto(Evidence()), from_handler=from_handler, pids=pids)


OPENERS = (_signal, _fatal, _backtrace)
