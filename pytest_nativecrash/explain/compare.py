"""Compares the crashes of two runs, also where an earlier release has signed them in its own way."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ..analysis import analyse
from ..analysis.frames import frame_label
from ..evidence import Evidence
from ..model import Crash


class Comparison(NamedTuple):
    new: list[Crash]
    gone: list[Crash]
    unchanged: list[Crash]


def compare(old: Sequence[Crash], new: Sequence[Crash]) -> Comparison:
    old, new = with_current_signatures(old), with_current_signatures(new)
    before, now = {crash.signature for crash in old}, {crash.signature for crash in new}
    return Comparison(
        new=[crash for crash in new if crash.signature not in before],
        gone=[crash for crash in old if crash.signature not in now],
        unchanged=[crash for crash in new if crash.signature in before],
    )


def with_current_signatures(crashes: Sequence[Crash]) -> list[Crash]:
    """Give each crash the signature that it would get today."""
    signed = [(crash, _current_signature(crash)) for crash in crashes]
    # The terminal prints a stack once, so a crash without one follows an earlier one of its signature.
    first = {crash.signature: signature for crash, signature in reversed(signed) if signature}
    return [replace(crash, signature=now or first.get(crash.signature, crash.signature)) for crash, now in signed]


def _current_signature(crash: Crash) -> str | None:
    if crash.environment and crash.environment.processor:  # That field came with today's signatures.
        return crash.signature
    if not crash.threads:
        return None
    if crash.culprit and crash.kind != "stack-overflow":
        first_part = crash.signature.partition(" | ")[2].partition(" | ")[0]
        # An earlier release always began with the culprit, of which a printed report may show less than the signature.
        if not first_part.startswith(frame_label(crash.culprit).replace("+0x", "+").removesuffix("…")):
            return crash.signature
    system = crash.environment and crash.environment.platform
    evidence = Evidence(
        kind=crash.kind,
        fatal=crash.fatal,
        signal=crash.signal,
        exit_status=crash.exit_status,
        message=crash.message,
        threads=crash.threads,
        # A printed report does not say where its stack came from, and most are read from the live process.
        stack_source=crash.stack_source if crash.stack_source != "none" else "live",
        command=crash.command,
        platform="windows" if system and system.startswith("win") else None,
    )
    again = analyse(evidence, crash.nodeid)
    return " | ".join([crash.kind, *again.signature.split(" | ")[1:]])
