"""Gives all processes of a run one base folder for `tmp_path`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from ..process.stdlib import os


def basetemp(config: pytest.Config) -> str | None:
    factory = getattr(config, "_tmp_path_factory", None)
    return str(factory.getbasetemp()) if factory else None


def on_basetemp_made(config: pytest.Config, note: Callable[[str], None]) -> None:
    factory: Any = getattr(config, "_tmp_path_factory", None)

    def first_use() -> Any:
        del factory.getbasetemp
        path = factory.getbasetemp()
        note(str(path))
        return path

    if factory and factory._basetemp is None:
        factory.getbasetemp = first_use


def allow_folders_of_others(config: pytest.Config) -> None:
    """Let `mktemp` succeed for an unnumbered folder that the same session fixture has made in another process."""
    factory: Any = getattr(config, "_tmp_path_factory", None)
    if factory is None or "mktemp" in vars(factory):
        return
    make = factory.mktemp
    made_here: set[str] = set()

    def mktemp(basename: str, numbered: bool = True) -> Any:
        if numbered or basename in made_here:
            return make(basename, numbered)
        made_here.add(basename)
        try:
            return make(basename, False)
        except FileExistsError:
            path = make("again") / basename
            path.mkdir(mode=0o700)
            return path

    factory.mktemp = mktemp


def adopt_basetemp(config: pytest.Config, path: str, unlock: bool) -> None:
    if factory := getattr(config, "_tmp_path_factory", None):
        os.makedirs(path, mode=0o700, exist_ok=True)
        factory._basetemp = Path(path)
        if unlock:  # The lock of a dead process would keep pytest from ever removing the folder.
            config.add_cleanup(partial(Path(path, ".lock").unlink, missing_ok=True))
