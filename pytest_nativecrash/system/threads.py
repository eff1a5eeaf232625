"""This process's threads: where they stand and, on Linux, whether a forked child would miss any."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from types import FrameType

from .stdlib import os

# These run beside every test and hold nothing that a test needs.
_RUNNER_MODULES = ("execnet", "pytest_rerunfailures", "pytest_timeout", "_pydevd_bundle.pydevd_daemon_thread")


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


def callers(innermost: FrameType | None = None) -> Iterator[FrameType]:
    """By default this thread's. `traceback` has the same, and is slow to import."""
    frame: FrameType | None = innermost or sys._getframe()
    while frame:
        yield frame
        frame = frame.f_back


def _belongs_to_runner(innermost: FrameType) -> bool:
    return any(str(frame.f_globals.get("__name__")).startswith(_RUNNER_MODULES) for frame in callers(innermost))
