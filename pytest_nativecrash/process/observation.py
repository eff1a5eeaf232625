"""What a watcher saw of a dying process, left in a mailbox for whoever reports it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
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
    #: Of a subprocess.
    pid: int = 0
    #: What that subprocess alone has printed, where it can be told from the rest.
    printed: bytes | None = None
    #: Only a shell's exit status names the signal, so it counts only if a printed trace agrees.
    signal_from_shell_status: bool = False
    #: The secrets in the process's own environment, which the record must not show.
    secrets: frozenset[str] = frozenset()


def observe(shared: SharedState, evidence: Evidence) -> Observation:
    """Of this moment."""
    progress = shared.progress
    return Observation(evidence, Phase(progress.phase), progress.nodeid, stderr_size=shared.size("stderr"))


def post_of_subprocess(shared: SharedState, observation: Observation) -> None:
    shared.inbox.post(observation)
    shared.watcher.inbox_size = shared.inbox.size()


def one_for_each_process(observations: Sequence[Observation]) -> list[Observation]:
    """The watcher may have read a program, of which its parent then tells the command and the output."""
    merged: list[Observation] = []
    for new in observations:
        if new.signal_from_shell_status and any(
            old.evidence.signal == new.evidence.signal and old.evidence.threads for old in merged
        ):
            continue  # The shell's own child has been read.
        for index, old in enumerate(merged):
            if new.pid and (old.pid, old.evidence.kind) == (new.pid, new.evidence.kind):
                evidence = replace(old.evidence, command=new.evidence.command or old.evidence.command)
                merged[index] = old._replace(evidence=evidence, printed=new.printed)
                break
        else:
            merged.append(new)
    return merged
