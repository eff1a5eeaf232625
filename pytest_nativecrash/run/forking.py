"""Forks a child that is as like its parent as can be, and knows when none can be."""

from __future__ import annotations

import contextlib
import re
import sys
import warnings

from ..capture import CAN_HOLD
from ..capture.process import Forked
from ..capture.stdlib import ctypes, gc, open, os

_RUNTIMES = re.compile(r"/\S*(?:libgomp|libjvm|libcuda\.so|/nvidia)\S*")
_NOT_INITIALISED = 3


def fork() -> Forked | None:
    """None in the child."""
    from ..capture.hold import forking_own_child

    flush_streams()
    # Python reseeds in a forked child, which would undo the user's own seed.
    random = sys.modules.get("random")
    random_state = random and random.getstate()
    with forking_own_child(), warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # of threads; `fork_hazard` looks for those that matter
        pid = os.fork()
    if pid:
        return Forked(pid)
    # All that is inherited now counts as old. A collection would copy its pages, and none is due for a long time.
    gc.freeze()
    gc.unfreeze()
    if random:
        random.setstate(random_state)
    return None


def flush_streams() -> None:
    """Or both processes would write what is buffered."""
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()  # type: ignore[union-attr]
    if CAN_HOLD:
        from ..capture.hold import libc

        libc.fflush(None)


def fork_hazard() -> str | None:
    """The runtime in this process that a forked child could not use, if there is one."""
    if not CAN_HOLD:
        return "this system"
    from ..capture.threads import has_native_threads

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
