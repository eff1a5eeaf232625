"""Arms a program from inside its own process, before its first line runs."""

from __future__ import annotations

import sys
from typing import Any

from ...backend import backend
from ...process.channel import Contact, arm
from ...process.checks import keep_stack_of_faults, tool_for
from ...process.collector import stress_program
from ...process.debug_log import ignoring
from ...process.invocation import Invocation
from ...process.programs import DeadProgram, PopenListener, note_end
from ...process.shared_state import Address, SharedState
from ...process.status import Phase, Progress
from ...process.stdlib import atexit, os, signal


def watch_this_program(order: dict[str, Any]) -> None:
    shared = SharedState(Address(*order["shared"]))
    progress, pid = shared.progress, os.getpid()
    contact = Contact(*order["contact"])
    is_under_valgrind = tool_for(order["checks"]) is not None  # Such a process cannot be read from outside.
    handlers = arm(shared, None if is_under_valgrind else contact)
    if is_under_valgrind:
        keep_stack_of_faults()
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

    if backend.spare_signal:
        signal.signal(backend.spare_signal, answer_probe)
    PopenListener(note_program_end, lambda: contact)
    atexit.register(finish)
    if "gc" in order["checks"]:
        stress_program()


def _post_native_error(shared: SharedState, invocation: Invocation) -> None:
    """Post a native error such as MXNetError, if one has ended the program."""
    if isinstance(error := getattr(sys, "last_value", None), Exception):
        from ...outcome.raised import native_error
        from ...process.journal import Death, Died, post_event

        if crash := native_error(error, None, None, invocation):
            post_event(shared, Died(Death(crash)))
