"""Who hears what has been said once already, when a new process goes on with a run."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any

import pytest

from ..settings import SETTINGS
from .hooks import Interceptor, Proceed, implementations_of, intercept, module_of, proceed_with
from .reporting import Mute, printing_nothing

_HOOKS = ("pytest_runtest_logstart", "pytest_runtest_logreport", "pytest_runtest_logfinish", "pytest_warning_recorded")
#: Without these a run would forget its failures.
_INDISPENSABLE = ("_pytest", "pytest_nativecrash")
#: An xdist worker's line to its controller, which has outlived the crash.
_XDIST_REMOTE = "__channelexec__"


@contextlib.contextmanager
def heard_already(config: pytest.Config) -> Iterator[Interceptor]:
    """Hook calls in here rebuild the plugins' state. They print nothing, and pass by `native_crash_no_replay`.

    A call that is under way already must go on through the interceptor that this gives.
    """
    names = config.stash[SETTINGS].no_replay
    left_out = {id(plugin) for name in names for plugin in _plugins_named(config, name)}

    def tell_the_others(proceed: Proceed, _: object) -> Any:
        everyone = implementations_of(proceed)
        others = [one for one in everyone if id(one.plugin) not in left_out and module_of(one) != _XDIST_REMOTE]
        return proceed_with(proceed, others)

    with contextlib.ExitStack() as undo:
        if left_out:
            undo.callback(intercept(config, dict.fromkeys(_HOOKS, tell_the_others)))
        mute = Mute(config)
        mute.turn(on=True)
        undo.callback(mute.turn, on=False)
        undo.enter_context(printing_nothing())
        yield tell_the_others


def note_heard_collections(config: pytest.Config, packed_reports: Iterable[Any]) -> None:
    """Each process collects anew, and meets the errors and skips that these reports have told."""
    heard = {packed["nodeid"] for packed in packed_reports}

    def tell_once(proceed: Proceed, arguments: dict[str, Any]) -> Any:
        if arguments["report"].passed or arguments["report"].nodeid not in heard:
            return proceed()
        with heard_already(config) as tell:
            return tell(proceed, arguments)

    if heard:
        intercept(config, {"pytest_collectreport": tell_once})


def warn_of_unknown_names(config: pytest.Config) -> None:
    """After collection, which loads conftests. No error: this run may simply be without that plugin."""
    for name in config.stash[SETTINGS].no_replay:
        if not _plugins_named(config, name) and not hasattr(config, "workerinput"):
            text = (
                f"native_crash_no_replay: {name!r} names no plugin that can be left out. Give the name of a loaded "
                "plugin, its module or its distribution, other than pytest's own; --trace-config lists them."
            )
            # Not through `warnings`, where `-W error` would make it an internal error.
            warning = warnings.WarningMessage(
                pytest.PytestConfigWarning(text), pytest.PytestConfigWarning, str(config.inipath or "pytest"), 0
            )
            arguments = {"warning_message": warning, "when": "config", "nodeid": "", "location": None}
            config.hook.pytest_warning_recorded.call_historic(kwargs=arguments)


def _plugins_named(config: pytest.Config, name: str) -> list[object]:
    """With the objects that its code has registered, since most reporters are such an object and have no name."""
    manager = config.pluginmanager
    named = manager.get_plugin(name) or manager.get_plugin(str(config.rootpath / name))
    modules = {name}
    if isinstance(named, ModuleType):
        modules.add(named.__name__)
    for plugin, distribution in manager.list_plugin_distinfo():
        if plugin is named or _normalized(distribution.project_name) == _normalized(name):
            modules.add(_home_of(plugin).partition(".")[0])
    prefixes = tuple(f"{module}." for module in modules)
    found = [
        plugin for plugin in manager.get_plugins() if plugin is named or f"{_home_of(plugin)}.".startswith(prefixes)
    ]
    return [plugin for plugin in found if _home_of(plugin).partition(".")[0] not in _INDISPENSABLE]


def _home_of(plugin: object) -> str:
    return str(plugin.__name__ if isinstance(plugin, ModuleType) else getattr(plugin, "__module__", ""))


def _normalized(distribution: str) -> str:
    return distribution.lower().replace("_", "-")
