"""Gives each isolated test its turn, and decides which tests may begin before the earlier ones are reported.

To wait for the parent's reports takes longer than a short test does. A child need not wait where nothing in the parent
can change what comes next, and where no output would lose its order.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator

import pytest

from ...integration.capture import may_suspend_capture, tests_reach_terminal
from ...integration.fixtures import would_tear_down_for
from ...integration.listeners import only_pytest_follows_tests
from ...integration.serialize import outcome_of
from ...process.journal import Event, Logged, PluginState, StopAsked
from ...process.spec import Turn
from ...settings import SETTINGS
from .plan import Plan, plan_for

# The list is made anew after each failure, so its length bounds what a failure costs.
_MOST_AHEAD = 128


class Turns:
    def __init__(self, session: pytest.Session, isolates: Callable[[pytest.Item], bool], runs_all: bool) -> None:
        """`runs_all` says that this process passes over none of the session's tests."""
        self._session, self._isolates, self._runs_all = session, isolates, runs_all

    def turn_of(self, item: pytest.Item, plan: Plan, nextitem: pytest.Item | None) -> Turn:
        is_followed = nextitem and self._plan_in_same_child(nextitem, plan)
        return Turn(item.nodeid, plan.isolation, nextitem.nodeid if nextitem and is_followed else None)

    def ahead_of(self, item: pytest.Item, plan: Plan) -> tuple[Turn, ...]:
        """List the turns that the child may take after that test. Ask once its inherited fixtures are set up."""
        if isinstance(plan.group.node, pytest.Item) or not self._may_go_ahead(item):
            return ()
        start = self._positions[item] + 1
        sharing = list(self._sharing(self._session.items[start : start + _MOST_AHEAD + 1], plan))
        following = [one.nodeid for one, _ in sharing[1:]]
        turns = []
        for (one, own_plan), nodeid in itertools.zip_longest(sharing[:_MOST_AHEAD], following):
            if may_suspend_capture(one):
                break
            turns.append(Turn(one.nodeid, own_plan.isolation, nodeid))
        return tuple(turns)

    def early_start(self, item: pytest.Item) -> tuple[pytest.Item, Plan, Turn] | None:
        """Give the test with its plan and turn, if its new child may start before the test before it is reported."""
        if not self._may_go_ahead(item) or may_suspend_capture(item):
            return None
        plan = self._plan_if_isolated(item)
        if plan is None or plan.group.inherited:
            return None
        position = self._positions[item] + 1
        if type(item) is pytest.Function:
            _ = item.location  # pytest keeps it, and it is slow to find in a process that has just been forked.
        return item, plan, self.turn_of(item, plan, next(iter(self._session.items[position : position + 1]), None))

    @functools.cached_property
    def _positions(self) -> dict[pytest.Item, int]:
        """Give each test's place in the session, or nothing if that does not tell which tests come after it."""
        items = self._session.items
        positions = {item: position for position, item in enumerate(items)}
        return positions if self._runs_all and len(positions) == len(items) else {}

    def _is_unobserved(self) -> bool:
        config = self._session.config
        may_prompt = config.stash[SETTINGS].gdb_mode == "prompt"
        return only_pytest_follows_tests(config) and not tests_reach_terminal(config) and not may_prompt

    def _may_go_ahead(self, item: pytest.Item) -> bool:
        # A fixture of a test that has run here may have registered a plugin, so this is asked each time.
        return item in self._positions and self._is_unobserved()

    def _sharing(self, items: list[pytest.Item], plan: Plan) -> Iterator[tuple[pytest.Item, Plan]]:
        for item in items:
            if not (own_plan := self._plan_in_same_child(item, plan)):
                return
            yield item, own_plan

    def _plan_in_same_child(self, item: pytest.Item, plan: Plan) -> Plan | None:
        """Give a later test's plan if it shares this child. It cannot if an inherited fixture is to be torn down."""
        if isinstance(plan.group.node, pytest.Item) or would_tear_down_for(item):
            return None
        own = self._plan_if_isolated(item)
        return own if own and own.group == plan.group else None

    def _plan_if_isolated(self, item: pytest.Item) -> Plan | None:
        try:
            return plan_for(item) if self._isolates(item) else None
        except ValueError:  # That is reported in its turn.
            return None


def concerns_next_test(event: Event) -> bool:
    """Tell whether replaying this event may stop the run, or may change the state that a fork inherits."""
    if isinstance(event, Logged):
        return outcome_of(event.report) == "failed"
    return isinstance(event, PluginState | StopAsked)
