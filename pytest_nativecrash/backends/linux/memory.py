"""Memory on Linux: the control group's limit, the kernel's kills, and the last stack of a process that nears one.

SIGKILL gives no warning, so a process that grows while its control group is nearly full is read beforehand.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ...evidence import Evidence
from ...process.debug_log import ignoring
from ...process.shared_state import SharedState
from ...process.stdlib import open, pickle, time
from ...process.watcher import Watched, megabytes
from . import procfs

#: Tests put a folder of their own here.
CGROUP_ROOT = "/sys/fs/cgroup"
_UNLIMITED = 1 << 60
# A group is nearly full when less than this part of it is free, or less than a process would take in so many ticks.
_FREE_PART, _TICKS_AHEAD = 0.2, 4
# A process is read again each time that it has grown by this part of the limit.
_STEP_PART = 0.02
_LAST_STACK = "last-stack"


class Limit(NamedTuple):
    folder: str
    size: int

    def free(self) -> int:
        """Count the bytes that are left. The kernel can take back cached files, so they count as free."""
        counts = dict(re.findall(r"^(\w+) (\d+)$", procfs.read(f"{self.folder}/memory.stat"), re.MULTILINE))
        is_version_2 = "anon" in counts
        used = ("anon", "shmem") if is_version_2 else ("total_rss", "total_shmem")
        return self.size - sum(int(counts.get(name, 0)) for name in used)


@dataclass
class _Growth:
    resident: int
    #: This is its smallest size since it was last read.
    base: int
    #: These are each thread's page faults at the last tick but one, and at the last.
    faults: list[dict[int, int]] = field(default_factory=list)


class MemoryWatch:
    """Finds the processes that are growing toward a limit, and the thread that makes each grow."""

    def __init__(self) -> None:
        self._limits = list(limits())
        self._growth: dict[int, _Growth] = {}

    def is_running_out(self, watched: Watched) -> bool:
        """Tell whether the process should be read now. This is to be called once in each tick."""
        resident = watched.shared.watcher.resident_bytes
        growth = self._growth.setdefault(watched.pid, _Growth(resident, resident))
        gain, growth.resident, growth.base = resident - growth.resident, resident, min(growth.base, resident)
        if gain or not growth.faults:
            growth.faults = [*growth.faults[-1:], _page_faults(watched.pid)]
        if gain <= 0 or not watched.runs_a_test:
            return False
        for limit in self._limits:
            has_grown = resident - growth.base >= limit.size * _STEP_PART
            if has_grown and limit.free() < max(limit.size * _FREE_PART, gain * _TICKS_AHEAD):
                growth.base = resident
                return True
        return False

    def growing_thread(self, pid: int) -> int:
        """Find the thread that has lately touched the most new memory."""
        before = self._growth[pid].faults[0] if pid in self._growth else {}
        now = _page_faults(pid)
        return max(now, key=lambda tid: now[tid] - before.get(tid, 0), default=pid)

    def forget(self, pid: int) -> None:
        self._growth.pop(pid, None)


def _page_faults(pid: int) -> dict[int, int]:
    return {tid: procfs.page_faults(pid, tid) for tid in procfs.thread_ids(pid)}


def limits() -> Iterator[Limit]:
    """Find the limits of this process's control group, and of the groups above it."""
    for folder in _group_folders():
        size = (procfs.read(f"{folder}/memory.max") or procfs.read(f"{folder}/memory.limit_in_bytes")).strip()
        if size.isdigit() and int(size) < _UNLIMITED:
            yield Limit(folder, int(size))


def oom_kills() -> int:
    """Count the kernel's kills for memory in this control group or, failing that, on this machine."""
    files = (f"{folder}/{name}" for folder in _group_folders() for name in ("memory.events", "memory.oom_control"))
    for path in (*files, "/proc/vmstat"):
        if match := re.search(r"^oom_kill (\d+)", procfs.read(path), re.MULTILINE):
            return int(match[1])
    return 0


def _group_folders() -> Iterator[str]:
    """List the group's folder and those above it. In a container, the group's own files may be in the topmost."""
    groups = dict(line.split(":", 2)[1:] for line in procfs.read("/proc/self/cgroup").splitlines())
    root, path = (
        (f"{CGROUP_ROOT}/memory", groups["memory"]) if "memory" in groups else (CGROUP_ROOT, groups.get("", ""))
    )
    names = [name for name in path.split("/") if name]
    for depth in reversed(range(len(names) + 1)):
        yield "/".join([root, *names[:depth]])


def keep_last_stack(shared: SharedState, evidence: Evidence) -> None:
    """Store the stack of a stopped process that is to live on."""
    with ignoring(OSError), open(shared.path(_LAST_STACK), "wb") as file:
        pickle.dump((_current_test(shared), time.monotonic(), evidence), file)


def _current_test(shared: SharedState) -> tuple[float, str | None]:
    return shared.progress.test_began, shared.progress.nodeid


def with_last_stack(killed: Evidence, shared: SharedState) -> Evidence:
    """Add the stack that was kept for the test that has been killed, if there is one."""
    with ignoring(OSError, EOFError, pickle.UnpicklingError), open(shared.path(_LAST_STACK), "rb") as file:
        test, read_at, kept = pickle.load(file)
        if test == _current_test(shared) and kept.threads:
            note = (
                f"SIGKILL gives no warning, so this stack is from about {time.monotonic() - read_at:.0f} s earlier, "
                f"when the process had grown to {megabytes(kept.resident_bytes or 0)} and its control group was "
                "nearly full."
            )
            found = {name: getattr(kept, name) for name in ("threads", "stack_source", "libraries")}
            return replace(killed, notes=(*killed.notes, note), **found)
    return killed
