"""Evidence → Crash. Pure functions; the rules are tables in the modules beside this one."""

from __future__ import annotations

from dataclasses import replace

from ..evidence import Evidence
from ..model import Advice, Crash
from .advice import RULES, Case
from .blame import culprit_of, python_location_of
from .command import Rerun
from .kind import kind_of
from .recursion import fold_recursion
from .signature import signature_of

__all__ = ["analyse"]


def analyse(evidence: Evidence, nodeid: str | None = None, rerun: Rerun | None = None) -> Crash:
    nodeid = nodeid or evidence.nodeid
    threads = tuple(replace(thread, frames=fold_recursion(thread.frames)) for thread in evidence.threads)
    evidence = replace(evidence, threads=threads)
    kind = kind_of(evidence)
    advice: list[Advice] = []
    notes = list(evidence.notes)
    for rule in RULES:
        try:
            advice += rule(Case(kind, evidence, rerun))
        except Exception as error:  # A broken rule must not cost the crash.
            notes.append(f"The advice rule {rule.__name__} failed: {error!r}")
    return Crash(
        kind=kind,
        nodeid=nodeid,
        fatal=evidence.fatal,
        signal=evidence.signal,
        exit_status=evidence.exit_status,
        message=evidence.message,
        fault_address=None if evidence.fault_address is None else hex(evidence.fault_address),
        culprit=culprit_of(evidence.frames),
        python_location=python_location_of(threads, nodeid),
        threads=threads,
        stack_source=evidence.stack_source,
        signature=signature_of(kind, evidence),
        advice=tuple(advice),
        instruction=evidence.instruction,
        notes=tuple(notes),
        command=evidence.command,
    )
