"""PaddlePaddle's C++ traceback and the summary below it, for a signal or a failed check."""

from __future__ import annotations

import itertools
import re
from dataclasses import replace

from ....evidence import Evidence
from ... import signals
from ...frames import Stack, native
from ...log import Block
from ...pieces import Piece, Role, opens
from ...tracebacks import EXCEPTION, raised

# Before 2.0 it is "Call Stacks", with the innermost frame first.
_HEADING = re.compile(r"C\+\+ (?:(Traceback) \(most recent call last\)|Call Stacks \(More useful to developers\)):")
_FRAME = re.compile(r"(\d{1,4}) +(\S.*)")
_SUMMARY = re.compile(r"Error Message Summary:")
_TEXT = re.compile(r"[^-].*")
_DETAIL = re.compile(r"\[(?:Hint|TimeInfo|SignalInfo|operator)\b.*")
_CAUGHT = re.compile(r"FatalError: (?:`(.{1,40})`|A serious error \((.{1,40})\)) is detected by the operating system")
_DESCRIPTIONS = {
    "Process abort signal": "SIGABRT",
    "Erroneous arithmetic operation": "SIGFPE",
    "Access to an undefined portion of a memory object": "SIGBUS",
}
_ADDRESS = re.compile(r"SIG(?:SEGV|BUS) \(@0x([0-9a-f]{1,16})\) received by PID (\d{1,9})")
_TAKES_TRACE = re.compile(r"TraceBackString|::SignalHandle\(|EnforceNotMet::EnforceNotMet")
_EXCEPTION = re.compile(EXCEPTION)
# Paddle 1 prints the Python stack that built the operator above its summary.
_PATIENCE = 60
_ONLY_EXPORTS = "Paddle's traceback leaves out every function that its library does not export."


def read_error(block: Block) -> Evidence | None:
    """The failed check that follows, as the text of a C++ exception."""
    heading = block.take_if(_HEADING, 4)
    return _read(heading, block) if heading else None


def _read(heading: re.Match[str], block: Block) -> Evidence | None:
    names: list[str] = []
    while (line := block.take_if(_FRAME, 1 if names else 2)) and int(line[1]) == len(names):
        names.append(line[2])
    if heading[1]:
        names.reverse()
    start = max((at + 1 for at, name in enumerate(names[:6]) if _TAKES_TRACE.search(name)), default=0)
    stack = Stack()
    for name in names[start:]:
        stack.add(native(name))
    if stack.frames:
        stack.notes += (_ONLY_EXPORTS,)
    text = block.take_if(_SUMMARY, 4 if heading[1] else _PATIENCE) and block.take_if(_TEXT, 2)
    evidence = _summed_up(text[0], block) if text else Evidence()
    if evidence is None:
        return None
    # Without the summary, nothing shows that the innermost frames were pasted.
    return stack.onto(evidence) if text or start or not heading[1] else Evidence()


def _summed_up(text: str, block: Block) -> Evidence | None:
    """None for a signal that is no crash, such as SIGTERM."""
    details = []
    while detail := block.take_if(_DETAIL):
        details.append(detail[0])
    if not (caught := _CAUGHT.match(text)):
        kind = "out-of-memory" if text.startswith("ResourceExhausted") else "check-failed"
        return Evidence(kind=kind, message="\n".join([text, *details]))
    description = caught[1] or caught[2]
    signal = _DESCRIPTIONS.get(description) or signals.named(description)
    address = _ADDRESS.search(" ".join(details))
    # For a signal that was sent, the "address" is the sender's pid; 0 may be a wild pointer.
    fault = int(address[1], 16) if address else 0
    known = address and fault and fault & 0xFFFFFFFF != int(address[2])
    return Evidence(signal=signal, fault_address=fault if known else None) if signal else None


def _piece(evidence: Evidence | None, block: Block) -> Piece:
    if evidence is None:
        return Piece(Role.CONTEXT, Evidence())
    if evidence.signal:
        return Piece(Role.BANNER, evidence)
    if not evidence.kind:
        return Piece(Role.STACK, evidence)
    before = block.preceding()
    for line in itertools.islice(before, 4):
        if exception := _EXCEPTION.search(line.replace("EnforceNotMet:", "EnforceNotMetError:")):
            name = exception["type"].replace("EnforceNotMetError", "EnforceNotMet")
            return raised(replace(evidence, error_type=name), before)
    return Piece(Role.MESSAGE, evidence)


@opens("Traceback Stacks", _HEADING.pattern)
def _traceback(match: re.Match[str], block: Block) -> Piece:
    return _piece(_read(match, block), block)


@opens("FatalError", _CAUGHT.pattern)
def _signal(match: re.Match[str], block: Block) -> Piece:
    return _piece(_summed_up(match[0], block), block)


OPENERS = (_traceback, _signal)
