"""The exception that stands for a death, with the dead stack as its traceback for whoever prints one."""

from __future__ import annotations

import sys
from types import FunctionType, TracebackType

from ..model import Crash, Frame, NativeCrash
from ..report.headline import headline
from ..report.safety import printable

_INNERMOST_FRAMES = 100


def exception_for(crash: Crash) -> NativeCrash:
    return NativeCrash(headline(crash), crash).with_traceback(traceback_of(crash))


def traceback_of(crash: Crash) -> TracebackType | None:
    traceback = None
    for frame in crash.frames[:_INNERMOST_FRAMES]:
        traceback = _entry(frame, traceback)
    return traceback


def _entry(frame: Frame, inner: TracebackType | None) -> TracebackType:
    """Python makes a frame only by running code, so this runs a function that bears the dead frame's name."""
    name, line = printable(frame.function or "??"), max(frame.line or 1, 1)
    # In angle brackets, so that nobody reads a library for its source.
    file = frame.file if frame.file and frame.line else f"<{frame.library or frame.file or 'unknown'}>"
    code = _own_frame.__code__.replace(co_name=name, co_filename=printable(file), co_firstlineno=line)
    python_frame = FunctionType(code, {"sys": sys})()
    # With no instruction to point at, a printer takes the line as given and underlines nothing.
    return TracebackType(inner, python_frame, -1, line)


_own_frame = lambda: sys._getframe()  # noqa: E731  # All of its code is on its first line.
