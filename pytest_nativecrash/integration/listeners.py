"""Decides which plugins hear of a test that ran in another process, and keeps them from repeating what they did."""

from __future__ import annotations

import builtins
import contextlib
import io
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from types import ModuleType
from typing import IO, Any

import pytest
from pluggy import HookImpl

from ..process.debug_log import ignoring
from ..process.stdlib import os
from ..settings import SETTINGS
from .hooks import Interceptor, Proceed, comes_from, implementations_of, intercept, is_wrapper, module_of, proceed_with
from .reporting import Mute, printing_nothing

__tracebackhide__ = True


_HOOKS = ("pytest_runtest_logstart", "pytest_runtest_logreport", "pytest_runtest_logfinish", "pytest_warning_recorded")
#: Without these a run would forget its failures.
_INDISPENSABLE = ("_pytest", "pytest_nativecrash")
#: An xdist worker's line to its controller, which has outlived the crash.
_XDIST_REMOTE = "__channelexec__"

_ECHOED_HOOKS = ("pytest_runtest_protocol", "pytest_runtest_makereport", "pytest_exception_interact")
#: These open a debugger in `pytest_exception_interact`, which shows nothing where the test has not run.
DEBUGGERS = ("_pytest.debugging.", "pytest_pudb.", "pytest_pycharm.")
#: These set the time limits and the warning filters of a test.
LIMITING = ("_pytest.", "pytest_timeout.", "pytest_nativecrash.")
#: These keep a record of each test for which their hooks are called, or run it again.
RECORDERS = ("allure_pytest.", "teamcity.", "pytest_jsonreport.", "pytest_rerunfailures.", "pytest_retry.")
#: In the echoed hooks these work on the running test alone, and remember nothing that a later one needs.
_FORGETFUL = (
    *DEBUGGERS,
    *RECORDERS,
    "_pytest.",
    "_hypothesis_pytestplugin.",
    "pytest_benchmark.",
    "pytest_forked.",
    "pytest_html.",
    "pytest_isolate.",
    "pytest_nativecrash.",
    "pytest_timeout.",
)
#: These send results from the echoed hooks, unless they have just sent them from the log hooks.
_EDITORS = ("vscode_pytest.",)
_NOT_REPLAYED = pytest.StashKey[set[int]]()


def echo_listeners(config: pytest.Config, hooks: Any, is_logged: bool) -> dict[str, list[HookImpl]]:
    """Find, for each echoed hook, the implementations that may remember a test.

    `hooks` are those of the test's file, and `is_logged` says whether the log hooks will hear of the test too.
    """
    if _NOT_REPLAYED not in config.stash:
        config.stash[_NOT_REPLAYED] = _not_replayed(config)
    left_out, forgetful = config.stash[_NOT_REPLAYED], _FORGETFUL if is_logged else (*_FORGETFUL, *_EDITORS)

    def listens(implementation: HookImpl) -> bool:
        is_forgetful = comes_from(implementation, forgetful) and not hasattr(implementation.plugin, "hears_echoes")
        return not is_forgetful and id(implementation.plugin) not in left_out

    # pytest calls the protocol hook of every conftest, wherever the test lies.
    callers = {name: getattr(config.hook if name == _ECHOED_HOOKS[0] else hooks, name) for name in _ECHOED_HOOKS}
    return {name: [*filter(listens, caller.get_hookimpls())] for name, caller in callers.items()}


def only_pytest_follows_tests(config: pytest.Config) -> bool:
    """Tell whether no other plugin chooses the tests, or hears of them and so might print or stop the run."""
    loops = [one for one in config.hook.pytest_runtestloop.get_hookimpls() if not is_wrapper(one)]
    loggers = [one for name in _HOOKS for one in getattr(config.hook, name).get_hookimpls()]
    are_own = all(module_of(one).partition(".")[0] in _INDISPENSABLE for one in (*loops, *loggers))
    return are_own and not any(echo_listeners(config, config.hook, is_logged=True).values())


def _not_replayed(config: pytest.Config) -> set[int]:
    return {id(plugin) for name in config.stash[SETTINGS].no_replay for plugin in _plugins_named(config, name)}


@contextlib.contextmanager
def heard_already(config: pytest.Config) -> Iterator[Interceptor]:
    """Let hook calls in the block rebuild the plugins' state: they print nothing, and honour `native_crash_no_replay`.

    A call that is under way already must go on through the interceptor that this gives.
    """
    left_out = _not_replayed(config)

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
    """Keep these collection errors and skips from being told again when this process's own collection meets them."""
    heard = {packed["nodeid"] for packed in packed_reports}

    def tell_once(proceed: Proceed, arguments: dict[str, Any]) -> Any:
        if arguments["report"].passed or arguments["report"].nodeid not in heard:
            return proceed()
        with heard_already(config) as tell:
            return tell(proceed, arguments)

    if heard:
        intercept(config, {"pytest_collectreport": tell_once})


def warn_of_unknown_names(config: pytest.Config) -> None:
    """Warn of names in `native_crash_no_replay` that match nothing. It is no error, since a run may lack a plugin."""
    for name in config.stash[SETTINGS].no_replay:
        if not _plugins_named(config, name) and not hasattr(config, "workerinput"):
            text = (
                f"native_crash_no_replay: {name!r} names no plugin that can be left out. Give the name of a loaded "
                "plugin, its module or its distribution, other than pytest's own; --trace-config lists them."
            )
            # This does not go through `warnings`, where `-W error` would make it an internal error.
            warning = warnings.WarningMessage(
                pytest.PytestConfigWarning(text), pytest.PytestConfigWarning, str(config.inipath or "pytest"), 0
            )
            arguments = {"warning_message": warning, "when": "config", "nodeid": "", "location": None}
            config.hook.pytest_warning_recorded.call_historic(kwargs=arguments)


def _plugins_named(config: pytest.Config, name: str) -> list[object]:
    """Find the plugin with the objects that its code has registered, since most reporters are such nameless objects."""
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


class AlreadyDone(pytest.fail.Exception):  # type: ignore[misc,name-defined]
    """Ends a hook at an act that cannot be faked. It passes by `except Exception`, so that no client retries."""


def refuse(*_: object, **__: object) -> None:
    raise AlreadyDone("another process has done this already")


@contextlib.contextmanager
def without_side_effects(config: pytest.Config) -> Iterator[None]:
    """Drop this thread's output and new files, skip its sleeps, and refuse its connections and programs.

    Whatever a plugin does in the hooks of a test that ran elsewhere, it has done there already.
    """
    diverted: list[tuple[IO[Any], Any]] = []
    modules = sys.modules
    # These are the modules as plugins see them, and not our copies.
    replacements: list[tuple[Any, str, Callable[..., Any]]] = [
        (builtins, "open", partial(_open_diverted, builtins.open, diverted)),
        (io, "open", partial(_open_diverted, io.open, diverted)),
        (modules["time"], "sleep", lambda _: None),
        (modules["socket"].socket, "connect", refuse),
        (modules["subprocess"].Popen, "_execute_child", refuse),
        *((modules["os"], name, refuse) for name in ("fork", "system", "remove", "unlink", "rename", "replace")),
    ]
    with contextlib.ExitStack() as undo:
        undo.callback(_reconnect, diverted)
        for owner, name, replacement in replacements:
            if original := getattr(owner, name, None):
                undo.callback(setattr, owner, name, original)
                setattr(owner, name, _in_this_thread(replacement, original))
        mute = Mute(config)
        mute.turn(on=True)
        undo.callback(mute.turn, on=False)
        undo.enter_context(printing_nothing())
        yield


def _in_this_thread(replacement: Callable[..., Any], original: Callable[..., Any]) -> Callable[..., Any]:
    thread = threading.get_ident()

    def call(*arguments: Any, **keywords: Any) -> Any:
        return (replacement if threading.get_ident() == thread else original)(*arguments, **keywords)

    return call


def _open_diverted(
    original: Callable[..., IO[Any]],
    diverted: list[tuple[IO[Any], Any]],
    file: Any,
    mode: str = "r",
    *arguments: Any,
    **keywords: Any,
) -> IO[Any]:
    if isinstance(file, int) or not set(mode) & set("wax"):
        return original(file, mode, *arguments, **keywords)
    stream = original(os.devnull, mode.replace("x", "w"), *arguments, **keywords)
    diverted.append((stream, file))
    return stream


def _reconnect(diverted: list[tuple[IO[Any], Any]]) -> None:
    """Point the diverted files that are still open at their real paths, since a plugin may keep one for later hooks."""
    for stream, path in diverted:
        with ignoring(OSError, ValueError):
            if not stream.closed:
                stream.flush()
                real = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0), 0o666)
                os.dup2(real, stream.fileno(), inheritable=False)
                os.close(real)
