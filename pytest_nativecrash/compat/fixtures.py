"""What pytest has set up, and the marks that it evaluates."""

from __future__ import annotations

import pytest
from _pytest import skipping

from .capture import capturing

__tracebackhide__ = True


def tear_down_for(item: pytest.Item, nextitem: pytest.Item | None) -> None:
    with capturing(item, "teardown"):
        item.session._setupstate.teardown_exact(nextitem)


def has_anything_set_up(session: pytest.Session) -> bool:
    return bool(session._setupstate.stack)


def disown_fixtures(item: pytest.Item) -> list[object]:
    """In a forked child: what the parent has set up stays usable, and stays the parent's to tear down.

    Returns what must be kept alive: a generator that is freed runs its `finally`.
    """
    kept: list[object] = []
    lists = [finalizers for finalizers, _ in item.session._setupstate.stack.values()]
    # A parametrized fixture is also torn down when its parameter changes.
    for definitions in getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {}).values():
        lists += [definition._finalizers for definition in definitions]
        kept += [definition.cached_result for definition in definitions]
    for finalizers in lists:
        kept += finalizers
        finalizers.clear()
    return kept


def evaluate_xfail(item: pytest.Item) -> None:
    item.stash[skipping.xfailed_key] = skipping.evaluate_xfail_marks(item)
