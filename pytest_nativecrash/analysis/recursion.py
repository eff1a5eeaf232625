"""Folds the cycle of a deep recursion, so that a stack overflow is a few frames and not 30,000."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..model import Frame

_LONGEST_CYCLE = 64
_FEWEST_REPEATS = 4
MOST_FRAMES = 512


def fold_recursion(frames: Sequence[Frame]) -> tuple[Frame, ...]:
    """Each cycle stands once, with `repeats` set. What is left past `MOST_FRAMES` is cut from the middle."""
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
