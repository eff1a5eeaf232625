"""Lays out one thread's frames, with those of the interpreter, pytest and bindings folded away."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence

from ..analysis.blame import is_runner
from ..analysis.frames import base_name, frame_label, library_place
from ..analysis.roles import Role, is_borrowed, is_plumbing, role_of
from ..installation import split_package_path
from ..model import Frame
from .lines import Line, clip, counted, place, short_place, values

_NAME_COLUMN = 66
_LONGEST_NAME = 200
_EVENT_LOOP = re.compile(r"[/\\]asyncio[/\\](?:events|base_events|runners)\.py$|/_asyncio\.")
_KERNEL = re.compile(r"IPython[/\\]|ipykernel|tornado[/\\]platform|traitlets[/\\]config")


def stack_lines(
    frames: Sequence[Frame], culprit: Frame | None, root: str | None, most: int | None, marked: bool = True
) -> Iterator[Line]:
    """Yield at most `most` frames from the culprit on. With None, yield all frames under their full names."""
    rows = list(frames) if most is None else _folded(frames, culprit, most)
    culprit = culprit if marked else None
    names = [len(frame_label(row)) for row in rows if isinstance(row, Frame)]
    width = max((length for length in names if length <= _NAME_COLUMN), default=0)
    for repeats, cycle in itertools.groupby(rows, lambda row: isinstance(row, Frame) and row.repeats):
        shown = list(cycle)
        for row in shown:
            if isinstance(row, str):
                yield Line(f"  … {row}", "faint")
            else:
                blamed = culprit is not None and _same(row, culprit)
                yield from _frame_lines(culprit if blamed and culprit else row, blamed, width, root, most is None)
                culprit = None if blamed else culprit
        if repeats:
            subject = "the frame above stands" if len(shown) == 1 else f"the {len(shown)} frames above stand"
            yield Line(f"  … {subject} {repeats:,} times in a row", "faint")


def _same(frame: Frame, other: Frame) -> bool:
    return (frame.function, frame.library, frame.offset) == (other.function, other.library, other.offset)


def _frame_lines(frame: Frame, blamed: bool, width: int, root: str | None, verbose: bool) -> Iterator[Line]:
    name = "??"
    if frame.function:
        name = frame.function if verbose else clip(frame_label(frame), _LONGEST_NAME)
    source = place(frame, root) if verbose else short_place(frame, root)
    if frame.language == "python":
        yield Line(f"  {name:<{width}}   {source}", "python")
        yield from values(frame, "      ")
        return
    if not (verbose or blamed):
        source = base_name(place(frame, None))
    where = "   ".join(filter(None, (source, library_place(frame)))) or ("" if frame.function else "in no library")
    style = "culprit" if blamed else "" if role_of(frame) is Role.EXTENSION else "faint"
    yield Line(f"{'>' if blamed else ' '} {name:<{width}}   {where}".rstrip(), style)
    if blamed and frame.source:
        yield Line(f"      {frame.source}", "source")
    yield from values(frame, "      ")


def _folded(frames: Sequence[Frame], culprit: Frame | None, most: int) -> list[Frame | str]:
    start = next((n for n, frame in enumerate(frames) if culprit and _same(frame, culprit)), 0)
    # Of the runtime's frames inside the culprit, the one it called says most: `abort`, `free`, `memcpy`.
    inside = frames[: max(start - 1, 0)]
    rows: list[Frame | str] = list(inside)
    if len(inside) > 1:
        is_runtime = all(role_of(frame) is Role.RUNTIME for frame in inside)
        # Where the fault itself lies in a header or in the interpreter, that frame is worth its line.
        rows = [inside[0]] if role_of(inside[0]) is not Role.RUNTIME else []
        rows.append(counted(len(inside) - len(rows), "runtime frame" if is_runtime else "inner frame"))
    rows += frames[max(start - 1, 0) : start + 1]
    rest = frames[start + 1 :]
    for machinery, group in itertools.groupby(rest, _is_machinery):
        run = list(group)
        folds = machinery and (len(run) > 1 or role_of(run[0]) not in (Role.RUNTIME, Role.EXTENSION))
        rows += [_describe(run, outermost=run[-1] is rest[-1])] if folds else run
    if len(rows) > most:
        rows[most:] = ["more frames (-vv shows all)"]
    return rows


def _is_machinery(frame: Frame) -> bool:
    if _EVENT_LOOP.search(frame.library or frame.file or "") or _is_of_kernel(frame):
        return True
    if frame.language == "python":
        return is_runner(frame) or (frame.file or "").startswith("<frozen importlib")
    return is_plumbing(frame) or is_borrowed(frame)


def _is_of_kernel(frame: Frame) -> bool:
    installed = split_package_path(frame.file or "")
    return bool(installed and _KERNEL.match(installed[1]))


def _describe(run: list[Frame], outermost: bool) -> str:
    if any("hypothesis" in (frame.file or "") for frame in run if is_runner(frame)):
        return counted(len(run), "frame") + " of Hypothesis"
    if any(_is_of_kernel(frame) for frame in run):
        return counted(len(run), "frame") + " of the notebook's kernel"
    # xdist starts its workers with `python -c`, but so may anybody.
    if any(is_runner(frame) and frame.file != "<string>" for frame in run):
        return counted(len(run), "frame") + " of pytest"
    if any(role_of(frame) is Role.EXTENSION for frame in run):
        return counted(len(run), "frame") + " of bindings and headers"
    if any(role_of(frame) is not Role.RUNTIME for frame in run):
        return counted(len(run), "interpreter frame")
    return counted(len(run), "thread start-up frame" if outermost else "runtime frame")
