"""pytest-rerunfailures listens for xdist's workers whenever xdist is installed, also in a run that has none."""

from __future__ import annotations

import pytest


def idle_sockets(config: pytest.Config) -> list[int]:
    listening = getattr(getattr(config, "failures_db", None), "sock", None)
    return [listening.fileno()] if listening else []
