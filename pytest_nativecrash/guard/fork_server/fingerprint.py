"""Tells which of a suite's values differ from one import to the next, such as a pid, a port or a temporary folder.

Workers forked from one server would all have the same, where each new process has its own.
"""

from __future__ import annotations

import sys
from collections.abc import Generator, Iterator
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType

import pytest

from ...child.recorder import Recorder
from ...compat.hooks import outermost
from ...ipc.journal import Fingerprinted
from ...system.stdlib import gc, os

#: The key of the `random` module's state, which is equal if the suite has seeded it.
RANDOM_STATE = "random"

_OPAQUE = (ModuleType, FunctionType, BuiltinFunctionType, MethodType, CodeType)
_DEPTH = 3
_WIDTH = 40
# Pids and ports lie below this. Addresses lie above it, and differ without meaning anything.
_LARGEST_NUMBER = 1 << 22


class FirstImport:
    """In the first child, which may never be followed by another."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    @outermost
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        self._recorder.note(Fingerprinted(fingerprint(session)))
        return (yield)


def fingerprint(session: pytest.Session) -> dict[str, int]:
    """Comparable among forks of one process, which hash alike. No code of the suite's is run."""
    values = {f"os.environ[{name!r}]": hash(value) for name, value in os.environ.items()}
    for name, value in vars(session.config).items():
        # A conftest may add its own.
        if not (name.startswith("_") or type(value).__module__.startswith(("_pytest", "pluggy", "argparse"))):
            values[f"config.{name}"] = _hash(value, "", _DEPTH - 1)
    for module in _modules_of_suite(session):
        for name, value in vars(module).items():
            if type(value) not in _OPAQUE and not name.startswith(("__", "@")):
                values[f"{module.__name__}.{name}"] = _hash(value, module.__name__, _DEPTH)
    if random := sys.modules.get("random"):
        values[RANDOM_STATE] = hash(random.getstate())
    return values


def _modules_of_suite(session: pytest.Session) -> Iterator[ModuleType]:
    for plugin in session.config.pluginmanager.get_plugins():
        if type(plugin) is ModuleType and "-packages" not in str(vars(plugin).get("__file__")):
            yield plugin
    nodes = {parent.getparent(pytest.Module) for parent in {item.parent for item in session.items} if parent}
    yield from (node.obj for node in nodes if type(node) is pytest.Module)


def _hash(value: object, module: str, depth: int) -> int:
    kind = type(value)
    if kind is str or kind is bytes or (kind is int and 0 < value < _LARGEST_NUMBER):  # type: ignore[operator]
        return hash(value)
    is_foreign_class = issubclass(kind, type) and type.__getattribute__(value, "__dict__").get("__module__") != module
    if not depth or kind in _OPAQUE or is_foreign_class:
        return 0
    return sum(_hash(member, module, depth - 1) for member in gc.get_referents(value)[:_WIDTH])
