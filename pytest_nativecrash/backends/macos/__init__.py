"""The backend for macOS."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..portable import Portable

if TYPE_CHECKING:
    from ...backend import Backend


class MacOS(Portable):
    platform = "macos"


BACKEND: Backend = MacOS()
