"""Keeps a plugin's hook from acting outside its process a second time.

When a test has run in another process, plugins are taken through its hooks again here, so that they remember it.
Whatever they print, write or send in those hooks, they have printed, written or sent already.
"""

from __future__ import annotations

import builtins
import contextlib
import io
import sys
import threading
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, Any

import pytest

from ..system.debug_log import ignoring
from ..system.stdlib import os
from .reporting import Mute, printing_nothing

__tracebackhide__ = True


class AlreadyDone(pytest.fail.Exception):  # type: ignore[misc,name-defined]
    """Ends a hook at an act that cannot be faked. It passes by `except Exception`, so that no client retries."""


def refuse(*_: object, **__: object) -> None:
    raise AlreadyDone("another process has done this already")


@contextlib.contextmanager
def without_side_effects(config: pytest.Config) -> Iterator[None]:
    """Drop this thread's output and new files, skip its sleeps, and refuse its connections and programs."""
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
    """A plugin may keep a file open for its later hooks, whose writes must arrive."""
    for stream, path in diverted:
        with ignoring(OSError, ValueError):
            if not stream.closed:
                stream.flush()
                real = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0), 0o666)
                os.dup2(real, stream.fileno(), inheritable=False)
                os.close(real)
