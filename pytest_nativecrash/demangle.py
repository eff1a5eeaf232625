"""Turns C++ and Rust symbols into the names that people read."""

from __future__ import annotations

import functools
import re
import sys
from collections.abc import Iterator

_MANGLED = ("_Z", "__Z", "_R", "?")
# The demangler recurses, and a longer name is no help to a reader.
_LONGEST = 4096
_COMPILER_CLONE = re.compile(r"\.(?:cold|warm|isra|part|constprop|lto_priv|llvm|localalias)\b.*")
# This matches an "I" that opens a list, and what may hide one: literals, back-references, and names with their length.
_TOKEN = re.compile(r"L[a-z]n?\d+E|[ST][0-9A-Z]*_|[CD]\d|(\d{1,4})|I")
_LISTS_TRIED = 40
_RUST_COPY = re.compile(r"(?<=17h[0-9a-f]{16}E)\.\d+$")
_RUST_HASH = re.compile(r"::h[0-9a-f]{16}$")
_RUST_ESCAPE = re.compile(r"\$(u[0-7][0-9a-f]|LT|GT|LP|RP|RF|BP|SP|C)\$")
_RUST_SIGNS = {"LT": "<", "GT": ">", "LP": "(", "RP": ")", "RF": "&", "BP": "*", "SP": "@", "C": ","}


@functools.lru_cache(maxsize=4096)
def demangle(symbol: str) -> str:
    """Return a symbol's name in the source. Text that is not a mangled name only loses its compiler suffixes."""
    name = _COMPILER_CLONE.sub("", symbol.partition(" [clone ")[0])
    if name.startswith(_MANGLED) and len(name) <= _LONGEST and name.isascii():
        name = _by_library(_RUST_COPY.sub("", name))
    if _RUST_HASH.search(name):
        name = _RUST_HASH.sub("", name).replace("_$", "$").replace("..", "::")
        name = _RUST_ESCAPE.sub(lambda m: _RUST_SIGNS.get(m[1]) or chr(int(m[1][1:], 16)), name)
    return name


def _by_library(name: str) -> str:
    # Most logs and stacks hold no mangled name, so the library is imported at the first one.
    if sys.version_info >= (3, 11):
        # This one is pure Python. Tests descend from this process, and an extension could turn on their GIL.
        import demangle as library

        return library.demangle(name, language=("rust", "itanium", "msvc"))
    import pydemumble

    return next(filter(None, map(pydemumble.demangle, _spellings(name))), name)


def _spellings(name: str) -> Iterator[str]:
    """Yield a name, and then guesses at how a later compiler would spell it. Only the right guess demangles.

    GCC 4 opens a parameter pack with "I", like any list, where pydemumble wants "J". It built many wheels: a quarter of
    MXNet's symbols are spelled so.
    """
    yield name
    lists: list[int] = []
    position = 0
    while token := _TOKEN.search(name, position):
        position = token.end() + int(token[1] or 0)
        if token[0] == "I":
            if lists and lists[-1] == token.start() - 1:  # Nothing but a pack can start a list with "I".
                name = _with_pack_at(name, token.start())
            else:
                lists.append(token.start())
    yield name
    yield from (_with_pack_at(name, start) for start in lists[:_LISTS_TRIED])


def _with_pack_at(name: str, position: int) -> str:
    return f"{name[:position]}J{name[position + 1 :]}"
