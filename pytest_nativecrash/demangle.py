"""C++ and Rust symbols as people read them."""

from __future__ import annotations

import functools
import re

import pydemumble

_MANGLED = ("_Z", "__Z", "_R", "?")
# The demangler recurses, and a longer name is no help to a reader.
_LONGEST = 4096
_COMPILER_CLONE = re.compile(r"\.(?:cold|isra|part|constprop|lto_priv|llvm|localalias)\b.*")
_RUST_HASH = re.compile(r"::h[0-9a-f]{16}$")
_RUST_ESCAPE = re.compile(r"\$(u[0-7][0-9a-f]|LT|GT|LP|RP|RF|BP|SP|C)\$")
_RUST_SIGNS = {"LT": "<", "GT": ">", "LP": "(", "RP": ")", "RF": "&", "BP": "*", "SP": "@", "C": ","}


@functools.lru_cache(maxsize=4096)
def demangle(symbol: str) -> str:
    """The source-level name. Text that is not a mangled name comes back without compiler suffixes."""
    name = _COMPILER_CLONE.sub("", symbol.partition(" [clone ")[0])
    if name.startswith(_MANGLED) and len(name) <= _LONGEST and name.isascii():
        name = str(pydemumble.demangle(name)) or name
    if _RUST_HASH.search(name):
        name = _RUST_HASH.sub("", name).replace("_$", "$").replace("..", "::")
        name = _RUST_ESCAPE.sub(lambda m: _RUST_SIGNS.get(m[1]) or chr(int(m[1][1:], 16)), name)
    return name
