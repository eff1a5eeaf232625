"""Frames as the C library's `backtrace_symbols` spells them, which many handlers print."""

from __future__ import annotations

import functools
import re

from ..model import Frame
from .frames import Stack, after_symbol, native
from .log import Block

_HEX = r"(?:0x)?[0-9a-f]{1,16}"
_ADDRESS = re.compile(r"\[0x[0-9a-f]{1,16}\]$")
_DISTANCE = re.compile(rf"([+-]) ?({_HEX}) ?$")
_MACOS = re.compile(r"\d{1,4} +(\S{1,300}) +0x[0-9a-f]{8,16} (.+) \+ (\d{1,20})$")
# A second frame's start or end in the middle of a line.
_MIXED = re.compile(r"\[bt\]|\[0x[0-9a-f]{4}|0x0000[0-9a-f]{12}|Stack trace")
_LABEL = re.compile(r"(?:\[bt\] \((\d{1,6})\)|\[ ?(\d{1,6})\]) *")


@functools.lru_cache(maxsize=512)
def symbol_line(text: str) -> Frame | None:
    """None unless the text is exactly one frame."""
    if match := _MACOS.match(text):
        return None if _MIXED.search(match[2]) else after_symbol(match[2], int(match[3]), match[1])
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
        return native(symbol, library=library) if amount else after_symbol(symbol, 0, library)
    return native(library=library, offset=amount if distance[1] == "+" else None)


def read_stack(block: Block, patience: int = 4, stack: Stack | None = None) -> Stack:
    """The frames that follow, with or without a number before each, added to `stack`."""
    stack = stack or Stack()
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
