"""Arms the IPython kernels that nbmake and nbval start, so that a crash in a notebook's cell has its stacks."""

from __future__ import annotations

from collections.abc import Callable
from multiprocessing import current_process

from ...process.stdlib import os, pickle

#: kernel_startup.py reads these, and cannot import this module.
_TOKEN, _OWN_STARTUP = "PYTEST_NATIVECRASH_KERNEL", "PYTEST_NATIVECRASH_PYTHONSTARTUP"


def arm_kernels() -> Callable[[], None]:
    """Have the kernels that start from now on run kernel_startup.py. Return the function that ends this."""
    token = current_process()._config.get("nativecrash")  # type: ignore[attr-defined]
    if token is None or _TOKEN in os.environ:
        return lambda: None
    own = os.environ.get("PYTHONSTARTUP")
    os.environ[_TOKEN] = pickle.dumps(token).hex()
    if own is not None:
        os.environ[_OWN_STARTUP] = own
    os.environ["PYTHONSTARTUP"] = os.path.join(os.path.dirname(__file__), "kernel_startup.py")

    def undo() -> None:
        for name in (_TOKEN, _OWN_STARTUP, "PYTHONSTARTUP"):
            os.environ.pop(name, None)
        if own is not None:
            os.environ["PYTHONSTARTUP"] = own

    return undo
