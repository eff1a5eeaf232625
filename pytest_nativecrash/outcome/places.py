"""Gives a death its real place where Python's frames name no file: in a doctest, or in a notebook's cell."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from dataclasses import replace

from ..evidence import Evidence
from ..model import Frame
from ..process.debug_log import ignoring
from ..process.journal import Doctest
from ..process.stdlib import open, os

_EXAMPLE = re.compile(r"<doctest (.+)\[(\d+)\]>")
# The kernel names each cell by a hash of its source.
_CELL = re.compile(r"[/\\]ipykernel_\d+[/\\](\d+\.py)$")


def in_doctest(evidence: Evidence, doctest: Doctest | None) -> Evidence:
    """Move the frames of a doctest's examples to their lines in its file."""
    if doctest is None:
        return evidence

    def moved(frame: Frame) -> Frame:
        example = _EXAMPLE.fullmatch(frame.file or "")
        if not example or example[1] != doctest.name or int(example[2]) >= len(doctest.offsets):
            return frame
        function = doctest.name if frame.function == "<module>" else frame.function
        return replace(
            frame, function=function, file=doctest.file, line=doctest.offsets[int(example[2])] + (frame.line or 1)
        )

    return _with_frames(evidence, moved)


def in_notebook(evidence: Evidence, nodeid: str | None, root: str) -> Evidence:
    """Name the frames of a notebook's cells `FILE:cell N`, with their lines counted within the cell."""
    file, _, test = (nodeid or "").partition("::")
    if not (file.endswith(".ipynb") and evidence.has_python):
        return evidence
    path = os.path.join(root, file)
    cells: dict[str, list[tuple[int, str]]] = {}
    with ignoring(ImportError, OSError, ValueError, LookupError, TypeError):
        cells = _cells_by_hash(path, as_nbval=test.startswith("Cell "))

    def moved(frame: Frame) -> Frame:
        hashed = _CELL.search(frame.file or "")
        if not hashed or hashed[1] not in cells:
            return frame
        alike = cells[hashed[1]]
        # Cells with the same source have the same name. nbval's test says which of them ran.
        numbers = [number for number, _ in alike if test == f"Cell {number}"] or [number for number, _ in alike]
        line = "".join(alike[0][1].lstrip("\n").split("\n")[(frame.line or 0) - 1 : frame.line or 0])
        return replace(frame, file=f"{path}:cell {' or '.join(map(str, numbers))}", source=line.strip()[:200] or None)

    return _with_frames(evidence, moved)


def _cells_by_hash(path: str, as_nbval: bool) -> dict[str, list[tuple[int, str]]]:
    """Map the kernel's name of each cell to its numbers. nbval counts the code cells from 0, and others all from 1."""
    from ipykernel.compiler import get_file_name  # type: ignore[import-not-found,unused-ignore]

    with open(path, "rb") as file:
        cells = json.load(file)["cells"]
    numbered = enumerate(cell for cell in cells if cell["cell_type"] == "code") if as_nbval else enumerate(cells, 1)
    found: dict[str, list[tuple[int, str]]] = {}
    for number, cell in numbered:
        if cell["cell_type"] == "code":
            source = "".join(cell["source"])
            name = get_file_name(source)  # type: ignore[no-untyped-call,unused-ignore]
            found.setdefault(os.path.basename(name), []).append((number, source))
    return found


def _with_frames(evidence: Evidence, change: Callable[[Frame], Frame]) -> Evidence:
    threads = (replace(thread, frames=tuple(map(change, thread.frames))) for thread in evidence.threads)
    return replace(evidence, threads=tuple(threads))
