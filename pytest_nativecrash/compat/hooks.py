"""Calling hooks, and standing in for a call."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import pytest
from _pytest import runner
from pluggy import HookImpl

from .wrappers import is_wrapper, through

__tracebackhide__ = True

Proceed = partial[Any]
#: Gets the rest of the hook call and its arguments, and may skip it.
Interceptor = Callable[[Proceed, dict[str, Any]], Any]

#: Marks a wrapper that stands outside the others, but for later ones that ask for the same.
outermost = pytest.hookimpl(wrapper=True, tryfirst=True)

# These would fork the test a second time.
_FORKING_PLUGINS = ("pytest_forked.", "pytest_isolate.")
_PROTOCOL = pytest.StashKey[Callable[..., object]]()


def intercept(config: pytest.Config, interceptors: Mapping[str, Interceptor]) -> Callable[[], None]:
    """Puts each interceptor outside all implementations of its hook, and returns how to take them off.

    Only for a call that may have to be skipped whole: a hook wrapper cannot skip the wrappers inside it.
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
    """In pluggy's order: the last is called first."""
    return list(proceed.args[1])


def proceed_with(proceed: Proceed, implementations: list[HookImpl]) -> Any:
    name, _, arguments, first_result = proceed.args
    return proceed.func(name, implementations, arguments, first_result)


def module_of(implementation: HookImpl) -> str:
    return getattr(implementation.function, "__module__", None) or ""


def comes_from(implementation: HookImpl, packages: tuple[str, ...]) -> bool:
    """Each of `packages` is the name of a module or a package, with a dot at its end."""
    return f"{module_of(implementation)}.".startswith(packages)


def wrappers_of_others(proceed: Proceed) -> list[HookImpl]:
    """Not ours, which would note that the test is running."""
    wrappers = filter(is_wrapper, implementations_of(proceed))
    return [one for one in wrappers if not module_of(one).startswith("pytest_nativecrash.")]


def skip(*_: object) -> list[object]:
    """The interceptor that lets nothing through."""
    return []


def hook_without(hooks: Any, config: pytest.Config, name: str, packages: tuple[str, ...]) -> Callable[..., Any]:
    """Give that hook of `hooks`, less the plugins that come from those packages."""
    kept = {id(one.plugin) for one in getattr(hooks, name).get_hookimpls() if not comes_from(one, packages)}
    left_out = [one.plugin for one in getattr(config.hook, name).get_hookimpls() if id(one.plugin) not in kept]
    return config.pluginmanager.subset_hook_caller(name, left_out)


def is_interactive(call: pytest.CallInfo[Any], report: pytest.TestReport) -> bool:
    """Whether pytest would call `pytest_exception_interact` for this phase."""
    return runner.check_interactive_exception(call, report)


def run_protocol(item: pytest.Item, nextitem: pytest.Item | None) -> None:
    """In this very process."""
    config = item.config
    if _PROTOCOL not in config.stash:
        config.stash[_PROTOCOL] = hook_without(config.hook, config, "pytest_runtest_protocol", _FORKING_PLUGINS)
    config.stash[_PROTOCOL](item=item, nextitem=nextitem)


def inside_protocol_of(item: pytest.Item, is_wanted: Callable[[HookImpl], bool], work: Callable[[], object]) -> None:
    """Do `work` within some of the wrappers of that test's protocol."""
    wrappers = [one for one in item.config.hook.pytest_runtest_protocol.get_hookimpls() if is_wrapper(one)]
    through([*filter(is_wanted, wrappers)], {"item": item, "nextitem": item}, work)


def run_protocol_plainly(item: pytest.Item, nextitem: pytest.Item | None) -> None:
    """pytest's own, with no reruns. Reporters open and close a test in their wrappers."""
    wrappers = [*filter(is_wrapper, item.config.hook.pytest_runtest_protocol.get_hookimpls())]
    through(wrappers, {"item": item, "nextitem": nextitem}, partial(runner.pytest_runtest_protocol, item, nextitem))
