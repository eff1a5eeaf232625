"""pytest-randomly and pytest-random-order pick a seed in each process; the run has printed the first."""

from __future__ import annotations

import pytest

_SEEDS = ("randomly_seed", "random_order_seed")


def pinned_options(config: pytest.Config) -> tuple[tuple[str, object], ...]:
    return tuple((name, getattr(config.option, name)) for name in _SEEDS if hasattr(config.option, name))
