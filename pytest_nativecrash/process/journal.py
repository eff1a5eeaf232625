"""The journal: what a child has done, event by event, for the process that reports in its place or after it.

Reports, warnings and exceptions are stored as `integration.serialize` packs them.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, get_args

from .invocation import Invocation
from .mailbox import Mailbox
from .shared_state import Address, SharedState
from .spec import Isolation, Parameters
from .stdlib import os

if TYPE_CHECKING:
    from ..model import Crash


class Death(NamedTuple):
    """A crash, with all that another process needs to report it through pytest's own hooks."""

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


class Configured(NamedTuple):
    invocation: Invocation
    #: Option values that a new child must keep.
    pinned_options: tuple[tuple[str, object], ...]


class BasetempMade(NamedTuple):
    path: str


class Imported(NamedTuple):
    file: str


class Collected(NamedTuple):
    """A collection has failed or was skipped."""

    report: Any


class Planned(NamedTuple):
    """These are the tests as the run first collected them."""

    nodeids: list[str]
    parameters: dict[str, Parameters]


class ParametersChanged(NamedTuple):
    """A new child could not tell which of these tests had run."""

    nodeids: list[str]


class Fingerprinted(NamedTuple):
    """These are the digests of the values that the suite made as it was imported."""

    values: dict[str, int]
    #: Says which value could not be read in full, if any.
    gap: str | None


class ForkRefused(NamedTuple):
    """A child did not stay as a fork server, for this reason."""

    reason: str


class Began(NamedTuple):
    nodeid: str
    runs_here: bool


class Resumed(NamedTuple):
    """The last test begun is being reported by a new child."""


class Succeeded(NamedTuple):
    """This xdist worker has taken over tests from the dead one whose shared state lies at that address."""

    predecessor: Address


class Logged(NamedTuple):
    report: Any
    #: The exception of that phase, for the plugins of a process that did not run it.
    error: Any = None


class MarkedXfail(NamedTuple):
    """The running test has an `xfail` mark that its collection did not give it."""

    mark: Any


class HeldBack(NamedTuple):
    """A report has been made, but a rerun plugin has not logged it yet."""

    report: Any


class Warned(NamedTuple):
    warning: Any


class PluginState(NamedTuple):
    adapter: str
    state: Any


class StopAsked(NamedTuple):
    """An isolated test wants to end the session."""

    how: Literal["exit", "interrupt", "shouldstop", "shouldfail"]
    reason: str
    exit_status: int | None = None


class Died(NamedTuple):
    """The child has died. This is the one event that its parent adds."""

    death: Death


class WorkerDied(NamedTuple):
    """An xdist worker has died in a test, which another worker is yet to report."""

    death: Death


Event = (
    Configured
    | BasetempMade
    | Imported
    | Collected
    | Planned
    | ParametersChanged
    | Fingerprinted
    | ForkRefused
    | Began
    | Resumed
    | Succeeded
    | Logged
    | MarkedXfail
    | HeldBack
    | Warned
    | PluginState
    | StopAsked
    | Died
    | WorkerDied
)
_BY_NAME = {kind.__name__: kind for kind in get_args(Event)}


def post_event(shared: SharedState, event: Event) -> int:
    """Append an event. Return the errno if the disk has no room for it, and otherwise 0."""
    # The class goes by name, since pickling it is slower and calls `__import__`, which a test may have patched.
    return shared.journal.post((type(event).__name__, *event))


def read_events(shared: SharedState, start: int = 0) -> tuple[list[Event], int]:
    """Return the events from offset `start` on, and the offset at which they end."""
    records, end = shared.journal.read(start)
    return [_BY_NAME[name](*fields) for name, *fields in records], end


def no_room(shared: SharedState, errno: int) -> str:
    return f"results could not be saved in the temporary folder {shared.folder} ({os.strerror(errno)})"


class Doctest(NamedTuple):
    name: str
    file: str
    #: For each example, how many lines of the file come before it.
    offsets: tuple[int, ...]


class LeftThread(NamedTuple):
    """A non-daemon thread that is still running when pytest returns."""

    #: The kernel's id and Python's. A stack has the one or the other, depending on how it was taken.
    ids: tuple[int | None, int | None]
    name: str
    #: This is None for a thread that was started outside any test.
    nodeid: str | None


class Whereabouts(NamedTuple):
    """What a watched process knows about its place in the tests that its stacks cannot show."""

    doctest: Doctest | None = None
    subtest: str | None = None
    subtest_parameters: tuple[str, ...] | None = None
    threads: tuple[LeftThread, ...] = ()


def post_whereabouts(shared: SharedState, whereabouts: Whereabouts) -> None:
    """Replace what was posted before. It holds until the next test begins, so nothing needs to take it back."""
    mailbox = _mailbox(shared)
    mailbox.cut()
    mailbox.post((shared.progress.test_began, whereabouts))
    mailbox.close()


def read_whereabouts(shared: SharedState) -> Whereabouts:
    records, _ = _mailbox(shared).read()
    return next((posted for began, posted in records if began == shared.progress.test_began), Whereabouts())


def _mailbox(shared: SharedState) -> Mailbox:
    return Mailbox(partial(shared.path, "whereabouts"))
