"""What a child is told when it is started."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from .channel import Contact
from .shared_state import Address

if TYPE_CHECKING:
    from ..model import Crash

#: A spawned child finds its spec as the plugin of this name.
PLUGIN_NAME = "nativecrash-spec"


class Isolation(NamedTuple):
    """The arguments of `@pytest.mark.isolate`."""

    timeout: float | None = None
    mem_limit: int | None = None
    cpu_limit: int | None = None
    start: str = "auto"
    env: dict[str, str] | None = None
    expect: str | None = None
    match: str | re.Pattern[str] | None = None
    scope: str = "function"
    #: With None, the ini key decides.
    inherit: tuple[str, ...] | None = None

    @property
    def expectation(self) -> str:
        pattern = getattr(self.match, "pattern", self.match)
        return f"{self.expect}" + (f" with a message that matches {pattern!r}" if pattern else "")

    def is_expected(self, crash: Crash) -> bool:
        if self.expect is None or crash.phase != "call" or self.expect not in (crash.kind, crash.signal):
            return False
        return self.match is None or bool(re.search(self.match, crash.message or ""))


class Parameters(NamedTuple):
    """Digests of a test's parameters, by which another process finds the same ones."""

    exact: int
    #: This leaves out the numbers in arrays. It is None unless the test's id names a position, as `shape0` does.
    outline: int | None


class Turn(NamedTuple):
    """The next test for an isolated child that runs several."""

    nodeid: str
    isolation: Isolation
    #: The test that it will be given after that, if any.
    following: str | None
    #: The turns after this one that it may take without asking, for as long as no test fails.
    ahead: tuple[Turn, ...] = ()


class ChildSpec(NamedTuple):
    #: The child runs the whole session, is one of xdist's workers, runs isolated tests, or runs an experiment.
    role: Literal["guard", "worker", "isolate", "trial"]
    shared: Address
    contact: Contact | None
    #: This is false when a caller of `pytest.main()` goes on afterwards.
    owns_process: bool = True
    #: The folder that all processes of a guarded run share.
    run_folder: str | None = None

    # These are for a guard's child after a crash.
    #: When the run began, by time.time().
    restarted_from: float | None = None
    #: Why no more tests are to be run.
    stop_reason: str | None = None
    #: Whether the child may stay as a fork server.
    may_serve: bool = False

    # These are for the roles "isolate" and "trial".
    files: tuple[str, ...] = ()
    nodeids: tuple[str, ...] = ()
    #: For a new interpreter, the parameters that the parent has for all cases of those tests' functions.
    parameters: dict[str, Parameters] | None = None
    isolation: Isolation | None = None
    #: An isolated child collects all of `nodeids`, starts with this one, and asks for the later ones.
    first_turn: Turn | None = None
    #: Attempts of the test that have been reported already.
    attempts_done: int = 0
    basetemp: str | None = None
    #: For a new interpreter: the `EarlierTest`s that its plugins must know of, and the adapters' `PluginState`s.
    earlier_tests: Sequence[Any] = ()
    plugin_states: Sequence[Any] = ()
    #: Option values that a plugin picks anew in each process, such as a random seed.
    pinned_options: tuple[tuple[str, object], ...] = ()

    @property
    def reports_itself(self) -> bool:
        """Tell whether the child writes the user's reports. The others report through their parent."""
        return self.role in ("guard", "worker")
