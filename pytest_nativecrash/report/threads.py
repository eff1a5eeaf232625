"""Chooses the stacks that a report shows, and their titles."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..analysis.blame import culprit_of, is_users
from ..analysis.hangs import Wait, chain_from, deadlock, is_idle, wait_in
from ..analysis.kind import is_extensions, is_leak
from ..analysis.mistakes import rivals
from ..analysis.roles import Role, role_of
from ..model import STUCK_KINDS, SUSPENDED, Crash, Frame, Thread
from .headline import is_in_test
from .lines import Line, counted
from .stack import stack_lines

_IDS_SHOWN = 4
_STACKS_SHOWN = 8
#: A stack that is shown only for comparison has at most this many frames.
_SIDE_FRAMES = 8


def thread_lines(crash: Crash, root: str | None, most: int | None) -> Iterator[Line]:
    """Yield the stacks that matter, with at most `most` frames each. With None, yield every frame of every thread."""
    crashed = next((thread for thread in crash.threads if thread.crashed), None)
    if crashed and crashed.frames:
        yield Line(_crashed_title(crash, crashed), "title")
        yield from stack_lines(_without_values_of(crash.python_location, crashed.frames), crash.culprit, root, most)
    for task in (thread for thread in crash.threads if thread.state == SUSPENDED):
        if most is None or any(is_users(frame, crash.nodeid) for frame in task.frames):
            yield Line("")
            yield Line("Awaiting coroutines of the main task, innermost first", "title")
            yield from stack_lines(_without_values_of(crash.python_location, task.frames), None, root, most)
    others = [thread for thread in crash.threads if thread.frames and not thread.crashed and thread.state != SUSPENDED]
    involved = [thread for thread in _involved(crash, crashed) if thread.frames and not thread.crashed]
    rest = [thread for thread in others if all(thread is not shown for shown in involved)]
    groups = _alike([*involved, *(rest if most is None else _also_shown(crash, rest))])
    if most is not None:
        groups = groups[: max(_STACKS_SHOWN, len(deadlock(crash.threads)))]
        most = most if crash.kind in STUCK_KINDS else min(most, _SIDE_FRAMES)
    for group in groups:
        frames = _without_values_of(crash.python_location, group[0].frames)
        culprit = culprit_of(frames)
        is_blamed = culprit and role_of(culprit) is Role.EXTENSION and any(group[0] is thread for thread in involved)
        yield Line("")
        yield Line(_title(crash, group), "title")
        yield from stack_lines(frames, culprit, root, most, marked=bool(is_blamed))
    if left_out := len(others) - sum(map(len, groups)):
        yield Line(f"  … {counted(left_out, 'other thread')} (-vv shows all)", "faint")


def _involved(crash: Crash, crashed: Thread | None) -> list[Thread]:
    if crash.kind == "sanitizer":  # Its other stacks have a title and no id.
        stacks = [thread for thread in crash.threads if thread.id is None and thread.name]
        return [thread for thread in stacks if not is_leak(crash.message) or is_extensions(thread)]
    if crash.kind not in STUCK_KINDS:
        return rivals(crash.threads, crash.culprit)
    chain = chain_from(crashed, crash.threads) if crashed else []
    return chain + [thread for thread in deadlock(crash.threads) if all(thread is not seen for seen in chain)]


def _also_shown(crash: Crash, rest: list[Thread]) -> list[Thread]:
    """Return the further threads of a hang, the user's first. Without a deadlock, any but an idle one may matter."""
    if crash.kind not in STUCK_KINDS:
        return []
    users = [thread for thread in rest if any(is_users(frame, crash.nodeid) for frame in thread.frames)]
    if deadlock(crash.threads):
        return users
    others = [thread for thread in rest if thread not in users and not is_idle(thread)]
    return users + sorted(others, key=lambda thread: thread.state != "running")


def _alike(threads: Sequence[Thread]) -> list[list[Thread]]:
    """Group the threads that have the same stack, such as those of a pool."""
    groups: dict[object, list[Thread]] = {}
    for thread in threads:
        title = thread.name if thread.id is None else None
        groups.setdefault((thread.frames, thread.state, thread.waits_for, title), []).append(thread)
    return list(groups.values())


def _without_values_of(location: Frame | None, frames: Sequence[Frame]) -> list[Frame]:
    """Drop the values of the test's own line, which the report has shown with that line."""
    shown = replace(location, source=None) if location else None
    return [replace(frame, arguments=None, locals=None) if frame == shown else frame for frame in frames]


def _crashed_title(crash: Crash, thread: Thread) -> str:
    if thread.waits_for is not None:
        return f"Thread {thread.id} ({'the test' if is_in_test(crash) else 'main'}) {_wait(crash, thread)}"
    if crash.kind in STUCK_KINDS:
        return "Stuck thread, innermost first"
    if is_leak(crash.message):
        return "Allocating thread, innermost first"
    if crash.kind == "sanitizer" and not crash.fatal:
        return "Reporting thread, innermost first"
    return "Crashed thread, innermost first"


def _title(crash: Crash, group: list[Thread]) -> str:
    first = group[0]
    if crash.kind == "sanitizer" and first.id is None and first.name:
        return first.name[0].upper() + first.name[1:]
    ids = [str(thread.id) for thread in group if thread.id is not None]
    title = f"Thread {', '.join(ids[:_IDS_SHOWN])}".rstrip()
    if len(ids) > _IDS_SHOWN:
        title += f" and {len(ids) - _IDS_SHOWN} more"
    # A thread that has no name of its own has the program's.
    inherited = {thread.name for thread in crash.threads if thread.crashed}
    names = [name for name in dict.fromkeys(thread.name for thread in group) if name and name not in inherited]
    if names:
        title += f" ({', '.join(names[:_IDS_SHOWN])})"
    if first.waits_for is not None:
        return f"{title} {_wait(crash, first)}"
    if crash.kind not in STUCK_KINDS and any(first is rival for rival in rivals(crash.threads, crash.culprit)):
        return f"{title}, inside the same library"
    return f"{title}, {first.state}" if first.state else title


def _wait(crash: Crash, thread: Thread) -> str:
    other, wait = thread.waits_for, wait_in(thread.frames)
    if wait is Wait.GIL:
        return f"waits for the GIL, which thread {other} holds"
    if wait is not Wait.MUTEX:
        return f"waits for thread {other} to end"
    if other == thread.id:
        return "waits for a mutex that it holds itself"
    if all(other != known.id for known in crash.threads):
        return f"waits for a mutex that thread {other} holds, which has ended or is in another process"
    return f"waits for a mutex that thread {other} holds"
