"""Finds what this process has that a fork would lose, or would share with its parent."""

from __future__ import annotations

import re
import stat
import sys
import warnings
from collections.abc import Collection, Iterator

from ...backend import backend
from ...process.forking import fork, own_threads
from ...process.stdlib import ctypes, fcntl, open, os, signal, time
from . import procfs

_RUNTIMES = re.compile(r"/\S*(?:libgomp|libjvm|libcuda\.so|/nvidia)\S*")
_NOT_INITIALISED = 3
_MEMORY_DEVICES = 1  # This is the major number of /dev/null and /dev/urandom.
_THREAD_EXIT_SECONDS = 0.05


def unforkable_runtime() -> str | None:
    """Name the runtime in this process that a forked child could not use, if there is one."""
    # Each of these runtimes starts threads, and counting those is much cheaper than reading the maps.
    if backend.thread_count() <= len(sys._current_frames()):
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


class Snapshot:
    """Notes what is open before any conftest. A new child shares that too, so only later additions count."""

    def __init__(self, own_folder: str) -> None:
        self._folder = own_folder
        self._inherited = {identity for _, identity, _ in _open_files()}
        self._inherited_memory = set(_shared_memory())

    def find_fork_hazard(self, harmless_descriptors: Collection[int]) -> str | None:
        return self._open_file(harmless_descriptors) or self._memory() or _children() or _timer() or _threads()

    def _open_file(self, harmless: Collection[int]) -> str | None:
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
    """Count the threads on both sides of a trial fork. A library that prepares for forks comes out even."""
    if not own_threads():
        return None
    if (hazard := unforkable_runtime()) in ("CUDA", "a JVM"):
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
