"""Makes frames readable: it shortens C++ and Rust names, restores Cython's, and folds deep recursion."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ..model import Frame

# These brackets open no group. Each is swapped for one private-use character while groups are parsed.
_LITERAL = re.compile(
    r"\(anonymous namespace\)|\{\{?closure(?:#\d+)?\}?\}|->"
    r"|\boperator ?(?:\(\)|\[\]|<=>|<<=?|>>=?|->\*?|[<>]=?| (?:new|delete)(?:\[\])?| \w+)"
)
_FIRST_PLACEHOLDER = 0xE000
_NOISE = re.compile(r"\[abi:\w+\]|@@?[\w.]+$|\[[0-9a-f]{8,16}\]")
_LAMBDA = re.compile(r"'lambda\d*'|\{lambda#\d+\}|\$_\d+")
_QUALIFIER = re.compile(r" (?:const|volatile|&&?)(?=::| |$)")
_LONGEST = 2000

# This is the body of a `cdef` or `def` function or of a generator. A fused one has its variant in front.
_BODY = re.compile(r"(?:__pyx_fuse_[\d_]+?)?__pyx_(?:f|pf|gb)_(\d\w+)")
# This unpacks a `def` function's arguments. The body is often inlined into it.
_WRAPPER = re.compile(r"(?:__pyx_fuse_[\d_]+?)?__pyx_pw_(\d\w+)")
_LENGTH = re.compile(r"\d+")

_LONGEST_CYCLE = 64
_FEWEST_REPEATS = 4
MOST_FRAMES = 512


def base_name(path: str) -> str:
    return path.replace("\\", "/").rpartition("/")[2]


@functools.lru_cache(maxsize=4096)
def short_name(function: str) -> str:
    """Drop a function's return type and parameters, and keep one word of each list of template arguments."""
    if function.startswith(("-[", "+[")):  # Objective-C
        return function
    literals: list[str] = []

    def protect(match: re.Match[str]) -> str:
        literals.append(match[0])
        return chr(_FIRST_PLACEHOLDER + len(literals) - 1)

    name = _LITERAL.sub(protect, _NOISE.sub("", function[:_LONGEST]))
    name = _without_return_type(_LAMBDA.sub("{lambda}", _QUALIFIER.sub("", _shorten_groups(name))))
    restored = name.translate({_FIRST_PLACEHOLDER + n: text for n, text in enumerate(literals)})
    return restored or function[:100]


def frame_label(frame: Frame) -> str:
    """Return the function's short name, or failing that its place in the library."""
    if frame.function:
        return short_name(frame.function) if frame.language == "native" else frame.function
    return library_place(frame) or "??"


def library_place(frame: Frame) -> str:
    if not frame.library:
        return ""
    return base_name(frame.library) + (f"+{frame.offset}" if frame.offset else "")


def _shorten_groups(name: str) -> str:
    """Drop each `(…)` and shorten each `<…>`. A group that is never closed is dropped."""
    levels: list[list[str]] = [[]]
    for character in name:
        if character in "(<":
            levels.append([character])
        elif character in ")>" and len(levels) > 1:
            opener, *inner = levels.pop()
            if opener == "<":
                levels[-1].append(_shorten_arguments("".join(inner), nested=len(levels) > 1, before=levels[-1]))
        else:
            levels[-1].append(character)
    return "".join(levels[0]).strip()


def _shorten_arguments(arguments: str, *, nested: bool, before: list[str]) -> str:
    if nested:
        return ""
    if not before:  # Rust's `<Type as Trait>::method`
        return f"<{arguments}>"
    first, more, _ = arguments.partition(",")
    return f"<{first.strip().rpartition('::')[2]}{', …' if more else ''}>"


def _without_return_type(name: str) -> str:
    depth, start = 0, 0
    for position, character in enumerate(name):
        depth += (character == "<") - (character == ">")
        if character == " " and depth == 0 and name[position + 1 : position + 2] != "<":
            start = position + 1
    return name[start:]


def is_authors_function(function: str) -> bool:
    return bool(_BODY.match(function))


def with_pyx_names(frames: Iterable[Frame]) -> list[Frame]:
    """Give Cython's functions their names in the source. A wrapper gets that name only if the body has no frame."""
    named: list[Frame] = []
    for frame in frames:
        readable = _with_pyx_name(frame)
        is_second = named and named[-1].function == readable.function and _WRAPPER.match(frame.function or "")
        named.append(frame if is_second else readable)
    return named


def _with_pyx_name(frame: Frame) -> Frame:
    """Turn a name such as `__pyx_pf_4grid_5Table_2get` into `grid.Table.get`."""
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


def fold_recursion(frames: Sequence[Frame]) -> tuple[Frame, ...]:
    """Keep each cycle once, with `repeats` set, and cut from the middle what is still more than `MOST_FRAMES`."""
    numbers: dict[object, int] = {}
    # Frames with neither name nor offset cannot be told apart, so they are not known to be the same.
    keys = [
        numbers.setdefault((f.function, f.line, f.library, f.offset) if f.function or f.offset else n, len(numbers))
        for n, f in enumerate(frames)
    ]
    folded: list[Frame] = []
    position = 0
    while position < len(frames):
        length, repeats = _cycle_at(keys, position)
        cycle = frames[position : position + length]
        folded += cycle if repeats == 1 else [replace(frame, repeats=repeats) for frame in cycle]
        position += length * repeats
    if len(folded) > MOST_FRAMES:
        folded[MOST_FRAMES // 2 : -MOST_FRAMES // 2] = []
    return tuple(folded)


def _cycle_at(keys: list[int], start: int) -> tuple[int, int]:
    for length, key in enumerate(keys[start + 1 : start + 1 + _LONGEST_CYCLE], 1):
        if key != keys[start]:
            continue
        cycle, repeats = keys[start : start + length], 1
        while keys[start + repeats * length : start + (repeats + 1) * length] == cycle:
            repeats += 1
        if repeats >= _FEWEST_REPEATS:
            return length, repeats
    return 1, 1
