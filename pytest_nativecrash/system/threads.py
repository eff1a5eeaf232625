"""Whether this process has threads that a forked child would miss. Linux only."""

from __future__ import annotations

import sys
import threading
from types import FrameType

from .stdlib import os

# These run beside every test and hold nothing that a test needs.
_RUNNER_MODULES = ("execnet", "pytest_rerunfailures", "pytest_timeout")


def thread_count() -> int:
    try:
        return os.stat("/proc/self/task").st_nlink - 2
    except OSError:
        return 1


def has_native_threads() -> bool:
    return thread_count() > len(sys._current_frames())


def has_own_threads() -> bool:
    return own_threads() > 0


def own_threads() -> int:
    """Besides this one. Ask just after a fork, when libraries that prepare for one (OpenBLAS) have stopped theirs."""
    others = thread_count() - 1
    if others:
        frames = sys._current_frames()
        frames.pop(threading.get_ident(), None)
        others -= sum(map(_belongs_to_runner, frames.values()))
    return others


def _belongs_to_runner(innermost: FrameType) -> bool:
    frame: FrameType | None = innermost
    while frame:
        if str(frame.f_globals.get("__name__")).startswith(_RUNNER_MODULES):
            return True
        frame = frame.f_back
    return False
