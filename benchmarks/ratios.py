"""Wall time as a ratio: the tools take turns, and each round gives one ratio."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from .suites import Suite, Tool

HEADER = "| work | tool | median | ratio | quartiles |\n| --- | --- | --- | --- | --- |"


def compare(
    work: str,
    suite: Suite,
    base: Tool,
    others: Sequence[Tool],
    rounds: int,
    floors: Mapping[str, Callable[[], float]] | None = None,
) -> Iterator[str]:
    """Each of `floors` times other work than a run of the suite, and takes its turn with the tools."""
    tools = [base, *others]
    for tool in tools:  # Warms the bytecode and the disk cache.
        suite.start(tool, "-x", "-k", "test_00000.py").wait()
    timers = {**{tool.name: partial(suite.seconds, tool) for tool in tools}, **(floors or {})}
    seconds: dict[str, list[float]] = {name: [] for name in timers}
    for number in range(rounds):
        for name in reversed(timers) if number % 2 else timers:
            seconds[name].append(timers[name]())
    yield from rows(work, seconds)


def rows(work: str, seconds: dict[str, list[float]]) -> Iterator[str]:
    """The first entry is the base."""
    (name, base), *others = seconds.items()
    yield f"| {work} | {name} | {statistics.median(base):.2f} s | 1 | |"
    for name, times in others:
        ratios = [own / theirs for own, theirs in zip(times, base, strict=True)]
        low, middle, high = statistics.quantiles(ratios, n=4, method="inclusive")
        yield f"| | {name} | {statistics.median(times):.2f} s | {middle:.3f} | {low:.3f}–{high:.3f} |"
