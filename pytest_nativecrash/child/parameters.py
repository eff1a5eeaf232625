"""Gives each test id the same parameters in every process of a run.

An id such as `shape0` names a position and not a value, and a set of objects has another order in each process.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import pytest

from ..process.spec import Parameters
from .digests import Digester

_OBJECTS_IN_A_SUITE = 100_000
_OBJECTS_IN_A_TEST = 100
ADVICE = (
    "Ids such as `shape0` name a position, so the parameters must come in the same order in each process. "
    "Sort them, or give each an id of its own."
)


class Unmatched(NamedTuple):
    """Lists the cases of one function whose values are new, so that nothing tells which is which."""

    nodeids: list[str]
    #: Other cases of the function were found to have changed places.
    others_moved: bool


def function_of(nodeid: str) -> str:
    return nodeid.partition("[")[0]


def parameters_of(items: Sequence[pytest.Item]) -> dict[str, Parameters]:
    """Digest the parameters of those tests that have any, by node id. Leave out what is too large."""
    budget = _OBJECTS_IN_A_SUITE + _OBJECTS_IN_A_TEST * len(items)
    exact, outline = Digester(budget), Digester(budget, reads_arrays=False)
    found = {}
    for item in items:
        if callspec := getattr(item, "callspec", None):
            values = callspec.params
            digests = Parameters(exact.digest(values), outline.digest(values) if _is_numbered(callspec) else None)
            if not exact.is_exhausted:
                found[item.nodeid] = digests
    return found


def parameters_of_functions(items: Sequence[pytest.Item]) -> dict[str, Parameters]:
    """Digest the parameters of these tests and of all other cases of their functions."""
    functions = tuple({function_of(item.nodeid) + "[" for item in items if hasattr(item, "callspec")})
    return parameters_of([item for item in items[0].session.items if item.nodeid.startswith(functions)])


def restore_parameters(items: Sequence[pytest.Item], original: dict[str, Parameters]) -> list[Unmatched]:
    """Move parameters back to the ids that they had in another process, as far as their values tell.

    Returns what is left unclear, for each test function.
    """
    current = parameters_of(items)
    changed: dict[str, dict[str, list[Any]]] = defaultdict(dict)
    for item in items:
        if item.nodeid in current and original.get(item.nodeid, current[item.nodeid]) != current[item.nodeid]:
            # One id can be collected several times.
            changed[function_of(item.nodeid)].setdefault(item.nodeid, []).append(item)
    groups = [_rearrange(of_function, original, current) for of_function in changed.values()]
    return [group for group in groups if len(group.nodeids) > 1]


def _rearrange(
    items: dict[str, list[Any]], original: dict[str, Parameters], current: dict[str, Parameters]
) -> Unmatched:
    """Rearrange the changed tests of one function, and return the ids that could not be matched."""
    holders = defaultdict(list)
    for nodeid in items:
        holders[current[nodeid].exact].append(nodeid)
    sources = {nodeid: found.pop() for nodeid in items if (found := holders[original[nodeid].exact])}
    taken = set(sources.values())
    unmatched = [nodeid for nodeid in items if nodeid not in sources]
    sources.update(zip(unmatched, (nodeid for nodeid in items if nodeid not in taken), strict=True))

    held = {nodeid: (dict(item.callspec.params), list(item.own_markers)) for nodeid, (item, *_) in items.items()}
    for nodeid, source in sources.items():
        for item in items[nodeid] if source != nodeid else ():
            item.callspec.params.update(held[source][0])
            item.own_markers[:] = held[source][1]
    # An id that the author chose still names its case, and an array of random numbers is the same case drawn again.
    unknown = [nodeid for nodeid in unmatched if original[nodeid].outline != current[sources[nodeid]].outline]
    return Unmatched(unknown, others_moved=bool(taken))


def _is_numbered(callspec: Any) -> bool:
    """pytest makes such an id from the argument's name and its position, for a value that it cannot print."""
    return any(name in callspec.id and re.search(rf"{re.escape(name)}\d", callspec.id) for name in callspec.params)
