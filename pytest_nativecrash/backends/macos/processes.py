"""Looks at other processes through psutil, since macOS has no `/proc`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator

import psutil  # type: ignore[import-untyped]

from ...process.debug_log import ignoring
from ...process.stdlib import os, time

_DETACH_SECONDS = 5


def descendants(pid: int) -> list[psutil.Process]:
    """List the processes that a living one has started. Once it is dead, they are launchd's."""
    with ignoring(psutil.Error, OSError):
        found: list[psutil.Process] = psutil.Process(pid).children(recursive=True)
        return found
    return []


def orphans(folder: str) -> list[psutil.Process]:
    """List the processes whose output still goes to a dead process's files in `folder`, with their descendants."""
    found, ours = [], {os.getpid()}
    with ignoring(psutil.Error, OSError):
        ours.update(parent.pid for parent in psutil.Process().parents())
    for process in psutil.process_iter():
        with ignoring(psutil.Error, OSError, RuntimeError):
            if process.pid not in ours and process.uids().real == os.getuid():
                outputs = (file.path for file in process.open_files() if file.fd in (1, 2))
                if folder in map(os.path.dirname, outputs):
                    found += [process, *descendants(process.pid)]
    return found


@contextlib.contextmanager
def keeping_parent(pid: int) -> Iterator[None]:
    """Wait after the block until the process is its parent's again.

    macOS makes a debugger the parent of the process that it is attached to. The true parent would then find no child to
    wait for, which `subprocess` reports as exit status 0.
    """
    parent = psutil.Process(pid).ppid()
    try:
        yield
    finally:
        deadline = time.monotonic() + _DETACH_SECONDS
        with ignoring(psutil.Error):
            while psutil.Process(pid).ppid() != parent and time.monotonic() < deadline:
                time.sleep(0.02)


def kill(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with ignoring(psutil.Error):  # psutil refuses if the pid has become another process's.
            process.kill()


def is_running(name: str) -> bool:
    return any(process.info["name"] == name for process in psutil.process_iter(["name"]))


def is_living(pid: int) -> bool:
    """Tell whether the process exists and is no zombie."""
    with ignoring(psutil.Error):
        return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    return False


def resident_bytes(pid: int) -> int | None:
    with ignoring(psutil.Error):
        return int(psutil.Process(pid).memory_info().rss) or None
    return None
