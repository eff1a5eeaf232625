"""In the program's own process."""

from __future__ import annotations

import sys
from typing import Any

from ..handlers.arming import arm
from ..handlers.popen import DeadProgram, PopenListener, note_end
from ..ipc.cancel import SPARE_SIGNAL
from ..ipc.child_spec import Contact
from ..ipc.invocation import Invocation
from ..ipc.shared_state import Address, SharedState
from ..ipc.status import Phase, Progress
from ..system import CAN_HOLD
from ..system.debug_log import ignoring
from ..system.stdlib import atexit, os, signal


def watch_this_program(order: dict[str, Any]) -> None:
    shared = SharedState(Address(*order["shared"]))
    progress, pid = shared.progress, os.getpid()
    handlers = arm(shared, Contact(*order["contact"]) if order["contact"] else None, join=False)
    invocation = Invocation(*order["invocation"])._replace(targets=tuple(sys.orig_argv[-order["words"] :]))
    progress.enter(Phase.SESSION)
    progress.captures = True
    progress.set_limit(order["timeout"])
    handlers.set_limit(order["timeout"])

    def answer_probe(*_: object) -> None:
        progress.probes_answered += 1

    def note_program_end(dead: DeadProgram | None) -> None:
        note_end(shared, progress if os.getpid() == pid else Progress(), dead)

    def finish() -> None:
        if os.getpid() == pid:
            handlers.wait_if_dying()
            with ignoring(Exception):
                _post_native_error(shared, invocation)
            progress.enter(Phase.EXIT)

    if CAN_HOLD:
        signal.signal(SPARE_SIGNAL, answer_probe)
    PopenListener(note_program_end)
    atexit.register(finish)


def _post_native_error(shared: SharedState, invocation: Invocation) -> None:
    """One such as MXNetError, if that is what has ended the program."""
    if isinstance(error := getattr(sys, "last_value", None), Exception):
        from ..ipc.death import Death
        from ..ipc.journal import Died, post_event
        from ..outcome.raised import native_error

        if crash := native_error(error, None, None, invocation):
            post_event(shared, Died(Death(crash)))
