"""Notices when this process runs another program in its own place."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any


def on_exec(note: Callable[[bool], None]) -> Callable[[], None]:
    """`note` hears True before each `exec`, and False if it fails. Returns how to stop listening."""
    os = sys.modules["os"]

    def noting(execute: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(execute)
        def note_and_execute(*arguments: Any, **keywords: Any) -> None:
            note(True)
            try:
                execute(*arguments, **keywords)
            finally:
                note(False)

        return note_and_execute

    # The rest of the family calls these two.
    wrappers: dict[str, Any] = {name: noting(getattr(os, name)) for name in ("execv", "execve")}
    vars(os).update(wrappers)

    def stop() -> None:
        for name, wrapper in wrappers.items():
            if getattr(os, name) is wrapper:
                setattr(os, name, wrapper.__wrapped__)

    return stop
