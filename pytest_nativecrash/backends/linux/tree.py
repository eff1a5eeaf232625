"""Finds and reads the processes that a stuck one has started."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import NamedTuple

from ...analysis.frames import frame_label
from ...analysis.hangs import native_place, waits_for_child
from ...evidence import Evidence
from ...model import crashed_frames
from ...process.observation import Observation, post_of_subprocess
from ...process.stdlib import signal, time
from ...process.watcher import Watched
from . import procfs

MOST_PROCESSES = 32
_MOST_SECONDS = 30
# Docker and CI runners send SIGKILL about ten seconds after SIGTERM, and the reports are still to be written.
_MOST_SECONDS_WHEN_CANCELLED = 3
#: These are the command lines of multiprocessing's helpers and of our own.
_NOT_THE_TESTS = re.compile(
    r"from multiprocessing\.\w+_tracker import|pytest_nativecrash\.\S+\.serve\(\)|--interpreter=mi "
)
_FORK_SERVER = "from multiprocessing.forkserver import"
_TERMINATED = (
    "SIGTERM ended a program that this process had started before it could be read. "
    "To get its stack, signal pytest alone (timeout --foreground) or set a time limit."
)


class Member(NamedTuple):
    pid: int
    command: tuple[str, ...]
    #: An earlier test or a wider fixture has started it.
    is_older: bool
    was_stopped: bool

    @property
    def has_ended(self) -> bool:
        return procfs.state(self.pid) in ("Z", "")


class Tree:
    """The descendants of `owner`, stopped all at once, so that they are read as of one moment."""

    def __init__(self, owner: Watched, watched: Collection[int]) -> None:
        """Stop the descendants, except the `watched` ones, which have trees of their own."""
        self._owner = owner
        self.members = members_of(owner, watched)
        for member in self.members:
            procfs.send(member.pid, signal.SIGSTOP)

    def read(self, known: Evidence, observe: Callable[[int, Evidence], Observation]) -> Evidence:
        """Post their observations, and return `known` with what the owner's record should say of them."""
        deadline = time.monotonic() + (_MOST_SECONDS_WHEN_CANCELLED if known.kind == "killed" else _MOST_SECONDS)
        places, done, left_out = [], 0, 0
        for member in self.members:
            if member.has_ended:
                continue
            if done == MOST_PROCESSES or (done and time.monotonic() > deadline):
                left_out += 1
                continue
            observation = observe(
                member.pid, Evidence(known.kind, message=known.message, command=member.command or None)
            )
            if member.has_ended:  # It was dying already, and SIGSTOP does not hold that up.
                continue
            done += 1
            place = native_place(observation.evidence.threads)
            places += [frame_label(place)] if place else []
            if place or not member.is_older:
                post_of_subprocess(self._owner.shared, observation)
        notes = list(known.notes)
        if left_out:
            notes.append(
                f"{left_out} more subprocesses were not read: the limit is {MOST_PROCESSES} processes "
                f"and {_MOST_SECONDS} s, or {_MOST_SECONDS_WHEN_CANCELLED} s after a cancellation."
            )
        if any(member.has_ended and procfs.ending_signal(member.pid) == signal.SIGTERM for member in self.members):
            notes.append(_TERMINATED)
        message = f"{known.message}; a subprocess was in {places[0]}" if places else known.message
        return replace(known, message=message, notes=tuple(notes))

    def resume(self) -> None:
        for member in self.members:
            if not member.was_stopped:
                procfs.send(member.pid, signal.SIGCONT)


def with_reaped_program(owner: Watched, found: Evidence) -> Evidence:
    """Mention a program that SIGTERM has ended so early that the owner's wait took it before the owner's own signal."""
    if found.signal == "SIGTERM" and waits_for_child(crashed_frames(found.threads)) and not members_of(owner, ()):
        return replace(found, notes=(*found.notes, _TERMINATED))
    return found


def members_of(owner: Watched, watched: Collection[int]) -> list[Member]:
    """List a process's descendants, with those that the running test has started first."""
    began = owner.shared.progress.test_began
    members = []
    for pid in procfs.dependants(owner.pid, owner.shared.folder, spared=watched):
        command = procfs.command_of(pid)
        line, is_fork = " ".join(command), procfs.is_bare_fork(pid)
        if not (_NOT_THE_TESTS.search(line) or (_FORK_SERVER in line and not is_fork)):
            members.append(
                Member(pid, () if is_fork else command, procfs.is_older(pid, began), procfs.state(pid) == "T")
            )
    return sorted(members, key=lambda member: member.is_older)
