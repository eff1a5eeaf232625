"""Puts a thread's Python frames where the interpreter loop stands in its native stack."""

from __future__ import annotations

from ...analysis.roles import TAIL_CALL, is_plumbing, runs_python
from ...model import Frame
from .threads import PythonFrame


def merge(native: list[Frame], python: list[PythonFrame]) -> tuple[Frame, ...]:
    """Return one stack of both kinds of frames. The interpreter's are kept only inside the first Python frame."""
    calls = _interpreter_calls(python)
    loops = [index for index, frame in enumerate(native) if runs_python(frame) and not _same_loop(native, index)]
    if not calls:
        return tuple(native)
    if not loops:
        return (*native, *(frame for call in calls for frame in call))
    merged = native[: loops[0]]
    # With more loops than calls there is no telling which is which. With fewer, the native stack was cut short.
    pending = [[frame for call in calls for frame in call]] if len(loops) > len(calls) else calls
    pending.reverse()
    starts = set(loops)
    for index, frame in enumerate(native[loops[0] :], loops[0]):
        if index in starts:
            merged += pending.pop() if pending else []
        elif not is_plumbing(frame):
            merged.append(frame)
    return (*merged, *(frame for call in reversed(pending) for frame in call))


def _same_loop(native: list[Frame], index: int) -> bool:
    """Tell whether a frame goes on with the loop of the frame before it, in a build with tail calls.

    An instruction's own function may stand on that of the loop, or be inlined into another instruction's.
    """
    inner, frame = native[max(index - 1, 0)], native[index]
    if not index or not (inner.function or "").startswith(TAIL_CALL):
        return False
    return not (frame.function or "").startswith(TAIL_CALL) or inner.offset == frame.offset


def _interpreter_calls(python: list[PythonFrame]) -> list[list[Frame]]:
    calls: list[list[Frame]] = [[]]
    for frame, is_entry in python:
        if frame:
            calls[-1].append(frame)
        if is_entry:
            calls.append([])
    return [call for call in calls if call]
