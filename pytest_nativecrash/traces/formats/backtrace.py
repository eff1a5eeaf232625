"""Lines from the C library's `backtrace_symbols`, as dmlc, Open MPI, TensorFlow and glibc print them."""

from __future__ import annotations

import functools
import re

from ...evidence import Evidence
from ...model import Frame
from .. import limits, signals
from ..frames import Stack, native, without_handler
from ..log import Block
from ..pieces import Piece, Role, opens

_HEX = r"(?:0x)?[0-9a-f]{1,16}"
_ADDRESS = re.compile(r"\[0x[0-9a-f]{1,16}\]$")
_DISTANCE = re.compile(rf"([+-]) ?({_HEX}) ?$")
_MACOS = re.compile(r"\d{1,4} +(\S{1,300}) +0x[0-9a-f]{8,16} (.+) \+ (\d{1,20})$")
# A second frame's start or end in the middle of a line.
_MIXED = re.compile(r"\[bt\]|\[0x[0-9a-f]{4}|0x0000[0-9a-f]{12}|Stack trace")
_MAPPING = re.compile(r"[0-9a-f]{8,16}-[0-9a-f]{8,16} [rwxps-]{4} \w+ \w+:\w+ \d+ *(.*)")
_LABEL = re.compile(r"(?:\[bt\] \((\d{1,6})\)|\[ ?(\d{1,6})\]) *")


@functools.lru_cache(maxsize=512)
def symbol_line(text: str) -> Frame | None:
    """None unless the text is exactly one frame."""
    if match := _MACOS.match(text):
        return None if _MIXED.search(match[2]) else native(match[2], library=match[1], distance=int(match[3]))
    address = _ADDRESS.search(text)
    if not address or _MIXED.search(rest := text[: address.start()].rstrip()):
        return None
    if not rest.endswith(")"):
        return None if " " in rest and not rest.startswith("/") else native(library=rest)
    library, _, inside = (part.strip() for part in rest[:-1].partition("("))
    if " " in library and not library.startswith(("/", ".")):
        return None
    distance = _DISTANCE.search(inside)
    if not distance:
        return native(inside, library=library)
    symbol, amount = inside[: distance.start()].strip(), int(distance[2], 16)
    if symbol:
        # Unlike macOS, glibc names a symbol only when its size covers the address.
        return native(symbol, library=library)
    return native(library=library, offset=amount if distance[1] == "+" else None)


def read_stack(block: Block, patience: int = 4) -> Stack:
    """The frames that follow, with or without a number before each."""
    stack = Stack()
    for line in block.following(patience):
        label = _LABEL.match(line)
        frame = symbol_line(line[label.end() :] if label else line)
        if frame or line.startswith("[bt]"):
            if not stack.add(frame, int(label[1] or label[2]) if label else None):
                break
            block.take()
        elif line and (stack.frames or not line.lower().startswith(("stack trace", "backtrace"))):
            break
    return stack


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
    return Piece(Role.BANNER, without_handler(read_stack(block).onto(evidence)))


@opens("Received", r"\*\*\* Received signal (\d{1,2}) \*\*\*")
def _tensorflow(match: re.Match[str], block: Block) -> Piece | None:
    if not (signal := signals.named(match[1])):
        return None
    block.take_if(re.compile(r"\*\*\* BEGIN MANGLED STACK TRACE"))
    return Piece(Role.BANNER, without_handler(read_stack(block).onto(Evidence(signal=signal))))


OPENERS = (_glibc, _open_mpi, _tensorflow)
