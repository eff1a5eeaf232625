"""Tells which of a suite's values differ from one import to the next, such as a pid, a port or a temporary folder.

Workers forked from one server would all have the same, where each new process has its own.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Generator, Iterator
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType

import pytest

from ...compat.hooks import outermost
from ...system.stdlib import gc, os

_OPAQUE = (ModuleType, FunctionType, BuiltinFunctionType, MethodType, CodeType)
_INSTALLED = re.compile(r"/(?:site|dist)-packages/|/lib(?:64)?/python\d")
_DEPTH = 3
_WIDTH = 40
# Pids and ports lie below this. Addresses lie above it, and differ without meaning anything.
_LARGEST_NUMBER = 1 << 22


class Fingerprinter:
    """Made before any conftest. Its hashes are comparable among forks of one process, which hash alike."""

    def __init__(self, config: pytest.Config, on_taken: Callable[[dict[str, int]], None]) -> None:
        self._config, self._on_taken = config, on_taken
        self._own_attributes, self._own_modules = set(vars(config)), set(sys.modules)

    @outermost
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        """No code of the suite's is run."""
        values = {f"os.environ[{name!r}]": hash(value) for name, value in os.environ.items()}
        for name, value in self._added_to_config():
            values[f"config.{name}"] = _hash(value, "", _DEPTH - 1)
        for module in self._modules_of_suite(session):
            home = str(vars(module).get("__name__"))
            for name, value in list(vars(module).items()):
                if type(value) not in _OPAQUE and not str(name).startswith(("__", "@")):
                    values[f"{home}.{name}"] = _hash(value, home, _DEPTH)
        values["the set of test ids"] = sum(hash(item.nodeid) for item in session.items)
        parameters = (item.callspec.params for item in session.items if hasattr(item, "callspec"))
        values["a parameter of a test"] = sum(_hash(of_test, "", _DEPTH) for of_test in parameters)
        self._on_taken(values)
        return (yield)

    def _added_to_config(self) -> Iterator[tuple[str, object]]:
        """By a conftest. The objects of installed plugins are made to be used from a fork, as under --forked."""
        installed = {"_pytest", "pluggy", "argparse", *map(_package_of, self._installed_plugins())}
        for name, value in vars(self._config).items():
            if name not in self._own_attributes and _package_of(type(value)) not in installed:
                yield name, value

    def _installed_plugins(self) -> Iterator[object]:
        plugins = self._config.pluginmanager.get_plugins()
        return (plugin for plugin in plugins if type(plugin) is ModuleType and _is_installed(plugin))

    def _modules_of_suite(self, session: pytest.Session) -> set[ModuleType]:
        """Conftests, test files, and what they have imported from the project's folder."""
        root = os.path.join(self._config.rootpath, "")
        imported = (module for name, module in list(sys.modules.items()) if name not in self._own_modules)
        modules = {module for module in imported if type(module) is ModuleType and _file_of(module).startswith(root)}
        modules.update(plugin for plugin in self._config.pluginmanager.get_plugins() if type(plugin) is ModuleType)
        nodes = {parent.getparent(pytest.Module) for parent in {item.parent for item in session.items} if parent}
        tests = {node.obj for node in nodes if type(node) is pytest.Module}
        return tests | {module for module in modules if not _is_installed(module)}


def _file_of(module: ModuleType) -> str:
    return str(vars(module).get("__file__"))


def _is_installed(module: ModuleType) -> bool:
    return bool(_INSTALLED.search(_file_of(module))) or _package_of(module) == "pytest_nativecrash"


def _package_of(owner: object) -> str:
    return str(getattr(owner, "__name__" if type(owner) is ModuleType else "__module__", "")).partition(".")[0]


def _hash(value: object, module: str, depth: int) -> int:
    kind = type(value)
    if kind is str or kind is bytes or (kind is int and 0 < value < _LARGEST_NUMBER):  # type: ignore[operator]
        return hash(value)
    is_foreign_class = issubclass(kind, type) and type.__getattribute__(value, "__dict__").get("__module__") != module
    if not depth or kind in _OPAQUE or is_foreign_class:
        return 0
    return sum(_hash(member, module, depth - 1) for member in gc.get_referents(value)[:_WIDTH])
