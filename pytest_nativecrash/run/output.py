"""The end of what a dead process printed and logged. Only tails are ever read, however much there is."""

from __future__ import annotations

from collections.abc import Iterable

from ..capture.board import Board
from ..capture.sighting import Sighting
from ..report.safety import clip, printable

# A sanitizer's report or a trace of templates can be this long.
SCANNED_BYTES = 1 << 18
_KEPT_BYTES = 1 << 14
_KEPT_LINES = 20
_WIDEST = 300


def printed_lines(board: Board, sighting: Sighting, start: int = 0) -> list[str]:
    """Where to look for last words, the likeliest place last. Before `start`, stderr may be another process's."""
    sources = [board.tail("stdout", _KEPT_BYTES), board.tail("stderr", SCANNED_BYTES, start), sighting.diverted]
    return b"\n".join(sources).decode("utf-8", "replace").split("\n")


def last_errors(board: Board, sighting: Sighting, start: int) -> str:
    return (sighting.diverted or board.tail("stderr", _KEPT_BYTES, start)).decode("utf-8", "replace")


def dump_of(board: Board, sighting: Sighting) -> list[str]:
    """What our faulthandler wrote."""
    return (sighting.dump or board.tail("faulthandler", SCANNED_BYTES)).decode("utf-8", "replace").split("\n")


def last_output(board: Board, sighting: Sighting, sections: Iterable[tuple[str, str]]) -> str | None:
    """`sections` are those of the test's earlier phases, which pytest has taken out of the files."""
    sections = list(sections)
    streams = {
        name: "".join(text[-_KEPT_BYTES:].rstrip("\n") + "\n" for title, text in sections if name in title.split())
        + board.tail(name, _KEPT_BYTES).decode("utf-8", "replace")
        for name in ("stdout", "stderr", "log")
    }
    streams["captured by a fixture"] = sighting.diverted[-_KEPT_BYTES:].decode("utf-8", "replace")
    lines = []
    for name, text in streams.items():
        if text.strip():
            tail = printable(text).rstrip().split("\n")[-_KEPT_LINES:]
            lines += [f"[{name}]", *(clip(line, _WIDEST) for line in tail)]
    return "\n".join(lines) or None
