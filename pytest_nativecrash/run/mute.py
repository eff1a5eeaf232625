"""Silences pytest's terminal, while it goes on counting columns and tests."""

from __future__ import annotations

import io
from typing import Any

import pytest

from . import private


class _Discard(io.StringIO):
    def write(self, text: str) -> int:
        return len(text)


class Mute:
    """Keeps the terminal from repeating what an earlier process has printed."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._real: Any = None

    def on(self) -> None:
        if self._real is None:
            self._real = private.swap_terminal_file(self._config, _Discard())

    def off(self) -> None:
        if self._real is not None:
            private.swap_terminal_file(self._config, self._real)
        self._real = None
