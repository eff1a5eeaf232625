"""Turns a native crash under pytest into one failure with its native backtrace."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .model import Advice, Crash, Experiment, Frame, NativeCrash, Thread

__all__ = ["Advice", "Crash", "Experiment", "Frame", "NativeCrash", "Thread"]


def __getattr__(name: str) -> object:
    # Loaded on demand: every pytest run imports this package, and most never see a crash.
    if name in __all__:
        from . import model

        return getattr(model, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
