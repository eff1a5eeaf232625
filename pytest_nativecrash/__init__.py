"""Turns a native crash under pytest into one failure with its native backtrace.

PYTEST_DONT_REWRITE
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pytest

    from .model import Advice, Crash, Environment, Experiment, Frame, NativeCrash, Thread

__all__ = ["Advice", "Crash", "Environment", "Experiment", "Frame", "NativeCrash", "Thread"]


def __getattr__(name: str) -> object:
    # The record's classes are loaded on demand, since every pytest run imports this package and most see no crash.
    if name in __all__:
        from . import model

        return getattr(model, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def pytest_addoption(pluginmanager: "pytest.PytestPluginManager") -> None:
    """Let `-p pytest_nativecrash` name the plugin, whether or not its entry point is loaded too."""
    from . import plugin

    if not pluginmanager.is_registered(plugin):
        pluginmanager.register(plugin, "nativecrash")
        # pytest would refuse the module under its own name now, but passes over a name that is taken.
        pluginmanager.register(object(), plugin.__name__)
