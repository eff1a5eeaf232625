"""Which tests share a child, and which fixtures that child inherits."""

from __future__ import annotations

from collections import defaultdict
from typing import Any, NamedTuple

import pytest

from ..ipc.child_spec import Isolation
from .inherit import inherited_fixtures
from .marker import isolation_of

_SCOPE_NODES: dict[str, Any] = {"class": pytest.Class, "module": pytest.File}


class Group(NamedTuple):
    """Consecutive tests with an equal one share a child."""

    node: pytest.Item | pytest.Collector
    start: str
    env: dict[str, str] | None
    #: Each inherited fixture, with the index of its parameter.
    inherited: tuple[tuple[str, int | None], ...]


class Plan(NamedTuple):
    isolation: Isolation
    group: Group


def plan_for(item: pytest.Item) -> Plan:
    """Raises ValueError, naming the cause, if its marker is wrong."""
    isolation = isolation_of(item)
    node = item.getparent(_SCOPE_NODES[isolation.scope]) if isolation.scope in _SCOPE_NODES else None
    indices = getattr(getattr(item, "callspec", None), "indices", {})
    inherited = tuple((name, indices.get(name)) for name in inherited_fixtures(item, isolation))
    return Plan(isolation, Group(node or item, isolation.start, isolation.env, inherited))


class Members:
    """The tests under each class and module."""

    def __init__(self) -> None:
        self._by_node: dict[object, list[pytest.Item]] = defaultdict(list)

    def of(self, group: Group) -> list[pytest.Item]:
        if isinstance(group.node, pytest.Item):
            return [group.node]
        if not self._by_node:
            for item in group.node.session.items:
                for node in item.listchain():
                    self._by_node[node].append(item)
        return self._by_node[group.node]
