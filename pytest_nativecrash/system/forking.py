"""Forks a child that is as like its parent as can be, and knows when none can be."""

from __future__ import annotations

import re
import sys
import threading
import warnings
from collections.abc import Callable

from . import CAN_HOLD
from .debug_log import ignoring
from .process import Forked
from .stdlib import ctypes, gc, open, os
from .threads import has_native_threads

_RUNTIMES = re.compile(r"/\S*(?:libgomp|libjvm|libcuda\.so|/nvidia)\S*")
_NOT_INITIALISED = 3
_libc = ctypes.CDLL(None) if CAN_HOLD else None
_is_ours = False


def fork() -> Forked | None:
    """None in the child."""
    global _is_ours
    flush_streams()
    # Python reseeds in a forked child, which would undo the user's own seed.
    random = sys.modules.get("random")
    random_state = random and random._inst.getstate()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # of threads; `fork_hazard` looks for those that matter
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
    """For fork handlers, to tell our children from a test's."""
    return _is_ours


def flush_streams() -> None:
    """Or both processes would write what is buffered."""
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with ignoring(AttributeError, OSError, ValueError):
            stream.flush()  # type: ignore[union-attr]
    if _libc:
        _libc.fflush(None)


def fork_hazard() -> str | None:
    """The runtime in this process that a forked child could not use, if there is one."""
    if not CAN_HOLD:
        return "this system"
    # Each of these runtimes starts threads, and counting those is much cheaper than reading the maps.
    if not has_native_threads():
        return None
    with open("/proc/self/maps", errors="replace") as maps:
        loaded = set(_RUNTIMES.findall(maps.read()))
    for path in loaded:
        if "libjvm" in path:
            return "a JVM"
        if path.startswith("/dev/nvidia") or ("libcuda.so" in path and _cuda_is_initialised(path)):
            return "CUDA"
    # An idle OpenMP thread cannot be told from any other native thread, so this errs toward a new interpreter.
    return "GNU OpenMP" if any("libgomp" in path for path in loaded) else None


def _cuda_is_initialised(path: str) -> bool:
    try:
        return bool(ctypes.CDLL(path).cuDeviceGetCount(ctypes.byref(ctypes.c_int())) != _NOT_INITIALISED)
    except (OSError, AttributeError):
        return True
