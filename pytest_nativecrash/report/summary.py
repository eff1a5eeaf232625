"""Groups many crashes by signature, and lays them out as a table."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence

from ..analysis.blame import native_call
from ..analysis.frames import base_name, frame_label
from ..analysis.roles import Role, is_borrowed, role_of
from ..model import Crash, Frame
from .lines import clip, printable

_TESTS_SHOWN = 5
_LINES_SHOWN = 20


def group(crashes: Iterable[Crash]) -> dict[str, list[Crash]]:
    """Map each signature to its crashes, the most frequent first."""
    groups: dict[str, list[Crash]] = {}
    for crash in crashes:
        groups.setdefault(crash.signature, []).append(crash)
    return dict(sorted(groups.items(), key=lambda entry: -len(entry[1])))


def path_to_fault(crash: Crash) -> tuple[str, ...]:
    """Return the author's lines that led to a fault, innermost first. Crashes of one signature may differ in these."""
    frames = [frame for frame in native_call(crash.frames) if role_of(frame) is Role.EXTENSION]
    if crash.kind == "stack-overflow" and frames:  # The stack runs out at any line of a cycle.
        return ()
    if crash.culprit and role_of(crash.culprit) is Role.EXTENSION:
        labels = [*map(_line_label, frames)]
        culprit = _line_label(crash.culprit)
        callers = frames[labels.index(culprit) + 1 :] if culprit in labels else []
        return culprit, *(_line_label(frame) for frame in callers if not is_borrowed(frame))
    return (_line_label(crash.python_location),) if crash.python_location else ()


def stack_key(crash: Crash) -> tuple[str, tuple[str, ...]]:
    """Return a value that is equal for crashes whose stack need be shown only once."""
    return crash.signature, path_to_fault(crash)


def tests_of(crashes: list[Crash], named_elsewhere: Collection[str] = ()) -> list[str]:
    """Return the first few tests of a group, each with its line if the lines differ, and a count of the rest."""
    paths = [path_to_fault(crash) for crash in crashes]
    by_line: dict[str, dict[str, None]] = {}
    for crash, line in zip(crashes, _telling_lines(paths), strict=True):
        if (name := name_of(crash)) and (line or name not in named_elsewhere):
            by_line.setdefault(line, {})[f"{name}   at {line}" if line else name] = None
    # Each line gets its first test before any line gets a second.
    names = [name for row in itertools.zip_longest(*by_line.values()) for name in row if name]
    shown = min(max(_TESTS_SHOWN, len(by_line)), _LINES_SHOWN)
    if len(names) > shown + 1:
        names[shown:] = [f"and {len(names) - shown} more"]
    return names


def _telling_lines(paths: list[tuple[str, ...]]) -> list[str]:
    """Return each path's own line where those differ, or else that line and the first caller that differs."""
    distinct = set(filter(None, paths))
    if len(distinct) < 2:
        return [""] * len(paths)
    depth = next(n for n, lines in enumerate(itertools.zip_longest(*distinct)) if len(set(lines)) > 1)
    return [", called from ".join(path[:1] + (path[depth : depth + 1] if depth else ())) for path in paths]


def _line_label(frame: Frame) -> str:
    return f"{base_name(frame.file)}:{frame.line}" if frame.file and frame.line else frame_label(frame)


def table(crashes: Sequence[Crash], named_elsewhere: Collection[str] = ()) -> Iterator[str]:
    """Yield a row for each signature, the new ones first, with those of its tests that are not named elsewhere."""
    yield "count  signature and tests"
    for is_known in (False, True):
        for signature, members in group(crash for crash in crashes if bool(crash.known) == is_known).items():
            reasons = "; ".join(dict.fromkeys(" ".join(crash.known.split()) for crash in members if crash.known))
            mark = f"   (known: {clip(reasons, 200)})" if is_known else ""
            yield printable(f"{len(members):>5}  {clip(signature, 400)}{mark}")
            for name in tests_of(members, named_elsewhere):
                yield printable(f"         {name}")


def name_of(crash: Crash) -> str:
    """Name a crash's test, or else its phase."""
    name = crash.nodeid or (f"({crash.phase})" if crash.phase else "")
    return f"{name} (subprocess)" if crash.process == "subprocess" else name
