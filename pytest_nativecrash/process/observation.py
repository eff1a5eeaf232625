"""Holds what a watcher has seen of a dying process, which it leaves in a mailbox for whoever reports the death."""

from __future__ import annotations

from typing import NamedTuple

from ..evidence import Evidence
from ..model import Advice
from .shared_state import SharedState
from .status import Phase


class Observation(NamedTuple):
    evidence: Evidence
    phase: Phase
    nodeid: str | None
    advice: tuple[Advice, ...] = ()
    #: What faulthandler wrote, kept where the Python stack could not be read from outside.
    dump: bytes = b""
    #: Output that a fixture such as `capfd` had diverted from the shared files.
    diverted: bytes = b""
    #: The size of the shared stderr file at that moment.
    stderr_size: int = 0
    #: The process, if it is a subprocess of the watched one.
    pid: int = 0
    #: What that subprocess alone has printed, where it can be told from the rest.
    printed: bytes | None = None
    #: Only a shell's exit status names the signal, so it counts only if a printed trace agrees.
    signal_from_shell_status: bool = False
    #: The watched process has sent the signal itself. This withdraws what the watcher has seen of that death.
    was_sent: bool = False
    #: The secrets in the process's own environment, which the record must not show.
    secrets: frozenset[str] = frozenset()


def observe(shared: SharedState, evidence: Evidence) -> Observation:
    """Record the current test, phase and stderr size with this evidence."""
    progress = shared.progress
    return Observation(evidence, Phase(progress.phase), progress.nodeid, stderr_size=shared.size("stderr"))


def post_of_subprocess(shared: SharedState, observation: Observation) -> None:
    shared.inbox.post(observation)
    shared.watcher.inbox_size = shared.inbox.size()
