"""Reasons why a fork of this process might not do for a new one. In any doubt, the run restarts afresh. Linux only."""

from __future__ import annotations

import stat
import warnings
from collections.abc import Iterator

import pytest

from ...compat.adapters.rerunfailures import idle_sockets
from ...system import procfs
from ...system.forking import fork, fork_hazard
from ...system.stdlib import fcntl, os, signal, time
from ...system.threads import own_threads

_MEMORY_DEVICES = 1  # the major number of /dev/null and /dev/urandom
_THREAD_EXIT_SECONDS = 0.05


class Doubts:
    def __init__(self, config: pytest.Config, folder: str) -> None:
        """Before any conftest: what is open now is shared by a fresh child too."""
        self._config, self._folder = config, folder
        self._inherited = {identity for _, identity, _ in _open_files()}
        self._inherited_memory = set(_shared_memory())

    def first(self, earlier: dict[str, int] | None, now: dict[str, int]) -> str | None:
        """`earlier` and `now` are the fingerprints of two imports."""
        if earlier is None:
            return "the suite has been imported only once"
        if changed := [name for name, value in now.items() if earlier.get(name) != value]:
            return f"{changed[0]} is different in each process"
        return self._file() or self._memory() or _children() or _timer() or _threads()

    def _file(self) -> str | None:
        harmless = idle_sockets(self._config)
        for number, identity, info in _open_files():
            name = os.readlink(f"/proc/self/fd/{number}")
            is_ours = identity in self._inherited or number in harmless or name.startswith(self._folder)
            has_no_position = stat.S_ISCHR(info.st_mode) and os.major(info.st_rdev) == _MEMORY_DEVICES
            is_log = stat.S_ISREG(info.st_mode) and fcntl.fcntl(number, fcntl.F_GETFL) & os.O_APPEND
            if not (is_ours or has_no_position or is_log):
                return f"{name} is open"
        return None

    def _memory(self) -> str | None:
        for line in set(_shared_memory()) - self._inherited_memory:
            return f"shared memory is in use ({line.split(maxsplit=5)[-1]})"
        return None


def _open_files() -> Iterator[tuple[int, tuple[int, int], os.stat_result]]:
    for name in os.listdir("/proc/self/fd"):
        if os.path.exists(f"/proc/self/fd/{name}"):  # One was that of the listing.
            info = os.fstat(int(name))
            yield int(name), (info.st_dev, info.st_ino), info


def _shared_memory() -> Iterator[str]:
    return (line for line in procfs.read("/proc/self/maps").splitlines() if " rw-s " in line)


def _children() -> str | None:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return None
    return "it has child processes"


def _timer() -> str | None:
    return "an alarm is set" if signal.getitimer(signal.ITIMER_REAL)[0] else None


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
