"""Matches the tests that a new child has collected with those of the first."""

from __future__ import annotations

from collections import Counter

import pytest


def put_in_order(items: list[pytest.Item], first_collected: list[str]) -> None:
    nodeids = [item.nodeid for item in items]
    if nodeids != first_collected:
        positions = {key: position for position, key in enumerate(with_occurrence(first_collected))}
        keys = dict(zip(items, with_occurrence(nodeids), strict=True))
        items.sort(key=lambda item: positions.get(keys[item], len(positions)))


def renamed_and_done(items: list[pytest.Item], first_collected: list[str], begun: list[str]) -> list[pytest.Item]:
    """Of the tests with a new id, each function runs only as many as it has lost. Or a crash would never end."""
    now, first = {item.nodeid for item in items}, set(first_collected)
    vanished = Counter(_function(nodeid) for nodeid in first_collected if nodeid not in now)
    ran = Counter(_function(nodeid) for nodeid in begun if nodeid not in now)
    seen: Counter[str] = Counter()
    done = []
    for item in items:
        if item.nodeid not in first:
            function = _function(item.nodeid)
            seen[function] += 1
            if not ran[function] < seen[function] <= vanished[function]:
                done.append(item)
    return done


def _function(nodeid: str) -> str:
    return nodeid.partition("[")[0]


def lost(first_collected: list[str], now_collected: list[str], begun: list[str]) -> list[str]:
    if first_collected == now_collected:
        return []
    return list((Counter(first_collected) - (Counter(now_collected) | Counter(begun))).elements())


def with_occurrence(nodeids: list[str]) -> list[tuple[str, int]]:
    """The same node id can be collected twice."""
    seen: dict[str, int] = {}
    keys = []
    for nodeid in nodeids:
        count = seen[nodeid] = seen.get(nodeid, 0) + 1
        keys.append((nodeid, count))
    return keys
