"""Finds reasons why a fork of this process would not do in place of a new process. Linux only."""

from __future__ import annotations

import datetime
import re
import stat
import sys
import warnings
from collections.abc import Iterator
from types import FrameType
from typing import Any

import pytest

from ...compat.adapters.rerunfailures import idle_sockets
from ...ipc.journal import Fingerprinted
from ...system import procfs
from ...system.forking import fork, fork_hazard
from ...system.stdlib import fcntl, os, signal, time
from ...system.threads import own_threads
from .fingerprint import is_of_suite

_MEMORY_DEVICES = 1  # This is the major number of /dev/null and /dev/urandom.
_THREAD_EXIT_SECONDS = 0.05

_CLOCKS = (
    *(getattr(time, name) for name in ("time", "time_ns", "localtime", "gmtime", "strftime", "ctime", "asctime")),
    *(datetime.datetime.now, datetime.datetime.utcnow, datetime.datetime.today, datetime.date.today),
)
_SOURCES = {**dict.fromkeys(_CLOCKS, "the clock"), os.urandom: "the system's randomness"}
#: These modules hand what they read to their caller.
_GO_BETWEENS = ("uuid", "secrets", "random")


class ForkHazards:
    """Made before any conftest, since what the process has by then is shared by a new child too."""

    def __init__(self, config: pytest.Config, folder: str) -> None:
        self._config, self._folder = config, folder
        self._inherited = {identity for _, identity, _ in _open_files()}
        self._inherited_memory = set(_shared_memory())
        self._reading: str | None = None
        self._profiler = self._note_call if sys.getprofile() is None else None
        if self._profiler:
            sys.setprofile(self._profiler)

    def stop_watching(self) -> None:
        if self._profiler and sys.getprofile() is self._profiler:
            sys.setprofile(None)
        else:
            self._reading = self._reading or "a profiler is running"

    def find(self, earlier: Fingerprinted, now: Fingerprinted) -> str | None:
        """Return the first hazard, in words. `earlier` and `now` come from two imports of the suite."""
        changed = [
            name for name in {**now.values, **earlier.values} if earlier.values.get(name) != now.values.get(name)
        ]
        return (
            self._open_file()
            or self._memory()
            or _children()
            or _timer()
            or _threads()
            or (f"{changed[0]} is different in each process" if changed else None)
            or self._reading
            or now.gap
            or earlier.gap
        )

    def _note_call(self, frame: FrameType, event: str, function: Any) -> None:
        """Notice the suite reading a value that two imports may agree on by chance, or that it may hide in a library.

        The pid needs no watching where it is kept in sight, since no two imports have the same.
        """
        if event != "c_call" or type(function) is not type(len) or function not in _SOURCES:
            return
        if frame.f_code.co_name == "getrandbits":  # NumPy draws like this even for a generator that it then seeds.
            return
        while frame.f_back and frame.f_globals.get("__name__") in _GO_BETWEENS:
            frame = frame.f_back
        if not self._reading and is_of_suite(frame.f_globals):
            place = f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
            self._reading = f"{place} reads {_SOURCES[function]} before the first test"

    def _open_file(self) -> str | None:
        harmless = idle_sockets(self._config)
        for number, identity, info in _open_files():
            name = os.readlink(f"/proc/self/fd/{number}")
            is_ours = identity in self._inherited or number in harmless or name.startswith(self._folder)
            has_no_position = stat.S_ISCHR(info.st_mode) and os.major(info.st_rdev) == _MEMORY_DEVICES
            if is_ours or has_no_position:
                continue
            details = procfs.read(f"/proc/self/fdinfo/{number}")
            if "\nlock:" in details:
                return f"{name} is locked"
            mode = fcntl.fcntl(number, fcntl.F_GETFL) & (os.O_ACCMODE | os.O_APPEND)
            is_log = stat.S_ISREG(info.st_mode) and mode == os.O_WRONLY | os.O_APPEND
            # A kernel that does not give these details, as in a sandbox, would not tell of a lock either.
            if not (is_log and "\nmnt_id:" in details):
                return f"{name} is open"
        return None

    def _memory(self) -> str | None:
        for line in set(_shared_memory()) - self._inherited_memory:
            return f"shared memory is in use ({line.split(maxsplit=5)[-1]})"
        if procfs.status_field(os.getpid(), "VmLck") not in ("", "0 kB"):
            return "memory is locked"
        return None


def _open_files() -> Iterator[tuple[int, tuple[int, int], os.stat_result]]:
    for name in os.listdir("/proc/self/fd"):
        if os.path.exists(f"/proc/self/fd/{name}"):  # One was that of the listing.
            info = os.fstat(int(name))
            yield int(name), (info.st_dev, info.st_ino), info


def _shared_memory() -> Iterator[str]:
    return (line for line in procfs.read("/proc/self/maps").splitlines() if re.match(r"\S+ .w.s ", line))


def _children() -> str | None:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return None
    return "it has child processes"


def _timer() -> str | None:
    timers = (signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF)
    is_set = any(signal.getitimer(timer)[0] for timer in timers) or procfs.read("/proc/self/timers")
    return "an alarm is set" if is_set else None


def _threads() -> str | None:
    """Libraries that prepare for a fork stop their threads on both sides, or start them on both. So fork, and count."""
    if not own_threads():
        return None
    if (hazard := fork_hazard()) in ("CUDA", "a JVM"):
        return f"{hazard} is running"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # JAX warns of every fork.
        probe = fork()
    if probe is None:
        os._exit(min(own_threads(), 255))
    in_child = probe.wait()
    deadline = time.monotonic() + _THREAD_EXIT_SECONDS
    while min(own_threads(), 255) > in_child:
        if time.monotonic() > deadline:
            return "a fork would lose threads"
        time.sleep(0.002)
    return None
