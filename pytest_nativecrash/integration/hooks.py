"""Calls pytest's hooks in the ways that pluggy does not offer: skipping a call, or with only some of the plugins."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import pytest
from _pytest import runner
from pluggy import HookImpl, Result

from ..process.debug_log import ignoring

__tracebackhide__ = True


#: What a plugin's code may raise, short of ending the run.
PLUGIN_ERRORS = (Exception, pytest.fail.Exception, pytest.skip.Exception)

Proceed = partial[Any]
#: An interceptor gets the rest of the hook call and its arguments, and may skip it.
Interceptor = Callable[[Proceed, dict[str, Any]], Any]

#: Marks a wrapper that stands outside the others, but for later ones that ask for the same.
outermost = pytest.hookimpl(wrapper=True, tryfirst=True)

# These would fork the test a second time.
_FORKING_PLUGINS = ("pytest_forked.", "pytest_isolate.")
_PROTOCOL = pytest.StashKey[Callable[..., object]]()


def is_wrapper(implementation: HookImpl) -> bool:
    return implementation.wrapper or implementation.hookwrapper


def through(wrappers: Sequence[HookImpl], arguments: Mapping[str, Any], innermost: Callable[[], Any]) -> Any:
    """Call `innermost` within those wrappers, of which the last is outermost, for a test that has not run here.

    Such a wrapper may look for a fixture that was never set up. pluggy would then skip the wrappers inside it and hand
    its error to those outside. Here the error costs only that wrapper's own work. A wrapper can replace a result, but
    no exception.
    """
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


def intercept(config: pytest.Config, interceptors: Mapping[str, Interceptor]) -> Callable[[], None]:
    """Put each interceptor outside all implementations of its hook, and return a function that takes them off.

    Use this only for a call that may have to be skipped whole, which a hook wrapper cannot do to other wrappers.
    """
    callers = {name: getattr(config.pluginmanager.hook, name) for name in interceptors}
    originals = {name: caller._hookexec for name, caller in callers.items()}
    for name, caller in callers.items():
        caller._hookexec = _chained(interceptors[name], originals[name])

    def restore() -> None:
        for name, caller in callers.items():
            caller._hookexec = originals[name]

    return restore


def _chained(interceptor: Interceptor, rest: Callable[..., Any]) -> Callable[..., Any]:
    def call(name: str, implementations: list[Any], arguments: dict[str, Any], first_result: bool) -> Any:
        return interceptor(partial(rest, name, implementations, arguments, first_result), arguments)

    return call


def implementations_of(proceed: Proceed) -> list[HookImpl]:
    """List the implementations of an intercepted call in pluggy's order, in which the last is called first."""
    return list(proceed.args[1])


def proceed_with(proceed: Proceed, implementations: list[HookImpl]) -> Any:
    name, _, arguments, first_result = proceed.args
    return proceed.func(name, implementations, arguments, first_result)


def module_of(implementation: HookImpl) -> str:
    return getattr(implementation.function, "__module__", None) or ""


def comes_from(implementation: HookImpl, packages: tuple[str, ...]) -> bool:
    """Tell whether it is defined in one of `packages`, whose names each end with a dot."""
    return f"{module_of(implementation)}.".startswith(packages)


def wrappers_of_others(proceed: Proceed) -> list[HookImpl]:
    """List the wrappers of an intercepted call without ours, which would note that the test is running."""
    wrappers = filter(is_wrapper, implementations_of(proceed))
    return [one for one in wrappers if not module_of(one).startswith("pytest_nativecrash.")]


def skip(*_: object) -> list[object]:
    """Intercept a call and let nothing through."""
    return []


def hook_without(hooks: Any, config: pytest.Config, name: str, packages: tuple[str, ...]) -> Callable[..., Any]:
    """Give that hook of `hooks`, less the plugins that come from those packages."""
    kept = {id(one.plugin) for one in getattr(hooks, name).get_hookimpls() if not comes_from(one, packages)}
    left_out = [one.plugin for one in getattr(config.hook, name).get_hookimpls() if id(one.plugin) not in kept]
    return config.pluginmanager.subset_hook_caller(name, left_out)


def is_interactive(call: pytest.CallInfo[Any], report: pytest.TestReport) -> bool:
    """Tell whether pytest would call `pytest_exception_interact` for this phase."""
    return runner.check_interactive_exception(call, report)


def protocol_of(config: pytest.Config) -> Callable[..., object]:
    """Give the protocol hook without the plugins that would fork."""
    if _PROTOCOL not in config.stash:
        config.stash[_PROTOCOL] = hook_without(config.hook, config, "pytest_runtest_protocol", _FORKING_PLUGINS)
    return config.stash[_PROTOCOL]


def run_protocol(item: pytest.Item, nextitem: pytest.Item | None) -> None:
    """Run the test's protocol in this very process."""
    protocol_of(item.config)(item=item, nextitem=nextitem)


def inside_protocol_of(item: pytest.Item, is_wanted: Callable[[HookImpl], bool], work: Callable[[], object]) -> None:
    """Do `work` within some of the wrappers of that test's protocol."""
    wrappers = [one for one in item.config.hook.pytest_runtest_protocol.get_hookimpls() if is_wrapper(one)]
    through([*filter(is_wanted, wrappers)], {"item": item, "nextitem": item}, work)


def run_protocol_plainly(item: pytest.Item, nextitem: pytest.Item | None) -> None:
    """Run pytest's own protocol, with no reruns, within the wrappers in which reporters open and close a test."""
    wrappers = [*filter(is_wrapper, item.config.hook.pytest_runtest_protocol.get_hookimpls())]
    through(wrappers, {"item": item, "nextitem": nextitem}, partial(runner.pytest_runtest_protocol, item, nextitem))
