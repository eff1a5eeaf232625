"""Adapters carry the state that other plugins keep in a process across a crash, or from a child to its parent."""

from __future__ import annotations

import pytest

from .base import Adapter
from .benchmark import Benchmark
from .coverage import Coverage
from .junit import JunitProperties
from .randomness import Randomness
from .reporters import Allure, JsonReport, TeamCity
from .verdicts import Reruns, Subtests, Syrupy

__all__ = ["Adapter", "adapters_of"]

_KINDS: tuple[type[Adapter], ...] = (
    Coverage,
    Syrupy,
    JunitProperties,
    Subtests,
    Allure,
    Benchmark,
    JsonReport,
    TeamCity,
    Reruns,
    Randomness,
)
_ADAPTERS = pytest.StashKey[list[Adapter]]()


def adapters_of(config: pytest.Config) -> list[Adapter]:
    """Give the adapters that this run needs."""
    if _ADAPTERS not in config.stash:
        adapters = (kind(config) for kind in _KINDS)
        config.stash[_ADAPTERS] = [adapter for adapter in adapters if adapter.is_needed()]
    return config.stash[_ADAPTERS]
