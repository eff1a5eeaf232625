"""Finds who waits for whom in a hang, and so which threads and subprocesses may be its cause."""

from __future__ import annotations

import enum
import itertools
import re
from collections.abc import Sequence

from ..model import Crash, Frame, Thread, crashed_frames
from .blame import culprit_of, native_call
from .frames import base_name
from .roles import Role, role_of

_WAITS_FOR_CHILD = re.compile(r"(?:_+(?:GI_+|libc_)?)?(?:wait(?:pid|id|3|4)?|sigsuspend)(?:@.*)?")
#: A pool's thread or process that has no work stands in one of these loops, under frames of the files that wait.
_POOL_LOOPS = re.compile(
    r"_?worker|_process_worker|_handle_(?:workers|tasks|results)|_wait_for_updates|wait_result_\w+"
)
_POOL_FILES = re.compile(r"[/\\](?:multiprocessing|concurrent[/\\]futures)[/\\]")
_WAITING_FILES = ("connection.py", "queues.py", "synchronize.py", "selectors.py", "threading.py", "queue.py")

_MUTEX = re.compile(r"pthread_mutex_(?:cond_)?lock")
_CONDITION = re.compile(r"pthread_cond_(?:timed|clock)wait")
_OTHER_WAIT = re.compile(r"pthread_(?:cond|barrier|rwlock|mutex|once)|sem_|^syscall$")


def native_place(threads: tuple[Thread, ...]) -> Frame | None:
    """Return the frame of the extension that a process is stuck in, if there is one.

    In a program without Python, all code counts as an extension, so there the frame must have a name.
    """
    frames = crashed_frames(threads)
    culprit = culprit_of(frames)
    has_python = any(frame.language == "python" for frame in frames)
    if culprit and role_of(culprit) is Role.EXTENSION and not waits_for_child(frames):
        return culprit if has_python or culprit.function else None
    return None


def idle_subprocesses(crashes: Sequence[Crash]) -> list[Crash]:
    """Return the stuck subprocesses that only wait for work or for their own children."""
    stuck = (crash for crash in crashes if crash.process == "subprocess" and crash.kind in ("timeout", "killed"))
    return [crash for crash in stuck if waits_for_child(crash.frames) or _waits_for_work(crash.frames)]


def is_idle(thread: Thread) -> bool:
    """Tell whether a thread of a stuck process only waits for work, as those of a pool or an OpenMP team do."""
    if thread.state == "running" or any(role_of(frame) is Role.EXTENSION for frame in thread.frames):
        return False
    is_runtimes = thread.state == "waiting" and all(role_of(frame) is Role.RUNTIME for frame in thread.frames)
    return is_runtimes or _waits_for_work(thread.frames)


def is_blocked_at_exit(frames: Sequence[Frame]) -> bool:
    """Tell whether Python has begun to shut down, and waits for its non-daemon threads."""
    return any(frame.function == "_shutdown" and base_name(frame.file or "") == "threading.py" for frame in frames)


def waits_for_child(frames: Sequence[Frame]) -> bool:
    return any(_WAITS_FOR_CHILD.fullmatch(frame.function or "") for frame in native_call(frames)[:4])


def _waits_for_work(frames: Sequence[Frame]) -> bool:
    python = [frame for frame in frames if frame.language == "python"]
    waits = list(itertools.takewhile(lambda frame: base_name(frame.file or "") in _WAITING_FILES, python))
    # One that cannot get rid of its result is part of the hang.
    if len(waits) == len(python) or any("send" in (frame.function or "") for frame in waits):
        return False
    loop = python[len(waits)]
    return bool(_POOL_LOOPS.fullmatch(loop.function or "") and _POOL_FILES.search(loop.file or ""))


class Wait(enum.Enum):
    MUTEX = enum.auto()
    GIL = enum.auto()
    #: glibc's own function for a join has a name only with debug files, so this is any wait of no other kind.
    JOIN = enum.auto()


def wait_in(frames: Sequence[Frame]) -> Wait | None:
    """Tell from the innermost frames of a sleeping thread what it waits for."""
    if any(frame.function == "take_gil" for frame in native_call(frames)):
        return Wait.GIL
    runtime = list(itertools.takewhile(lambda frame: role_of(frame) is Role.RUNTIME, frames))
    names = [frame.function for frame in runtime if frame.function]
    caller = frames[len(runtime)] if len(runtime) < len(frames) else None
    if any(map(_MUTEX.search, names)):
        return Wait.MUTEX
    if any(map(_CONDITION.search, names)) and caller and role_of(caller) is Role.INTERPRETER:
        # Python's locks are semaphores. In a stripped interpreter, no other timed wait is on a condition.
        return Wait.GIL if caller.function is None else None
    return None if any(map(_OTHER_WAIT.search, names)) else Wait.JOIN


def chain_from(first: Thread, threads: Sequence[Thread]) -> list[Thread]:
    """Return that thread, the one that it waits for, and so on, each once."""
    by_id = {thread.id: thread for thread in threads if thread.id is not None}
    chain = [first]
    while (following := by_id.get(chain[-1].waits_for or 0)) and all(following is not seen for seen in chain):
        chain.append(following)
    return chain


def deadlock(threads: Sequence[Thread]) -> list[Thread]:
    """Return threads that wait for each other in a circle. A circle that blocks the test's thread is preferred."""
    for thread in sorted(threads, key=lambda thread: not thread.crashed):
        if thread.waits_for is not None:
            chain = chain_from(thread, threads)
            ids = [member.id for member in chain]
            if chain[-1].waits_for is not None and chain[-1].waits_for in ids:
                return chain[ids.index(chain[-1].waits_for) :]
    return []
