"""Sets up, in the parent, the fixtures that an isolated test's forked child inherits.

The parent runs the test's own setup as far as the last of them, so that skips, autouse fixtures, time limits and
warning filters apply as under plain pytest. The child then runs the whole test, and finds those fixtures cached.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import pytest

from ...integration.fixtures import needs_setting_up, only_setting_up, scope_of_fixture
from ...integration.hooks import PLUGIN_ERRORS, comes_from, hook_without, inside_protocol_of
from ...integration.listeners import LIMITING, RECORDERS
from ...process.debug_log import ignoring
from ...process.spec import Isolation
from ...settings import SETTINGS

__tracebackhide__ = True

_WIDEST_FIRST = ("session", "package", "module", "class", "function")


def inherited_fixtures(item: pytest.Item, isolation: Isolation) -> list[str]:
    """List the fixtures that are named for inheriting, with all that pytest sets up before them, in its order.

    Raises ValueError if the marker names one that cannot be inherited.
    """
    used = list(getattr(item, "fixturenames", ()))
    if isolation.inherit is None:
        named = [name for name in item.config.stash[SETTINGS].inherit if name in used]
    else:
        named = list(isolation.inherit)
    if not named:
        return []
    scopes = {name: scope_of_fixture(item, name) for name in (*used, *named)}
    for name in named:
        if scopes[name] is None:
            raise ValueError(f"inherit names {name!r}, and this test can see no such fixture")
        if scopes[name] == "function":
            raise ValueError(f"the fixture {name!r} cannot be inherited: its scope is 'function'")
    in_order = sorted(scopes, key=lambda name: _WIDEST_FIRST.index(scopes[name] or "function"))
    return in_order[: max(map(in_order.index, named)) + 1]


def set_up_ahead(item: pytest.Item, names: Sequence[str]) -> BaseException | None:
    """Set those fixtures up, unless they are cached. Return the error or the skip with which the setup ended."""
    if not needs_setting_up(item, names):
        return None
    try:
        inside_protocol_of(item, lambda one: comes_from(one, LIMITING), partial(_set_up_and_leave, item, names))
    except pytest.exit.Exception:
        raise
    except PLUGIN_ERRORS as error:
        return error
    return None


def _set_up_and_leave(item: pytest.Item, names: Sequence[str]) -> None:
    """Call the setup hook and then the teardown hook, in which plugins undo what they did in the first."""
    left_out = (*RECORDERS, "pytest_nativecrash.")
    with only_setting_up(item, names):
        try:
            hook_without(item.ihook, item.config, "pytest_runtest_setup", left_out)(item=item)
        finally:
            with ignoring(*PLUGIN_ERRORS):
                # As its own successor, the test keeps everything that has been set up.
                hook_without(item.ihook, item.config, "pytest_runtest_teardown", left_out)(item=item, nextitem=item)
