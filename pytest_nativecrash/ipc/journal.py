"""What a child has done, event by event. Reports and warnings are as `compat.serialize` packs them."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple, get_args

from ..system.stdlib import os
from .child_spec import Parameters
from .death import Death
from .invocation import Invocation
from .shared_state import Address, SharedState


class Configured(NamedTuple):
    invocation: Invocation
    #: Option values that a new child must keep.
    pinned_options: tuple[tuple[str, object], ...]


class BasetempMade(NamedTuple):
    path: str


class Imported(NamedTuple):
    file: str


class Collected(NamedTuple):
    """Only for a collection that did not pass."""

    report: Any


class Planned(NamedTuple):
    """The tests, as first collected."""

    nodeids: list[str]
    parameters: dict[str, Parameters]


class ParametersChanged(NamedTuple):
    """A new child could not tell which of these tests had run."""

    nodeids: list[str]


class Fingerprinted(NamedTuple):
    """A digest of each value that the suite made as it was imported."""

    values: dict[str, int]
    #: Says which value could not be read in full, if any.
    gap: str | None


class ForkRefused(NamedTuple):
    """Why a child did not stay as a fork server."""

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
    """A report that a rerun plugin has not logged."""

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
    """Added by the parent."""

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
)
_BY_NAME = {kind.__name__: kind for kind in get_args(Event)}


def post_event(shared: SharedState, event: Event) -> int:
    """Returns the errno, if the disk has no room for it."""
    # By name: to pickle a class is slower, and goes through `__import__`, which a test may have patched.
    return shared.journal.post((type(event).__name__, *event))


def read_events(shared: SharedState, start: int = 0) -> tuple[list[Event], int]:
    """Those from `start` on, and where they end."""
    records, end = shared.journal.read(start)
    return [_BY_NAME[name](*fields) for name, *fields in records], end


def no_room(shared: SharedState, errno: int) -> str:
    return f"results could not be saved in the temporary folder {shared.folder} ({os.strerror(errno)})"
