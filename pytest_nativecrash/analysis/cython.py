"""Cython's C names as their author wrote them."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace

from ..model import Frame
from .names import base_name

# The body of a `cdef` function, of a `def` function and of a generator. A fused one has its variant in front.
_BODY = re.compile(r"(?:__pyx_fuse_[\d_]+?)?__pyx_(?:f|pf|gb)_(\d\w+)")
# What unpacks a `def` function's arguments. The body is often inlined into it.
_WRAPPER = re.compile(r"(?:__pyx_fuse_[\d_]+?)?__pyx_pw_(\d\w+)")
_LENGTH = re.compile(r"\d+")


def is_authors_function(function: str) -> bool:
    return bool(_BODY.match(function))


def with_pyx_names(frames: Iterable[Frame]) -> list[Frame]:
    """A wrapper stands for its function unless the body has a frame of its own."""
    named: list[Frame] = []
    for frame in frames:
        readable = _with_pyx_name(frame)
        is_second = named and named[-1].function == readable.function and _WRAPPER.match(frame.function or "")
        named.append(frame if is_second else readable)
    return named


def _with_pyx_name(frame: Frame) -> Frame:
    """`__pyx_pf_4grid_5Table_2get` is `grid.Table.get`."""
    body = _BODY.match(frame.function or "") or _WRAPPER.match(frame.function or "")
    if not body:
        return frame
    rest, scopes = body[1], list[str]()
    module = base_name(frame.library or "").partition(".")[0]
    while length := _LENGTH.match(rest):
        end = length.end() + int(length[0])
        scope, after = rest[length.end() : end], rest[end + 1 :]
        # A function may have a counter in front, which reads like a length: `4read_all` is no scope `read`.
        in_package = not scopes or (module not in scopes and f"{len(module)}{module}_" in rest)
        is_scope = in_package or scope.lstrip("_")[:1].isupper() or after[:1].isdigit()
        if rest[end : end + 1] != "_" or not after or not is_scope:
            break
        scopes.append(scope)
        rest = after
    return replace(frame, function=".".join([*scopes, rest.lstrip("0123456789") or rest]))
