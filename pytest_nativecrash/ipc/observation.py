"""What a watcher saw of a dying process, left in a mailbox for whoever reports it."""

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
    #: The size of the shared stderr file just then.
    stderr_size: int = 0


def observe(shared: SharedState, evidence: Evidence) -> Observation:
    """Of this moment."""
    progress = shared.progress
    return Observation(evidence, Phase(progress.phase), progress.nodeid, stderr_size=shared.size("stderr"))


def post_of_subprocess(shared: SharedState, observation: Observation) -> None:
    shared.inbox.post(observation)
    shared.oversight.inbox_size = shared.inbox.size()
