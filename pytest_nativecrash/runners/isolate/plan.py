"""Reads a test's `isolate` marker into a plan: its limits, the tests that share its child, and what it inherits."""

from __future__ import annotations

import inspect
import math
import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import pytest

from ...backend import backend
from ...process.spec import Isolation
from ...process.stdlib import signal
from ...settings import SCOPES, SETTINGS
from .inherit import inherited_fixtures

# Windows has no such signals, but some of its exceptions are reported by these names.
_STAND_FOR_EXCEPTIONS = ("SIGBUS", "SIGTRAP")

_SCOPE_NODES: dict[str, Any] = {"class": pytest.Class, "module": pytest.File}


def isolation_of(item: pytest.Item) -> Isolation:
    """Read the marker's arguments. Raise ValueError, naming the argument, if one is wrong."""
    mark = item.get_closest_marker("isolate")
    if mark is None:
        return Isolation(scope=item.config.stash[SETTINGS].scope)
    try:
        inspect.signature(_checked).bind(*mark.args, **mark.kwargs)
    except TypeError as error:
        raise ValueError(f"{error}; the arguments are {', '.join(Isolation._fields)}") from None
    return _checked(*mark.args, **mark.kwargs)


def _checked(
    timeout: Any = None,
    mem_limit: Any = None,
    cpu_limit: Any = None,
    *,
    start: Any = "auto",
    env: Any = None,
    expect: Any = None,
    match: Any = None,
    scope: Any = "function",
    inherit: Any = None,
) -> Isolation:
    for name, value in (("timeout", timeout), ("mem_limit", mem_limit), ("cpu_limit", cpu_limit)):
        is_number = isinstance(value, int | float) and not isinstance(value, bool)
        _require(value is None or (is_number and 0 < value < 2**62), name, value, "a positive number")
    _require(start in ("auto", "fork", "spawn"), "start", start, "'auto', 'fork' or 'spawn'")
    _require(start != "fork" or backend.can_fork, "start", start, "'auto' or 'spawn' on this system")
    _require(
        start != "fork" or not env,
        "start",
        start,
        "'auto' or 'spawn' with env, which must precede all imports",
    )
    _require(env is None or _is_environment(env), "env", env, "a mapping of variable names to strings")
    if expect is not None:
        from ...model import KINDS

        expect = expect.name if isinstance(expect, signal.Signals) else expect
        known = expect in (*KINDS, *signal.Signals.__members__, *_STAND_FOR_EXCEPTIONS)
        _require(known, "expect", expect, f"a signal's name or one of {', '.join(KINDS)}")
    if match is not None:
        _require(expect is not None, "match", match, "given together with expect")
        try:
            re.compile(match).search("")
        except (TypeError, re.error) as error:
            _require(False, "match", match, f"a regular expression ({error})")
    _require(scope in SCOPES, "scope", scope, "'function', 'class' or 'module'")
    if inherit is not None:
        is_names = isinstance(inherit, list | tuple | set) and all(isinstance(name, str) for name in inherit)
        _require(is_names, "inherit", inherit, "a list of fixture names")
        inherit = tuple(inherit)
    whole = (limit and math.ceil(limit) for limit in (mem_limit, cpu_limit))
    return Isolation(
        timeout, next(whole), next(whole), start, dict(env) if env else None, expect, match, scope, inherit
    )


def _is_environment(env: object) -> bool:
    return isinstance(env, Mapping) and all(
        isinstance(name, str) and isinstance(value, str) and name and "=" not in name and "\0" not in name + value
        for name, value in env.items()
    )


def _require(condition: object, name: str, value: object, wanted: str) -> None:
    if not condition:
        raise ValueError(f"{name}={value!r} is wrong: it must be {wanted}")


class Group(NamedTuple):
    """What consecutive tests must agree in to share a child."""

    node: pytest.Item | pytest.Collector
    start: str
    env: dict[str, str] | None
    #: Each inherited fixture, with the index of its parameter.
    inherited: tuple[tuple[str, int | None], ...]


class Plan(NamedTuple):
    isolation: Isolation
    group: Group


def plan_for(item: pytest.Item) -> Plan:
    """Make the test's plan. Raise ValueError, naming the cause, if its marker is wrong."""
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
