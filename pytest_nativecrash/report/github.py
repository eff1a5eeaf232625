"""Writes annotations and a step summary for GitHub Actions."""

from __future__ import annotations

import contextlib
import html
import os
from collections.abc import Iterator, Sequence
from pathlib import PurePath

from ..installation import split_package_path
from ..model import Crash
from .headline import headline
from .lines import clip, printable
from .summary import group, tests_of
from .text import plain

_LONGEST_ANNOTATION = 4000
# GitHub drops a step's whole summary above 1 MiB.
_LARGEST_SUMMARY = 1000 * 1000
_LONGEST_REPORT = 16_000


def publish(crashes: Sequence[Crash], root: str) -> list[str]:
    """Add to the step summary, and return the lines to print."""
    workspace = os.environ.get("GITHUB_WORKSPACE") or root
    path = os.environ.get("GITHUB_STEP_SUMMARY")
    if crashes and path:
        with contextlib.suppress(OSError), open(path, "ab") as file:
            file.write(step_summary(crashes, workspace, _LARGEST_SUMMARY - file.tell()))
    return [annotation(members, workspace, root) for members in group(crashes).values()]


def annotation(members: Sequence[Crash], workspace: str, root: str) -> str:
    """Return one `::error` for the crashes of one signature. Node ids start at `root`."""
    crash = members[0]
    properties = _place(crash, workspace, root)
    properties["title"] = clip(headline(crash), 200)
    listed = ",".join(
        f"{name}={_escaped(value).replace(':', '%3A').replace(',', '%2C')}" for name, value in properties.items()
    )
    message = "\n".join([*tests_of(list(members)), "", plain(crash, root=workspace)])
    return f"::error {listed}::{_escaped(clip(message, _LONGEST_ANNOTATION))}"


def _place(crash: Crash, workspace: str, root: str) -> dict[str, str]:
    """Choose the line. GitHub marks only the repository's files, so an installed one gives way to its caller."""
    frames = [crash.python_location, *(frame for frame in crash.frames if frame.language == "python")]
    places = [(frame.file, frame.line) for frame in frames if frame and frame.file]
    places += [(crash.nodeid.partition("::")[0], None)] if crash.nodeid else []
    for file, line in places:
        if not file.startswith("<") and (path := _in_workspace(os.path.join(root, file), workspace)):
            return {"file": path, "line": str(line)} if line else {"file": path}
    # In a container the checkout may be mounted elsewhere. It is then most likely pytest's root folder.
    return _place(crash, root, root) if workspace != root else {}


def _in_workspace(path: str, workspace: str) -> str | None:
    for resolve in (os.path.abspath, os.path.realpath):
        with contextlib.suppress(ValueError):
            relative = PurePath(resolve(path)).relative_to(resolve(workspace))
            return None if split_package_path(relative.as_posix()) else relative.as_posix()
    return None


def step_summary(crashes: Sequence[Crash], workspace: str, most_bytes: int) -> bytes:
    text = b""
    for part in _summary_parts(crashes, workspace):
        if len(text) + len(encoded := part.encode()) > most_bytes - 100:
            return text + b"\nThe other crashes do not fit in a step summary.\n" if text else b""
        text += encoded
    return text


def _summary_parts(crashes: Sequence[Crash], workspace: str) -> Iterator[str]:
    yield "\n### Native crashes\n\n"
    for members in group(crashes).values():
        report = "\n".join([*tests_of(members), "", clip(plain(members[0], root=workspace), _LONGEST_REPORT)])
        title = f"{len(members)} × <code>{_as_html(headline(members[0]))}</code>"
        yield f"<details><summary>{title}</summary><pre>{_as_html(report)}</pre></details>\n\n"


def _as_html(text: str) -> str:
    # This stays on one line, because Markdown leaves an HTML block alone only as far as the first blank line.
    return html.escape(printable(text)).replace("\n", "&#10;")


def _escaped(text: str) -> str:
    return printable(text).replace("%", "%25").replace("\n", "%0A")
