"""Puts a thread's Python frames where the interpreter loop stands in its native stack."""

from __future__ import annotations

from ..analysis.roles import Role, role_of, runs_python
from ..model import Frame
from .stacks import PythonFrame


def merge(native: list[Frame], python: list[PythonFrame]) -> tuple[Frame, ...]:
    """Frames inside the first Python frame all stay, in place. Beyond it the interpreter's are left out."""
    calls = _interpreter_calls(python)
    loops = [index for index, frame in enumerate(native) if runs_python(frame)]
    if not calls:
        return tuple(native)
    if not loops:
        return (*native, *(frame for call in calls for frame in call))
    merged = native[: loops[0]]
    # With more loops than calls there is no telling which is which. With fewer, the native stack was cut short.
    pending = [[frame for call in calls for frame in call]] if len(loops) > len(calls) else calls
    pending.reverse()
    for frame in native[loops[0] :]:
        if runs_python(frame):
            merged += pending.pop() if pending else []
        elif role_of(frame) is Role.EXTENSION:
            merged.append(frame)
    return (*merged, *(frame for call in reversed(pending) for frame in call))


def _interpreter_calls(python: list[PythonFrame]) -> list[list[Frame]]:
    calls: list[list[Frame]] = [[]]
    for frame, is_entry in python:
        if frame:
            calls[-1].append(frame)
        if is_entry:
            calls.append([])
    return [call for call in calls if call]
