"""Matches the tests that a new child has collected with those of the first."""

from __future__ import annotations

from collections import Counter

import pytest

from ...child.parameters import function_of


class Remaining:
    """The tests of this session that no process has begun."""

    def __init__(self, items: list[pytest.Item], first_collected: list[str] | None, begun: list[str]) -> None:
        self.by_id = {item.nodeid: item for item in items}
        # The same node id can be collected twice.
        self._waiting: dict[str, list[pytest.Item]] = {}
        for item in reversed(items):
            self._waiting.setdefault(item.nodeid, []).append(item)
        #: How often each test has been begun. pytest may put the very same item into its list twice.
        self.done: Counter[pytest.Item] = Counter()
        #: The test that was begun last, if this session has it.
        self.last: pytest.Item | None = None
        #: The ids that are no longer collected, and were not begun.
        self.lost: list[str] = []
        nodeids = [item.nodeid for item in items]
        if first_collected is not None and nodeids != first_collected:
            self.done.update(_renamed_and_done(items, first_collected, begun))
            self.lost = list((Counter(first_collected) - (Counter(nodeids) | Counter(begun))).elements())

    def mark_done(self, nodeids: list[str]) -> None:
        for nodeid in nodeids:
            waiting = self._waiting.get(nodeid)
            self.last = waiting.pop() if waiting else None
            if self.last:
                self.done[self.last] += 1


def put_in_order(items: list[pytest.Item], first_collected: list[str]) -> None:
    nodeids = [item.nodeid for item in items]
    if nodeids != first_collected:
        positions = {key: position for position, key in enumerate(_with_occurrence(first_collected))}
        keys = dict(zip(items, _with_occurrence(nodeids), strict=True))
        items.sort(key=lambda item: positions.get(keys[item], len(positions)))


def _renamed_and_done(items: list[pytest.Item], first_collected: list[str], begun: list[str]) -> list[pytest.Item]:
    """List the tests with a new id that must not run. A function runs only as many as it has lost, so the run ends."""
    now, first = {item.nodeid for item in items}, set(first_collected)
    vanished = Counter(function_of(nodeid) for nodeid in first_collected if nodeid not in now)
    ran = Counter(function_of(nodeid) for nodeid in begun if nodeid not in now)
    seen: Counter[str] = Counter()
    done = []
    for item in items:
        if item.nodeid not in first:
            function = function_of(item.nodeid)
            seen[function] += 1
            if not ran[function] < seen[function] <= vanished[function]:
                done.append(item)
    return done


def _with_occurrence(nodeids: list[str]) -> list[tuple[str, int]]:
    seen: dict[str, int] = {}
    keys = []
    for nodeid in nodeids:
        count = seen[nodeid] = seen.get(nodeid, 0) + 1
        keys.append((nodeid, count))
    return keys
