"""Which of a stuck test's subprocesses may be the cause, and which only wait for the others."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ..model import Crash, Frame, Thread, crashed_frames
from .blame import culprit_of, native_call
from .names import base_name
from .roles import Role, role_of

_WAITS_FOR_CHILD = re.compile(r"(?:_+(?:GI_+|libc_)?)?(?:wait(?:pid|id|3|4)?|sigsuspend)(?:@.*)?")
#: The innermost Python frames of a pool's worker that has no work.
_POOL_FILES = re.compile(r"[/\\]multiprocessing[/\\](?:connection|queues|synchronize)\.py$")
_POOL_LOOPS = ("worker", "_process_worker")


def native_place(threads: tuple[Thread, ...]) -> Frame | None:
    """Where a Python process stands in an extension. A program with no Python has no other code to stand in."""
    frames = crashed_frames(threads)
    culprit = culprit_of(frames)
    has_python = any(frame.language == "python" for frame in frames)
    if culprit and role_of(culprit) is Role.EXTENSION and not _waits_for_child(frames):
        return culprit if has_python or culprit.function else None
    return None


def idle_subprocesses(crashes: Sequence[Crash]) -> list[Crash]:
    """Those that a report can leave out, since they wait for work or for their own children."""
    stuck = (crash for crash in crashes if crash.process == "subprocess" and crash.kind in ("timeout", "killed"))
    return [crash for crash in stuck if _waits_for_child(crash.frames) or _waits_for_work(crash.frames)]


def is_blocked_at_exit(frames: Sequence[Frame]) -> bool:
    """Tell whether Python has begun to shut down, and waits for its non-daemon threads."""
    return any(frame.function == "_shutdown" and base_name(frame.file or "") == "threading.py" for frame in frames)


def _waits_for_child(frames: Sequence[Frame]) -> bool:
    return any(_WAITS_FOR_CHILD.fullmatch(frame.function or "") for frame in native_call(frames)[:4])


def _waits_for_work(frames: Sequence[Frame]) -> bool:
    callers = (frame for frame in frames if frame.language == "python" and not _POOL_FILES.search(frame.file or ""))
    caller = next(callers, None)
    return bool(caller and caller.function in _POOL_LOOPS and re.search("multiprocessing|futures", caller.file or ""))
