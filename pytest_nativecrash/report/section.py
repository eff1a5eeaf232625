"""Where a crash stands in a test's report."""

from __future__ import annotations

from ..model import Crash

#: The title under which a crash is added to a report that has a text of its own.
SECTION = "native crash"


def is_own_death(crash: Crash) -> bool:
    """Such a crash is the failure itself."""
    return crash.fatal and crash.process != "subprocess"
