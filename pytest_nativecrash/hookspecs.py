"""Hooks that a conftest or another plugin can implement."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from .model import Advice, Crash


def pytest_nativecrash_crash(crash: Crash, config: pytest.Config) -> None:
    """Called once for each record, just before the session finishes, in the process that writes the reports.

    A crash at start-up or at interpreter shutdown is not handed over: no process with a conftest outlives it.
    """


def pytest_nativecrash_advice(crash: Crash, config: pytest.Config) -> Advice | Iterable[Advice] | None:
    """Return advice to add to the record and to the report of a crash."""
