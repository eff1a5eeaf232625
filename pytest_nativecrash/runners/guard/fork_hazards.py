"""Finds reasons why a fork of this process would not do in place of a new process.

One reason is a value that importing the suite makes anew each time, such as a pid, a port or a run id, which all
forked workers would share. To find those, the values of two imports are digested and compared.
"""

from __future__ import annotations

import builtins
import datetime
import re
import sys
from collections.abc import Callable, Generator, Iterator, Mapping
from types import FrameType, ModuleType
from typing import Any

import pytest

from ...backend import backend
from ...child.digests import Digester
from ...installation import is_installed
from ...integration.adapters.verdicts import idle_sockets
from ...integration.hooks import outermost
from ...process.journal import Fingerprinted
from ...process.stdlib import os, time

# These bound what a run with no crash pays. A suite that holds more is imported again after each crash.
_OBJECTS_IN_A_SUITE = 200_000
_OBJECTS_IN_A_TEST = 100


_CLOCKS = (
    *(getattr(time, name) for name in ("time", "time_ns", "localtime", "gmtime", "strftime", "ctime", "asctime")),
    *(datetime.datetime.now, datetime.datetime.utcnow, datetime.datetime.today, datetime.date.today),
)
_SOURCES = {**dict.fromkeys(_CLOCKS, "the clock"), os.urandom: "the system's randomness"}
#: These modules hand what they read to their caller.
_WRAPPER_MODULES = ("uuid", "secrets", "random")


class Fingerprinter:
    """Digests what the suite has added to the process. It must be made before any conftest is loaded."""

    def __init__(self, config: pytest.Config, on_taken: Callable[[Fingerprinted], None]) -> None:
        self._config, self._on_taken = config, on_taken
        self._earlier_attributes, self._earlier_modules = set(vars(config)), set(sys.modules)
        self._earlier_builtins = set(vars(builtins))

    @outermost
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        if session.items:  # xdist's controller has none, and is never forked.
            self._on_taken(self._take(session))
        return (yield)

    def _take(self, session: pytest.Session) -> Fingerprinted:
        modules = self._modules_of_suite(session)
        digester = Digester(_OBJECTS_IN_A_SUITE + _OBJECTS_IN_A_TEST * len(session.items), modules)
        values: dict[str, int] = {}
        gap = None
        try:
            for name, value in self._values(session, modules):
                values[name] = hash((values.get(name, 0), digester.digest(value)))
                gap = gap or (digester.gap and f"{name} {digester.gap}")
        except Exception as error:  # A run with no crash must not fail of this.
            gap = f"reading the suite's values failed: {error!r}"
        return Fingerprinted(values, gap)

    def _values(self, session: pytest.Session, modules: dict[str, ModuleType]) -> Iterator[tuple[str, object]]:
        config = self._config
        for name, text in os.environ.items():
            yield f"os.environ[{name!r}]", text
        yield "the working directory", os.getcwd()
        yield "sys.path", sys.path
        for name, value in list(vars(builtins).items()):
            if name not in self._earlier_builtins:
                yield f"builtins.{name}", value
        yield from self._added_to_config()
        for home, module in modules.items():
            for name, value in list(vars(module).items()):
                # The interpreter and pytest's rewriting of assertions make such names.
                if not re.match("__.*__$|@", str(name)):
                    is_key = type(value) is pytest.StashKey
                    yield f"{home}.{name}", config.stash.get(value, None) if is_key else value
        for _, plugin in config.pluginmanager.list_name_plugin():
            if type(plugin).__module__ in modules:
                yield f"the plugin {type(plugin).__name__}", plugin
        items = sorted(session.items, key=lambda item: item.nodeid)
        yield "the set of test ids", [item.nodeid for item in items]
        for item in items:
            if hasattr(item, "callspec"):
                yield "a parameter of a test", item.callspec.params

    def _added_to_config(self) -> Iterator[tuple[str, object]]:
        """Leave out the objects of installed plugins, which are made to be used from a fork, as under --forked."""
        plugins = [plugin for plugin in self._config.pluginmanager.get_plugins() if type(plugin) is ModuleType]
        installed = {"_pytest", "pluggy", "argparse"}
        installed.update(_package(plugin.__name__) for plugin in plugins if not is_of_suite(vars(plugin)))
        for name, value in vars(self._config).items():
            if name not in self._earlier_attributes and _package(type(value).__module__) not in installed:
                yield f"config.{name}", value

    def _modules_of_suite(self, session: pytest.Session) -> dict[str, ModuleType]:
        """Find the conftests, the test files, and all that they have imported and that is not installed."""
        imported = [module for name, module in list(sys.modules.items()) if name not in self._earlier_modules]
        loaded = [*imported, *self._config.pluginmanager.get_plugins()]
        modules = {module for module in loaded if type(module) is ModuleType and is_of_suite(vars(module))}
        nodes = {parent.getparent(pytest.Module) for parent in {item.parent for item in session.items} if parent}
        modules.update(node.obj for node in nodes if type(node) is pytest.Module)
        named: dict[str, ModuleType] = {}
        for module in sorted(modules, key=lambda module: str(vars(module).get("__file__"))):
            name = str(vars(module).get("__name__"))
            named[f"{name} ({module.__file__})" if name in named else name] = module  # Conftests can share a name.
        return named


def is_of_suite(module_globals: Mapping[str, Any]) -> bool:
    file, package = module_globals.get("__file__"), _package(module_globals.get("__name__"))
    return isinstance(file, str) and not is_installed(file) and package != "pytest_nativecrash"


def _package(module_name: object) -> str:
    return str(module_name).partition(".")[0]


class ForkHazards:
    """Looks for hazards that the suite has added. What the process has before any conftest, a new child shares too."""

    def __init__(self, config: pytest.Config, folder: str) -> None:
        self._config, self._snapshot = config, backend.snapshot(folder)
        self._reading: str | None = None
        self._profiler = self._note_call if sys.getprofile() is None else None
        if self._profiler:
            sys.setprofile(self._profiler)

    def stop_watching(self) -> None:
        if self._profiler and sys.getprofile() is self._profiler:
            sys.setprofile(None)
        else:
            self._reading = self._reading or "a profiler is running"

    def find(self, earlier: Fingerprinted, now: Fingerprinted) -> str | None:
        """Return the first hazard, in words. `earlier` and `now` come from two imports of the suite."""
        changed = [
            name for name in {**now.values, **earlier.values} if earlier.values.get(name) != now.values.get(name)
        ]
        return (
            self._snapshot.find_fork_hazard(idle_sockets(self._config))
            or (f"{changed[0]} is different in each process" if changed else None)
            or self._reading
            or now.gap
            or earlier.gap
        )

    def _note_call(self, frame: FrameType, event: str, function: Any) -> None:
        """Notice the suite reading a value that two imports may agree on by chance, or that it may hide in a library.

        The pid needs no watching where it is kept in sight, since no two imports have the same.
        """
        if event != "c_call" or type(function) is not type(len) or function not in _SOURCES:
            return
        if frame.f_code.co_name == "getrandbits":  # NumPy draws like this even for a generator that it then seeds.
            return
        while frame.f_back and frame.f_globals.get("__name__") in _WRAPPER_MODULES:
            frame = frame.f_back
        if not self._reading and is_of_suite(frame.f_globals):
            place = f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
            self._reading = f"{place} reads {_SOURCES[function]} before the first test"
