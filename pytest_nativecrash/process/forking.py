"""Forks a child that is as like its parent as can be, and finds the threads that such a child would lack."""

from __future__ import annotations

import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Protocol

from ..backend import backend
from .debug_log import ignoring
from .stdlib import gc, os, signal

#: What a new interpreter needs on its path to import this package.
PACKAGE_PARENT = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))

# These run beside every test and hold nothing that a test needs.
_RUNNER_MODULES = ("execnet", "pytest_rerunfailures", "pytest_timeout", "_pydevd_bundle.pydevd_daemon_thread")

_is_ours = False


class Process(Protocol):
    """The part of `subprocess.Popen` that a watcher uses."""

    @property
    def pid(self) -> int: ...

    def poll(self) -> int | None: ...

    def wait(self) -> int: ...

    def kill(self) -> None: ...


class Forked:
    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._returncode: int | None = None

    def poll(self) -> int | None:
        return self._reap(os.WNOHANG)

    def wait(self) -> int:
        return self._reap(0) or 0

    def kill(self) -> None:
        if self.poll() is None:
            os.kill(self.pid, 9)

    def _reap(self, options: int) -> int | None:
        if self._returncode is None:
            try:
                pid, status = os.waitpid(self.pid, options)
            except ChildProcessError:  # SIGCHLD is ignored, or something else has reaped it.
                pid, status = self.pid, 0
            self._returncode = os.waitstatus_to_exitcode(status) if pid else None
        return self._returncode


def keep_exit_statuses() -> bool:
    """Stop ignoring SIGCHLD, since the system then discards how each child has ended. Tell whether it was ignored."""
    is_ignored = backend.has_signals and signal.getsignal(signal.SIGCHLD) == signal.SIG_IGN
    if is_ignored:
        with ignoring(ValueError):  # Only the main thread may do this.
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    return is_ignored


def has_own_threads() -> bool:
    return own_threads() > 0


def own_threads() -> int:
    """Count the threads that the suite has started.

    Call this just after a fork, when libraries that prepare for one, such as OpenBLAS, have stopped theirs.
    """
    others = backend.thread_count() - 1
    if others:
        frames = sys._current_frames()
        frames.pop(threading.get_ident(), None)
        others -= sum(map(_belongs_to_runner, frames.values()))
    return others


def callers(innermost: FrameType | None = None) -> Iterator[FrameType]:
    """Yield the frames of a stack, by default this thread's. `traceback` can do the same, but is slow to import."""
    frame: FrameType | None = innermost or sys._getframe()
    while frame:
        yield frame
        frame = frame.f_back


def _belongs_to_runner(innermost: FrameType) -> bool:
    return any(str(frame.f_globals.get("__name__")).startswith(_RUNNER_MODULES) for frame in callers(innermost))


def fork() -> Forked | None:
    """Fork, and return None in the child."""
    global _is_ours
    flush_streams()
    # Python reseeds in a forked child, which would undo the user's own seed.
    random = sys.modules.get("random")
    random_state = random and random._inst.getstate()
    with warnings.catch_warnings():
        # Python warns of any thread, and the backend's `fork_hazard` looks for those that matter.
        warnings.simplefilter("ignore", DeprecationWarning)
        _is_ours = True
        try:
            pid = _fork_function()()
        finally:
            _is_ours = False
    if pid:
        return Forked(pid)
    # All that is inherited now counts as old. A collection would copy its pages, and none is due for a long time.
    gc.freeze()
    gc.unfreeze()
    # Older versions of Python leave the parent's id there.
    vars(threading.current_thread())["_native_id"] = threading.get_native_id()
    if random:
        random._inst.setstate(random_state)
    return None


def _fork_function() -> Callable[[], int]:
    """Return pydevd's `fork` where it has put one in. Without it, a child waits at a breakpoint unseen and for ever."""
    current: Callable[[], int] = sys.modules["os"].fork
    return current if str(getattr(current, "__module__", "")).startswith("_pydev") else os.fork


def is_our_fork() -> bool:
    """Tell a fork handler whether this fork is ours and not a test's."""
    return _is_ours


def flush_streams() -> None:
    """Write out what is buffered, since otherwise both sides of a fork would write it."""
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with ignoring(AttributeError, OSError, ValueError):
            stream.flush()  # type: ignore[union-attr]
    backend.flush_c_streams()
