"""The standard library as it was before the first test, for all our code that can run in a test's process.

A mock replaces a name in a module; pyfakefs and freezegun replace it in every module that has imported it.
The names here are copies, and neither modules nor functions, so none of them finds anything to replace.
The linter refuses the originals.
"""

from __future__ import annotations

import atexit
import builtins
import contextlib
import ctypes
import faulthandler
import functools
import gc
import genericpath
import io
import mmap
import os
import pickle
import select
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from builtins import open  # noqa: UP029
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

__all__ = [
    "atexit",
    "ctypes",
    "faulthandler",
    "gc",
    "mmap",
    "open",
    "os",
    "pickle",
    "select",
    "shutil",
    "signal",
    "socket",
    "subprocess",
    "tempfile",
    "time",
]

with contextlib.suppress(ImportError):  # Only POSIX systems have these.
    import fcntl
    import resource

    __all__ += ["fcntl", "resource"]


def _copy_together(modules: list[ModuleType]) -> dict[str, Any]:
    """Copy the modules so that the copies call each other: this `os.path.exists` uses this `os.stat`."""
    copies = {module.__name__: SimpleNamespace(**vars(module)) for module in modules}
    for copy in copies.values():
        copy.__builtins__ = vars(copies["builtins"])

    def redirected(value: Any) -> Any:
        if type(value) is ModuleType:
            return copies.get(value.__name__, value)
        if type(value) is FunctionType and (home := copies.get(value.__globals__["__name__"])):
            function = FunctionType(value.__code__, vars(home), None, value.__defaults__, value.__closure__)
            function.__kwdefaults__ = value.__kwdefaults__
            return function
        return value

    for copy in copies.values():
        vars(copy).update({name: redirected(value) for name, value in vars(copy).items()})
    methods = {name: redirected(value) for name, value in vars(subprocess.Popen).items() if type(value) is FunctionType}
    copies["subprocess"].Popen = type("Popen", (subprocess.Popen,), methods)
    return copies


_NAMES = [name for name in __all__ if name != "open"]
_copies = _copy_together([builtins, io, genericpath, os.path, *map(globals().__getitem__, _NAMES)])
globals().update({name: _copies[name] for name in _NAMES}, open=functools.partial(open))
