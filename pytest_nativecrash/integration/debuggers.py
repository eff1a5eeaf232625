"""Notices pydevd, the debugger behind VS Code (debugpy), PyCharm and PyDev. Unlike pdb, it tells pytest nothing."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

from ..process.debug_log import ignoring

_listeners: list[Callable[[], None]] = []


def is_attached() -> bool:
    """Return whether an editor is debugging this process. A debugpy that only listens for one does not count."""
    debugger = getattr(sys.modules.get("pydevd"), "get_global_debugger", lambda: None)()
    return debugger is not None and bool(getattr(debugger, "is_attached", lambda: True)())


def on_stop(listener: Callable[[], None]) -> None:
    """Call `listener` whenever a thread is about to wait for the person at the editor."""
    if not _listeners:
        if "pydevd" in sys.modules:
            _announce_stops(sys.modules["pydevd"])
        else:  # A test may start the debugger itself.
            sys.meta_path.insert(0, _Finder())
    if listener not in _listeners:
        _listeners.append(listener)


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name == "pydevd" else None
        if spec is None or type(spec.loader) is not SourceFileLoader:
            return None
        spec.loader = _Loader(name, spec.loader.path)
        return spec


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _announce_stops(module)


def _announce_stops(pydevd: Any) -> None:
    def announcing(wait: Callable[..., object]) -> Callable[..., object]:
        @functools.wraps(wait)
        def announce_and_wait(*arguments: object, **keywords: object) -> object:
            for listener in _listeners:
                listener()
            return wait(*arguments, **keywords)

        return announce_and_wait

    # The first waits at a breakpoint, and the second in `debugpy.wait_for_client()`.
    for name in ("do_wait_suspend", "block_until_configuration_done"):
        with ignoring(AttributeError):
            setattr(pydevd.PyDB, name, announcing(getattr(pydevd.PyDB, name)))
