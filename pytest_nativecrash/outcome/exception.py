"""Exceptions that stand for what happened in another process: a death, or an error that a test raised there.

Each has the other process's stack as its traceback, for whoever prints one.
"""

from __future__ import annotations

import functools
import itertools
import sys
from collections.abc import Sequence
from types import FunctionType, TracebackType
from typing import Any

from ..integration.serialize import field_of
from ..model import Crash, Frame, NativeCrash
from ..process.debug_log import ignoring
from ..report.headline import headline
from ..report.lines import printable

_INNERMOST_FRAMES = 100


def exception_for(crash: Crash) -> NativeCrash:
    return NativeCrash(headline(crash), crash).with_traceback(_traceback(crash.frames))


def rebuilt_error(packed: Any, report: Any) -> BaseException:
    """Make an exception with the type, text and simple values that `pack_error` has noted, without its `__init__`."""
    kinds, text, arguments, attributes, stack = packed
    bases = _classes_named(kinds)
    if bases[0] is NativeCrash and (crashes := field_of(report, "native_crashes")):
        return exception_for(Crash.from_json(crashes[0]))
    module, name = kinds[0][0], kinds[0][1].rpartition(".")[2]
    # This process may lack the class, or the class may need more than these values to give its text.
    lookalikes = (type(name, (base,), {"__str__": lambda _: text, "__module__": module}) for base in bases)
    kind: Any
    for kind in itertools.chain(bases[:1], lookalikes):
        with ignoring(Exception):
            error: BaseException = kind.__new__(kind)
            error.args = arguments
            vars(error).update(attributes)
            if kind.__name__ == name and str(error) == text:
                break
    return error.with_traceback(_traceback([Frame("python", *place) for place in reversed(stack)]))


@functools.lru_cache(maxsize=256)
def _classes_named(names: tuple[tuple[str, str], ...]) -> list[Any]:
    """A class need not be importable under its name, as pytest's own outcomes are not."""
    known: dict[tuple[str, str], type] = {}
    pending: list[type] = [BaseException]
    for kind in pending:
        known.setdefault((kind.__module__, kind.__qualname__), kind)
        pending += type.__subclasses__(kind)
    return [known[name] for name in names if name in known]


def _traceback(frames: Sequence[Frame]) -> TracebackType | None:
    traceback = None
    for frame in frames[:_INNERMOST_FRAMES]:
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
