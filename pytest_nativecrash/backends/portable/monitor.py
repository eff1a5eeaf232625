"""Watches processes that cannot be read from outside. They write their own Python stacks."""

from __future__ import annotations

from collections.abc import Sequence

from ...backend import backend
from ...evidence import Evidence
from ...process.debug_log import ignoring
from ...process.observation import observe
from ...process.stdlib import os, select, signal
from ...process.watcher import Watched
from .handlers import ask_for_stacks

_POLL_SECONDS = 0.01


class PollingMonitor:
    grace_seconds = 0.5

    def __init__(self) -> None:
        self.watched: dict[int, Watched] = {}

    def take_on(self, watched: Watched) -> None:
        """Do nothing, since the watcher polls for its child's end."""

    def admit(self, watched: Watched) -> None:
        """Do nothing, since no debugger is attached here."""

    def trace_worker(self, pid: int) -> None:
        """Do nothing, since no worker is armed here."""

    def forget(self, pid: int) -> None:
        """Do nothing, since this monitor keeps no resources for a process."""

    def wait(self, descriptors: Sequence[int], seconds: float) -> None:
        select.select(descriptors, [], [], max(min(seconds, _POLL_SECONDS), 0))

    def tick(self) -> None:
        for pid in [pid for pid in self.watched if not backend.is_alive(pid)]:
            del self.watched[pid]

    def send(self, pid: int, signal: int) -> None:
        if backend.has_signals:
            with ignoring(OSError):
                os.kill(pid, signal)

    def has_own_subprocesses(self, watched: Watched) -> bool:
        return False

    def read_subprocesses(self, watched: Watched, known: Evidence) -> Evidence:
        return known

    def end_stuck(self, watched: Watched, known: Evidence) -> None:
        if known.kind != "timeout":  # At a time limit it has written its stacks by itself.
            ask_for_stacks(watched.pid, watched.shared)
        watched.observed = True
        watched.shared.observed.post(observe(watched.shared, known))
        with ignoring(OSError):  # Windows has no SIGKILL, and ends a process at once for any other number.
            os.kill(watched.pid, getattr(signal, "SIGKILL", signal.SIGTERM))

    def release_all(self) -> None:
        """Do nothing, since this monitor keeps no resources for a process."""

    def close(self) -> None:
        """Do nothing, since there are no helper programs."""

    def disown(self) -> None:
        """Do nothing, since no child is forked here."""
