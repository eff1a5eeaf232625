"""VS Code reads a run's results from a FIFO, and stops for good when the last writer closes it."""

from __future__ import annotations

import stat

import pytest

from ...system.debug_log import ignoring
from ...system.stdlib import os

_HELD_OPEN = pytest.StashKey[int]()


def keep_editor_listening(config: pytest.Config) -> None:
    """Hold a write end open in the process that outlives the children, each of which opens and closes its own."""
    path = os.environ.get("TEST_RUN_PIPE")
    if path and config.pluginmanager.has_plugin("vscode_pytest") and _HELD_OPEN not in config.stash:
        with ignoring(OSError):
            if stat.S_ISFIFO(os.stat(path).st_mode) and os.name == "posix":
                config.stash[_HELD_OPEN] = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
                config.add_cleanup(lambda: os.close(config.stash[_HELD_OPEN]))
