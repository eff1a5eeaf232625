"""Traces that are lines of `backtrace_symbols`: glibc's own, Open MPI's, TensorFlow's, and those with no heading."""

from __future__ import annotations

import re

from ....evidence import Evidence
from ... import limits, signals
from ...frames import Stack, stray_stack, without_handler
from ...log import Block
from ...pieces import Piece, Role, opens
from ...symbol_lines import read_stack, symbol_line

_LATER_FRAME = re.compile(r"(?:^|[ (\[#])[1-9]\d{0,2}[\])]? +$")
_MAPPING = re.compile(r"[0-9a-f]{8,16}-[0-9a-f]{8,16} [rwxps-]{4} \w+ \w+:\w+ \d+ *(.*)")


@opens("Backtrace", r"======= Backtrace: =========")
def _glibc(match: re.Match[str], block: Block) -> Piece:
    stack = read_stack(block)
    # The memory map is long enough to part the message from the shell's "Aborted".
    libraries: dict[str, None] = {}
    while mapping := block.take_if(_MAPPING, 3):
        if ".so" in mapping[1] and len(libraries) < limits.LIBRARIES:
            libraries[mapping[1]] = None
    return Piece(Role.STACK, stack.onto(Evidence(libraries=tuple(libraries))))


_MPI_SIGNAL = re.compile(r"Signal: ([A-Za-z /-]+)")
_MPI_ADDRESS = re.compile(r"Failing at address: (?:0x([0-9a-f]{1,16})|\(nil\))")
_MPI_TAG = re.compile(r":(\d{1,9})\] $")
_MPI_CODE = re.compile(r"Signal code: *(.*)")


@opens("received", r"\*\*\* Process received signal \*\*\*")
def _open_mpi(match: re.Match[str], block: Block) -> Piece | None:
    described = block.take_if(_MPI_SIGNAL, 2)
    signal = described and signals.named(described[1].strip())
    if not signal:
        return None
    code = block.take_if(_MPI_CODE)
    address = block.take_if(_MPI_ADDRESS, 2)
    # Code 128 is a fault for which the kernel has no address, and prints 0.
    known = address and code and "(128)" not in code[1]
    evidence = Evidence(signal=signal, fault_address=int(address[1] or "0", 16) if address and known else None)
    pid = _MPI_TAG.search(block.margin[-20:])
    pids = frozenset([int(pid[1])] if pid else [])
    return Piece(Role.BANNER, without_handler(read_stack(block).onto(evidence)), pids=pids)


@opens("Received", r"\*\*\* Received signal (\d{1,2}) \*\*\*")
def _tensorflow(match: re.Match[str], block: Block) -> Piece | None:
    if not (signal := signals.named(match[1])):
        return None
    block.take_if(re.compile(r"\*\*\* BEGIN MANGLED STACK TRACE"))
    return Piece(Role.BANNER, without_handler(read_stack(block).onto(Evidence(signal=signal))))


@opens("so", r"(?<![^\s>|:\]])(?:\[ 0\] )?([^\s(>|:\]]{1,500}\([^\s()]{0,2000}\) ?\[0x[0-9a-f]{4,16}\])$", needs="[0x")
def _unannounced(match: re.Match[str], block: Block) -> Piece | None:
    """The work of a handler that no format knows, or a paste that starts at the frames."""
    # The rest of a trace that has lost its inner end would blame a caller.
    if _LATER_FRAME.search(block.margin[-12:]) or next(block.preceding(), "").endswith("]"):
        return None
    stack = Stack()
    stack.add(symbol_line(match[1]))
    read_stack(block, 1, stack)
    return stray_stack(stack.onto(Evidence())) if len(stack.frames) > 1 else None


OPENERS = (_glibc, _open_mpi, _tensorflow, _unannounced)
