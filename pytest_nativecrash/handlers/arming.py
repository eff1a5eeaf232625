"""Prepares a watched process for its death: with a hold where there can be one, or else with faulthandler alone."""

from __future__ import annotations

from ..ipc.cancel import accept_interrupts
from ..ipc.child_spec import Contact
from ..ipc.shared_state import SharedState
from ..system import CAN_HOLD
from .base import Handlers

if CAN_HOLD:
    from ..system.linux import die_with_parent
    from .linux import Hold


def arm(shared: SharedState, contact: Contact | None, join: bool) -> Handlers:
    """With `join`, the process is not its watcher's child, or gdb is to be attached."""
    shared.keep_within_reach()
    if CAN_HOLD:
        die_with_parent()
        accept_interrupts()
    if not CAN_HOLD or contact is None:
        from .portable import DumpToFile

        return DumpToFile(shared, ends_itself=join)
    hold = Hold(contact, shared)
    if join:
        hold.join(shared)
    return hold
