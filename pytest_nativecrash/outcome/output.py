"""Reads the end of what a dead process printed and logged. Only tails are ever read, however much there is."""

from __future__ import annotations

import sys
from collections.abc import Iterable

from ..analysis.masking import masked_text, secrets_in_environment, secrets_in_record, secrets_in_words
from ..model import STUCK_KINDS, Crash
from ..process.observation import Observation
from ..process.shared_state import SharedState
from ..process.stdlib import os
from ..report.lines import clip, printable
from ..report.output import without_traces

# A sanitizer's report or a trace of templates can be this long.
SCANNED_BYTES = 1 << 18
_KEPT_BYTES = 1 << 14
_KEPT_LINES = 20
_WIDEST = 300
_BANNERS = (b"Windows fatal exception: ", b"Fatal Python error: ", b"Timeout (")


def printed_lines(shared: SharedState, observation: Observation, start: int = 0) -> list[str]:
    """Return the lines that may hold a trace, the likeliest last. Before `start`, stderr may be another process's."""
    sources = [shared.tail("stdout", _KEPT_BYTES), shared.tail("stderr", SCANNED_BYTES, start), observation.diverted]
    return b"\n".join(sources).decode("utf-8", "replace").split("\n")


def last_errors(shared: SharedState, observation: Observation, start: int) -> str | None:
    """Return the end of the process's standard error, or None if that was not captured."""
    if not (observation.diverted or shared.progress.captures or shared.progress.relays_stderr):
        return None
    return (observation.diverted or shared.tail("stderr", _KEPT_BYTES, start)).decode("utf-8", "replace")


def last_log_records(shared: SharedState) -> str:
    return shared.tail("log", _KEPT_BYTES).decode("utf-8", "replace")


def dump_of(shared: SharedState, observation: Observation) -> list[str]:
    """Return faulthandler's last dump. On Windows it also writes of exceptions that the program then handles."""
    dump = observation.dump or shared.tail("faulthandler", SCANNED_BYTES)
    start = max(dump.rfind(banner) for banner in _BANNERS) if not observation.dump else 0
    return dump[max(start, 0) :].decode("utf-8", "replace").split("\n")


def own_secrets() -> set[str]:
    """Return the secrets in this process's environment and command line, which a test's process inherits."""
    return secrets_in_environment(os.environ) | secrets_in_words(sys.orig_argv)


def last_output(
    shared: SharedState, observation: Observation, sections: Iterable[tuple[str, str]], crash: Crash
) -> str | None:
    """Return the last lines of each stream. `sections` are those of earlier phases, which pytest has taken away."""
    sections = list(sections)
    streams = {
        name: "".join(text[-_KEPT_BYTES:].rstrip("\n") + "\n" for title, text in sections if name in title.split())
        + shared.tail(name, SCANNED_BYTES if name == "stderr" else _KEPT_BYTES).decode("utf-8", "replace")
        for name in ("stdout", "stderr", "log")
    }
    streams["captured by a fixture"] = observation.diverted[-_KEPT_BYTES:].decode("utf-8", "replace")
    unflushed = _unflushed(observation)
    if not crash.signal:  # `exit` was read before it flushed, and has then gone on to do so.
        unflushed = {name: text for name, text in unflushed.items() if text not in streams[name.split()[-1]]}
    return _last_lines(streams | unflushed, observation, crash)


def unflushed_output(observation: Observation, crash: Crash) -> str | None:
    """Return a subprocess's unflushed output. What it has flushed is among the test's own."""
    return (
        _last_lines(_unflushed(observation), observation, crash) if crash.signal or crash.kind in STUCK_KINDS else None
    )


def _unflushed(observation: Observation) -> dict[str, str]:
    recovered = observation.evidence.recovered
    return {"unflushed stdout": recovered.unflushed_stdout, "unflushed stderr": recovered.unflushed_stderr}


def _last_lines(streams: dict[str, str], observation: Observation, crash: Crash) -> str | None:
    secrets = own_secrets() | secrets_in_record(observation.evidence) | observation.secrets
    lines = []
    for name, text in streams.items():
        # The text is masked before it is cut, which could part a secret from its name.
        text = masked_text(without_traces(text, crash)[-2 * _KEPT_BYTES :], secrets)[-_KEPT_BYTES:]
        if text.strip():
            tail = printable(text).rstrip().split("\n")[-_KEPT_LINES:]
            lines += [f"[{name}]", *(clip(line, _WIDEST) for line in tail)]
    return "\n".join(lines) or None
