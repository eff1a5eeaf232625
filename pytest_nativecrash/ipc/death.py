"""A crash, with all that another process needs to report it through pytest's own hooks."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from .child_spec import Isolation
from .invocation import Invocation

if TYPE_CHECKING:
    from ..model import Crash


class Death(NamedTuple):
    crash: Crash
    #: Crashes of its subprocesses that it did not live to report.
    subprocess_crashes: tuple[Crash, ...] = ()
    #: Which attempt of the test it was, counting reruns.
    attempt: int = 1
    #: The phases of that attempt whose reports are out already.
    logged: frozenset[str] = frozenset()
    #: Packed reports of that attempt that a rerun plugin was holding back.
    made: tuple[Any, ...] = ()
    duration: float = 0.0
    #: The tests that the process ran before this one, and the files that it imported.
    earlier: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    #: The marker's arguments, if it was an isolated test's process.
    isolation: Isolation | None = None
    invocation: Invocation | None = None
    #: The packed `xfail` mark, if the test was given one after its collection.
    xfail: Any = None

    @property
    def in_test(self) -> bool:
        return self.crash.phase in ("setup", "call", "teardown")

    @property
    def crashes(self) -> list[Crash]:
        return [self.crash, *self.subprocess_crashes]
