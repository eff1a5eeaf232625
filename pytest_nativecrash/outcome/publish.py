"""Hands a run's crashes to the JSON report and to GitHub."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import pytest

from ..model import Crash
from ..report import document, github
from ..settings import SETTINGS
from ..system.stdlib import os


def publish(config: pytest.Config, crashes: Sequence[Crash], failing: Sequence[Crash], add: bool = False) -> list[str]:
    """With `add`, they join a report that has been written. Returns the lines that must still be printed."""
    if name := config.stash[SETTINGS].json_path:
        path = Path(name)
        written = document.loads(path.read_text("utf-8")) if add else []
        document.write(path, [*written, *crashes])
    return github.publish(failing, str(config.rootpath)) if os.environ.get("GITHUB_ACTIONS") == "true" else []
