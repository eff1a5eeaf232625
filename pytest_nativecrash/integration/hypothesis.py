"""Reaches into Hypothesis: for the seed that it draws, for its deadlines, and to run its examples in forks."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

import pytest

from ..process.debug_log import ignoring
from ..process.forking import fork
from ..process.stdlib import os

__tracebackhide__ = True

SEED_OPTION = "--hypothesis-seed"
_SETTINGS = "_hypothesis_internal_use_settings"
_LONGEST_INPUT = 2000


class _Crashed(Exception):
    """Tells Hypothesis that an example has ended its process."""


def on_seed(config: pytest.Config, note: Callable[[int], None], is_trial: bool) -> None:
    """Call `note` with the seed that Hypothesis takes for each test. Forcing a seed would switch its database off."""
    core: Any = sys.modules.get("hypothesis.core")
    original = getattr(core, "get_random_for_wrapped_test", None)
    if original is None or not hasattr(core, "global_force_seed") or not hasattr(config.option, "hypothesis_seed"):
        return

    def get_random(test: object, wrapped_test: object) -> object:
        forced, derived = core.global_force_seed, _derived_seed(core, test, wrapped_test)
        # Hypothesis warns that a derandomized test ignores the option. That must not fail a rerun that we have advised.
        if derived is not None and (is_trial or forced == derived):
            core.global_force_seed = None
        try:
            generator = original(test, wrapped_test)
        finally:
            core.global_force_seed = forced
        if (seed := derived or getattr(wrapped_test, "_hypothesis_internal_use_generated_seed", None)) is not None:
            note(seed)
        return generator

    core.get_random_for_wrapped_test = get_random
    config.add_cleanup(functools.partial(setattr, core, "get_random_for_wrapped_test", original))


def _derived_seed(core: Any, test: object, wrapped_test: Any) -> int | None:
    """Return the seed that a derandomized test gets from its source.

    Hypothesis derandomizes all tests on a CI service, so a rerun on another machine needs this seed like any other.
    """
    with ignoring(AttributeError):
        if getattr(wrapped_test, _SETTINGS).derandomize and wrapped_test._hypothesis_internal_use_seed is None:
            return int(core.int_from_bytes(core.function_digest(test)))
    return None


def follow_recorded_seed(item: pytest.Item) -> None:
    """Let the seed of a crash's record stand on a machine where Hypothesis derandomizes tests."""
    if getattr(item.config.option, "hypothesis_seed", None) is not None and (function := _given_function(item)):
        _change_settings(function, derandomize=False)


def lift_deadline(item: pytest.Item) -> None:
    """Keep Hypothesis from failing a test for being slow."""
    if function := _given_function(item):
        suppressed = {
            *getattr(function, _SETTINGS).suppress_health_check,
            sys.modules["hypothesis"].HealthCheck.too_slow,
        }
        _change_settings(function, deadline=None, suppress_health_check=list(suppressed))


def shrink_in_forks(item: pytest.Item, disarm: Callable[[], None], note: Callable[[str], None]) -> None:
    """Run each example in a fork, so that a crash is a failure that Hypothesis can shrink.

    Each fork calls `disarm`. `note` gets the arguments of each example that crashes, and the last is the smallest.
    """
    function = _given_function(item)
    if function is None:
        return
    hypothesis, test = sys.modules["hypothesis"], function.hypothesis.inner_test
    phases = [hypothesis.Phase.explicit, hypothesis.Phase.generate, hypothesis.Phase.shrink]
    _change_settings(function, deadline=None, suppress_health_check=list(hypothesis.HealthCheck), phases=phases)
    _change_settings(function, database=None, report_multiple_bugs=False)

    @functools.wraps(test)
    def run_in_fork(*arguments: Any, **keywords: Any) -> None:
        drawn = {name: value for name, value in keywords.items() if name not in getattr(item, "fixturenames", ())}
        if any(isinstance(value, hypothesis.strategies.DataObject) for value in drawn.values()):
            pytest.skip("What a fork draws is lost with it.")
        if (child := fork()) is None:
            disarm()
            try:
                test(*arguments, **keywords)
            finally:  # An ordinary failure is not the one that is being shrunk.
                os._exit(0)
        if child.wait():  # The time budget of the diagnosis ends this wait.
            note(", ".join(f"{name}={value!r}" for name, value in drawn.items())[:_LONGEST_INPUT])
            raise _Crashed

    function.hypothesis.inner_test = run_in_fork


def _given_function(item: pytest.Item) -> Any:
    function = getattr(item, "function", None) if "hypothesis" in sys.modules else None
    return function if hasattr(function, _SETTINGS) and hasattr(function, "hypothesis") else None


def _change_settings(function: object, **values: object) -> None:
    with ignoring(Exception):
        setattr(function, _SETTINGS, sys.modules["hypothesis"].settings(getattr(function, _SETTINGS), **values))
