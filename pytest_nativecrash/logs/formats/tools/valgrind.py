"""Errors of Valgrind's Memcheck, and the signal that ends a process under it. Leaks are passed over."""

from __future__ import annotations

import re

from ....evidence import Evidence
from ....model import Frame, Thread
from ... import signals
from ...frames import Stack, native
from ...log import Block
from ...pieces import Piece, Role, opens

_PID = r"(?:(?<=\d== )|(?<=\d==))"
_FRAME = re.compile(r"(at|by) 0x[0-9A-F]{1,16}: (.*)")
_ADDRESS = re.compile(r"(?:Address|at address) 0x([0-9a-fA-F]{1,16})")
_STACKS = 4
_DETAILS = 8


def _frame(text: str) -> Frame:
    symbol, found, where = text.rpartition(" (")
    if found and where.startswith("in "):
        return native(symbol, library=where[3:-1])
    if found and where[:-1].rpartition(":")[2].isdecimal():
        return native(symbol, place=where[:-1])
    return native(text)


def _read(block: Block, signal: str | None, message: str | None) -> Evidence:
    """The first stack is the error. Later ones, such as where a block was freed, become named threads."""
    stacks: list[tuple[str, Stack]] = []
    title, details, address = "", 0, None
    for line in block.following():
        if frame := _FRAME.match(line):
            if frame[1] == "at" or not stacks:
                if len(stacks) == _STACKS:
                    break
                stacks.append((title, Stack()))
            stacks[-1][1].add(_frame(frame[2]))
        elif not line or (signal and stacks) or details == _DETAILS:
            break
        else:
            title, details = line[:200], details + 1
            if address is None and (found := _ADDRESS.search(line)):
                address = int(found[1], 16)
                message = message and f"{message}\n{title}"
        block.take()
    threads = [Thread(None, name if at else None, not at, tuple(s.frames)) for at, (name, s) in enumerate(stacks)]
    return Evidence(
        kind=None if signal else "sanitizer",
        signal=signal,
        message=message,
        fault_address=address if signal in (None, "SIGSEGV", "SIGBUS") else None,
        threads=tuple(threads),
        notes=stacks[0][1].notes if stacks else (),
    )


@opens(
    "Invalid Mismatched uninitialised unaddressable Jump overlap",
    rf"{_PID}(?:Invalid (?:read|write|free\(\))|Mismatched free|Conditional jump or move|Use of uninitialised"
    r"|Syscall param|Jump to the invalid|Source and destination overlap).*",
)
def _error(match: re.Match[str], block: Block) -> Piece:
    return Piece(Role.REPORT, _read(block, None, match[0]))


@opens("terminating", r"Process terminating with default action of signal \d+ \((SIG[A-Z]+)\)")
def _terminating(match: re.Match[str], block: Block) -> Piece | None:
    signal = signals.named(match[1])
    return Piece(Role.BANNER, _read(block, signal, None)) if signal else None


OPENERS = (_error, _terminating)
