"""Notices when this process runs another program: in its own place, or as a subprocess."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from ..system.stdlib import subprocess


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


def on_subprocess_end(note: Callable[[], None]) -> None:
    """`note` is called whenever a `subprocess.Popen` learns that its process has ended."""
    popen: Any = subprocess.Popen.__base__
    learn = getattr(popen, "_handle_exitstatus", None)
    if learn is None:  # Windows
        return

    @functools.wraps(learn)
    def learn_and_note(*arguments: Any, **keywords: Any) -> None:
        learn(*arguments, **keywords)
        note()

    popen._handle_exitstatus = learn_and_note
