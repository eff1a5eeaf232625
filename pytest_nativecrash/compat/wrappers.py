"""Takes a hook call through other plugins' wrappers, for a test that has not run in this process.

Such a wrapper may look for a fixture that was never set up. pluggy would then skip the wrappers inside it and
hand its error to those outside. Here the error costs only that wrapper's own work.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import pytest
from pluggy import HookImpl, Result

from ..system.debug_log import ignoring

__tracebackhide__ = True

#: What a plugin's code may raise, short of ending the run.
PLUGIN_ERRORS = (Exception, pytest.fail.Exception, pytest.skip.Exception)


def is_wrapper(implementation: HookImpl) -> bool:
    return implementation.wrapper or implementation.hookwrapper


def through(wrappers: Sequence[HookImpl], arguments: Mapping[str, Any], innermost: Callable[[], Any]) -> Any:
    """`wrappers` are in pluggy's order, the outermost last. They can replace a result, but no exception."""
    call = innermost
    for wrapper in wrappers:
        call = partial(_wrapped, wrapper, arguments, call)
    return call()


def call_each(implementations: Sequence[HookImpl], arguments: Mapping[str, Any], first_result: bool = False) -> Any:
    """Call those that are no wrappers, in pluggy's order and with its result. One that raises is passed over."""
    results = []
    for implementation in reversed(implementations):
        if is_wrapper(implementation):
            continue
        with ignoring(*PLUGIN_ERRORS):
            result = implementation.function(*(arguments[name] for name in implementation.argnames))
            if result is not None and first_result:
                return result
            results.append(result)
    return None if first_result else [result for result in results if result is not None]


def _wrapped(wrapper: HookImpl, arguments: Mapping[str, Any], inner: Callable[[], Any]) -> Any:
    started: Any = None
    with ignoring(*PLUGIN_ERRORS):
        generator: Any = wrapper.function(*(arguments[name] for name in wrapper.argnames))
        next(generator)
        started = generator
    outcome = Result.from_call(inner)
    error = outcome.exception
    result = None if error else outcome.get_result()
    if started:
        with ignoring(*PLUGIN_ERRORS):
            result = _finish(wrapper, started, outcome)
    if error:
        raise error
    return result


def _finish(wrapper: HookImpl, generator: Any, outcome: Result[Any]) -> Any:
    error = outcome.exception
    try:
        if wrapper.hookwrapper:
            generator.send(outcome)
        elif error:
            generator.throw(error)
        else:
            generator.send(outcome.get_result())
    except StopIteration as stop:
        if error:
            return None
        return outcome.get_result() if wrapper.hookwrapper else stop.value
    except BaseException as raised:
        if raised is error:
            return None
        raise
    raise RuntimeError(f"{wrapper!r} has a second yield")
