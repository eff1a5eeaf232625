"""Demangled function names, cut down to what a reader needs."""

from __future__ import annotations

import functools
import re

from ..model import Frame

# Brackets that open no group. Each is swapped for one private-use character while groups are parsed.
_LITERAL = re.compile(
    r"\(anonymous namespace\)|\{\{?closure(?:#\d+)?\}?\}|->"
    r"|\boperator ?(?:\(\)|\[\]|<=>|<<=?|>>=?|->\*?|[<>]=?| (?:new|delete)(?:\[\])?| \w+)"
)
_FIRST_PLACEHOLDER = 0xE000
_NOISE = re.compile(r"\[abi:\w+\]|@@?[\w.]+$|\[[0-9a-f]{8,16}\]")
_LAMBDA = re.compile(r"'lambda\d*'|\{lambda#\d+\}|\$_\d+")
_QUALIFIER = re.compile(r" (?:const|volatile|&&?)(?=::| |$)")
_LONGEST = 2000


def base_name(path: str) -> str:
    return path.replace("\\", "/").rpartition("/")[2]


@functools.lru_cache(maxsize=4096)
def short_name(function: str) -> str:
    """No return type or parameters, and one word for each list of template arguments."""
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
    """The function's short name, or failing that its place in the library."""
    if frame.function:
        return short_name(frame.function) if frame.language == "native" else frame.function
    return library_place(frame) or "??"


def library_place(frame: Frame) -> str:
    if not frame.library:
        return ""
    return base_name(frame.library) + (f"+{frame.offset}" if frame.offset else "")


def _shorten_groups(name: str) -> str:
    """Drops each `(…)` and shortens each `<…>`. A group that is never closed is dropped."""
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
