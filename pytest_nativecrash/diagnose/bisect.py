"""The smallest part of a list that still has an effect."""

from __future__ import annotations

from collections.abc import Callable, Sequence


def smallest(candidates: Sequence[str], has_effect: Callable[[tuple[str, ...]], bool]) -> tuple[str, ...]:
    """All of `candidates` together are known to have it. One to blame takes at most 2 log₂ n + 1 calls."""

    def holds(indexes: list[int]) -> bool:
        return has_effect(tuple(candidates[index] for index in sorted(indexes)))

    def shrink(indexes: list[int], kept: list[int]) -> list[int]:
        if len(indexes) == 1:
            return indexes
        first, second = indexes[: len(indexes) // 2], indexes[len(indexes) // 2 :]
        for half in (second, first):  # The nearer half is the likelier.
            if holds(kept + half):
                return shrink(half, kept)
        needed = shrink(first, kept + second)
        return needed + shrink(second, kept + needed)

    if not candidates or holds([]):
        return ()
    return tuple(candidates[index] for index in shrink(list(range(len(candidates))), []))
