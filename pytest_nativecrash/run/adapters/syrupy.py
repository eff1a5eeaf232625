"""syrupy writes at the end of the session, and takes what this process did not assert for unused."""

from __future__ import annotations

import sys
from collections.abc import Iterable

import pytest


def flush(config: pytest.Config) -> None:
    session = config.__dict__.get("_syrupy")
    if session and config.option.update_snapshots:
        session.flush_snapshot_write_queue()


def keep_snapshots_of(config: pytest.Config, nodeids: Iterable[str]) -> None:
    """syrupy spares the snapshots of skipped tests, so it is told at the end that these were skipped."""
    session = getattr(config, "_syrupy", None)
    if session is None:
        return
    if "_ran_elsewhere" not in vars(session):
        session._ran_elsewhere = set()
        finish = session.finish

        def finish_sparing() -> object:
            skipped = sys.modules[type(session).__module__].ItemStatus.SKIPPED
            session._selected_items.update(
                dict.fromkeys(session._ran_elsewhere & session._selected_items.keys(), skipped)
            )
            return finish()

        session.finish = finish_sparing
    session._ran_elsewhere.update(nodeids)


def ignore_unused(config: pytest.Config) -> None:
    """For a process that cannot know which snapshots the others have used."""
    if hasattr(config.option, "update_snapshots"):
        config.option.disable_unused_snapshots = True
        config.option.warn_unused_snapshots = True
        if session := getattr(config, "_syrupy", None):  # Older releases have no option against deleting.
            session.remove_unused_snapshots = lambda **_: None
