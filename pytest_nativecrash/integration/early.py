"""What the plugin needs before the conftests are loaded. An unused plugin imports this file too, so it stays small."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

import pytest

#: A state of `random` that no seed has led to. The first is taken before any code of the suite runs.
UNSEEDED_RANDOM = pytest.StashKey[Any]()


def do_not_rewrite_us(pluginmanager: pytest.PytestPluginManager) -> None:
    """Keep pytest from rewriting our modules.

    That ignores installed bytecode, and would slow down every late import.
    """
    getattr(pluginmanager.rewrite_hook, "_must_rewrite", set()).discard("pytest_nativecrash")


def _callers_of_prepareconfig() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_name != "_prepareconfig":
        frame = frame.f_back
    while frame and (frame := frame.f_back):
        yield frame


def early_workerinput() -> dict[str, Any] | None:
    """Find an xdist worker's input on the stack. xdist sets `config.workerinput` too late, after the conftests."""
    caller = next(_callers_of_prepareconfig(), None)
    is_worker = caller and caller.f_globals.get("__name__") == "__channelexec__"
    return caller.f_globals.get("workerinput") if caller and is_worker else None


def started_from_console() -> bool:
    nearest = (frame.f_code.co_name for frame, _ in zip(_callers_of_prepareconfig(), range(2), strict=False))
    return any(name.endswith("console_main") for name in nearest)


def override_ini(config: pytest.Config, name: str, value: object) -> None:
    config._inicache[name] = value
