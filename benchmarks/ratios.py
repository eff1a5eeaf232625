"""Wall time as a ratio: the tools take turns, and each round gives one ratio."""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Sequence

from .suites import Suite, Tool

HEADER = "| work | tool | median | ratio | quartiles |\n| --- | --- | --- | --- | --- |"


def compare(work: str, suite: Suite, base: Tool, others: Sequence[Tool], rounds: int) -> Iterator[str]:
    tools = [base, *others]
    for tool in tools:  # Warms the bytecode and the disk cache.
        suite.start(tool, "-x", "-k", "test_0").wait()
    seconds: dict[Tool, list[float]] = {tool: [] for tool in tools}
    for number in range(rounds):
        for tool in reversed(tools) if number % 2 else tools:
            seconds[tool].append(suite.seconds(tool))
    yield from rows(work, {tool.name: times for tool, times in seconds.items()})


def rows(work: str, seconds: dict[str, list[float]]) -> Iterator[str]:
    """The first entry is the base."""
    (name, base), *others = seconds.items()
    yield f"| {work} | {name} | {statistics.median(base):.2f} s | 1 | |"
    for name, times in others:
        ratios = [own / theirs for own, theirs in zip(times, base, strict=True)]
        low, middle, high = statistics.quantiles(ratios, n=4, method="inclusive")
        yield f"| | {name} | {statistics.median(times):.2f} s | {middle:.3f} | {low:.3f}–{high:.3f} |"
