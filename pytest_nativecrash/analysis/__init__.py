"""Turns evidence into the record of a crash, with pure functions whose rules are tables in the modules here."""

from __future__ import annotations

from dataclasses import replace

from ..evidence import Evidence
from ..model import STUCK_KINDS, Advice, Crash, Thread
from .advice import RULES, Case
from .blame import is_users, python_location_of, suspects
from .command import Rerun
from .dying import helper_depth
from .frames import fold_recursion, with_pyx_names
from .hangs import is_blocked_at_exit
from .kind import kind_of, with_extensions_leak_first
from .signature import signature_of

__all__ = ["analyse"]

_BLOCKED_AT_EXIT = (
    "Python does not exit while a non-daemon thread runs. Stop and join the thread, or start it with daemon=True."
)


def analyse(evidence: Evidence, nodeid: str | None = None, rerun: Rerun | None = None) -> Crash:
    nodeid = nodeid or evidence.nodeid
    evidence = replace(evidence, threads=tuple(_tidied(thread, nodeid) for thread in evidence.threads))
    evidence = with_extensions_leak_first(evidence)
    kind = kind_of(evidence)
    blamed = suspects(evidence.frames[helper_depth(evidence) :])
    culprit = next(iter(blamed), None)
    was_executed = evidence.fault_address is not None and evidence.fault_address == evidence.program_counter
    advice: list[Advice] = []
    notes = list(evidence.notes)
    if kind in STUCK_KINDS and is_blocked_at_exit(evidence.frames):
        notes.append(_BLOCKED_AT_EXIT)
    for rule in RULES:
        try:
            advice += rule(Case(kind, evidence, rerun, culprit))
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
        fault_access="execute" if was_executed else None,
        culprit=culprit,
        python_location=python_location_of(evidence.threads, nodeid),
        threads=evidence.threads,
        stack_source=evidence.stack_source,
        signature=signature_of(kind, evidence, blamed),
        advice=tuple(advice),
        instruction=evidence.instruction,
        notes=tuple(notes),
        command=evidence.command,
        resident_bytes=evidence.resident_bytes,
        subtest=evidence.subtest,
        subtest_parameters=evidence.subtest_parameters,
    )


def _tidied(thread: Thread, nodeid: str | None) -> Thread:
    frames = []
    for frame in with_pyx_names(fold_recursion(thread.frames)):
        if frame.language == "python" and (frame.arguments or frame.locals) and not is_users(frame, nodeid):
            frame = replace(frame, arguments=None, locals=None)
        frames.append(frame)
    return replace(thread, frames=tuple(frames))
