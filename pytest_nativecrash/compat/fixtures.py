"""What pytest has set up, and the marks that it evaluates."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, cast

import pytest
from _pytest import skipping

from ..system.debug_log import ignoring
from .capture import capturing

__tracebackhide__ = True


def tear_down_for(item: pytest.Item, nextitem: pytest.Item | None) -> None:
    with capturing(item, "teardown"):
        item.session._setupstate.teardown_exact(nextitem)


def has_anything_set_up(session: pytest.Session) -> bool:
    return bool(session._setupstate.stack)


def would_tear_down_for(nextitem: pytest.Item) -> bool:
    return not nextitem.session._setupstate.stack.keys() <= set(nextitem.listchain())


def _definitions(item: pytest.Item) -> Mapping[str, Sequence[Any]]:
    return getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {})


def scope_of_fixture(item: pytest.Item, name: str) -> str | None:
    """None if the test can see no fixture of that name."""
    definitions = _definitions(item).get(name)
    if not definitions:
        node = item if pytest.version_tuple >= (8, 1) else item.nodeid
        definitions = cast(Any, item.session._fixturemanager).getfixturedefs(name, node)
    return str(definitions[-1].scope) if definitions else None


def set_up_ahead(item: Any, names: Sequence[str]) -> None:
    """Sets up those fixtures and the test's parents. pytest keeps an error, and raises it at the test's own setup."""
    with capturing(item, "setup"), ignoring(Exception, pytest.fail.Exception, pytest.skip.Exception):
        marked = skipping.evaluate_xfail_marks(item)
        if skipping.evaluate_skip_marks(item) or (marked and not marked.run):
            return
        state = item.session._setupstate
        state.setup(item.parent)
        # pytest gives fixtures only to a test that is being set up.
        state.stack[item] = ([], None)
        try:
            item._initrequest()
            for name in names:
                item._request.getfixturevalue(name)
        finally:
            del state.stack[item]
            item._initrequest()


def forget_captured_output(item: pytest.Item) -> None:
    item._report_sections.clear()


def disown_fixtures(items: list[pytest.Item]) -> list[object]:
    """In a forked child: what the parent has set up stays usable, and stays the parent's to tear down.

    Returns what must be kept alive: a generator that is freed runs its `finally`.
    """
    kept: list[object] = []
    lists = [finalizers for finalizers, _ in items[0].session._setupstate.stack.values()]
    # A parametrized fixture is also torn down when its parameter changes.
    for definitions in (definitions for item in items for definitions in _definitions(item).values()):
        lists += [definition._finalizers for definition in definitions]
        kept += [definition.cached_result for definition in definitions]
    for finalizers in lists:
        kept += finalizers
        finalizers.clear()
    return kept


def evaluate_xfail(item: pytest.Item) -> None:
    item.stash[skipping.xfailed_key] = skipping.evaluate_xfail_marks(item)
