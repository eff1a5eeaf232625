"""Maps a line of Cython's C file to the line of the .pyx file that it was made from."""

from __future__ import annotations

import functools
import os
import re
from dataclasses import replace
from pathlib import Path

from ..model import Frame
from .frames import is_authors_function

# Above each statement stands a comment with its place, and a few lines of source of which one is marked.
_PLACE = re.compile(r'\s*/\* "(.+\.(?:pyx|pxd|pxi|py))":(\d+)$')
_MARK = "# <<<<<<<<<<<<<<"
_QUOTED_LINES = 6
_FURTHEST = 5000


def in_pyx(frame: Frame) -> Frame:
    """Move a frame to its .pyx file. It stays as it is if it is not Cython's, or if its C file is gone."""
    if not (frame.function and frame.file and frame.line and is_authors_function(frame.function)):
        return frame
    # A wheel may ship the C file beside the library.
    shipped = os.path.join(os.path.dirname(frame.library or ""), os.path.basename(frame.file))
    path = next(filter(os.path.isfile, (frame.file, shipped)), None)
    if path is None or not path.endswith((".c", ".cpp", ".cxx", ".cc")):
        return frame
    lines = _lines(path, os.stat(path).st_mtime_ns)
    symbol = frame.function.partition("(")[0]
    above = range(min(frame.line, len(lines)) - 1, max(frame.line - _FURTHEST, -1), -1)
    # A file that has been generated again since the build has another function at that line.
    heading = next((n for n in above if lines[n].endswith("{") and lines[n][:1].isalpha()), None)
    comment = next((n for n in above if _PLACE.match(lines[n])), None)
    if heading is None or comment is None or f"{symbol}(" not in lines[heading]:
        return frame
    place = _PLACE.match(lines[comment])
    assert place
    marked = next((line for line in lines[comment : comment + _QUOTED_LINES] if line.endswith(_MARK)), "")
    source = marked.removesuffix(_MARK).strip().removeprefix("*").strip()
    return replace(frame, file=_source_path(path, place[1]), line=int(place[2]), source=source[:200] or None)


@functools.lru_cache(maxsize=4)
def _lines(path: str, modified: int) -> list[str]:
    return Path(path).read_text(encoding="utf-8", errors="replace").split("\n")


def _source_path(c_file: str, name: str) -> str:
    # The name counts from the top of the package, or from where Cython was run.
    candidates = (folder / name for folder in Path(c_file).parents)
    return str(next(filter(os.path.isfile, candidates), name))
