"""What a child is told when it is started."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from ..capture.board import BoardAddress
    from ..capture.hold import Contact
    from .marker import Isolation

#: A spawned child finds its order as the plugin of this name.
PLUGIN_NAME = "nativecrash-order"


class Order(NamedTuple):
    #: "guard": the whole run. "worker": one of xdist's. "isolate": one test. "trial": an experiment.
    role: str
    board: BoardAddress
    contact: Contact | None
    wait_for_gdb: bool = False
    #: False when a caller of `pytest.main()` goes on afterwards.
    owns_process: bool = True
    #: The folder that all processes of a guarded run share.
    run_folder: str | None = None

    # For a guard's child after a crash:
    #: When the run began, by time.time().
    restarted_from: float | None = None
    #: Why no more tests are to be run.
    stop_reason: str | None = None
    cancelled: bool = False

    # For "isolate" and "trial":
    files: tuple[str, ...] = ()
    nodeids: tuple[str, ...] = ()
    isolation: Isolation | None = None
    #: Attempts of the test that have been reported already.
    attempts_done: int = 0
    basetemp: str | None = None
    #: Option values that a plugin picks anew in each process, such as a random seed.
    pinned_options: tuple[tuple[str, object], ...] = ()
