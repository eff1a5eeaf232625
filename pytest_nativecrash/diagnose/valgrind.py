"""The stray access behind a damaged heap, from valgrind's XML."""

from __future__ import annotations

import contextlib
import os
import shutil
import xml.etree.ElementTree as ET
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ..analysis.blame import culprit_of
from ..analysis.command import VALGRIND_ENV, VALGRIND_OPTIONS
from ..analysis.frames import base_name, frame_label, with_pyx_names
from ..analysis.pyx_lines import in_pyx
from ..analysis.roles import Role, role_of
from ..model import Experiment, Frame
from ..outcome.records import with_source
from ..report.lines import place
from .trials import Scenario, Trials

#: The kinds that damage a heap come first.
_KINDS = ("InvalidWrite", "InvalidFree", "MismatchedFree", "InvalidRead")


class Error(NamedTuple):
    kind: str
    what: str
    culprit: Frame
    #: What valgrind says of the block, each with the frame where that happened.
    block: tuple[tuple[str, Frame | None], ...]
    #: The interpreter used an object that the culprit had freed.
    freed_too_early: bool = False


def under_valgrind(trials: Trials, scenario: Scenario) -> Experiment:
    program = shutil.which("valgrind")
    if program is None:
        return Experiment("valgrind", finding="left undone: valgrind is not installed")
    # A file for each process, since forked ones would write over each other.
    xml = os.path.join(trials.folder.replace("%", "%%"), "valgrind-%p.xml")
    launcher = [program, *VALGRIND_OPTIONS, "--xml=yes", f"--xml-file={xml}", "--show-leak-kinds=none", "--vgdb=no"]
    outcome = trials.run("valgrind (slow)", scenario, VALGRIND_ENV, launcher)
    command = trials.rerun(scenario).under_valgrind()
    errors = [error for path in sorted(Path(trials.folder).glob("valgrind-*.xml")) for error in read_errors(path)]
    if not errors:
        finding = "it found no bad access that an extension made or caused" if outcome.ran else outcome.not_reached
        return Experiment("valgrind", command, 1, 0, finding)
    # After a wrong reference count, the first error is the one that is not yet a consequence of another.
    counts_references = any(advice.id == "reference-count" for advice in trials.crash.advice)
    error = errors[0] if counts_references else min(errors, key=lambda error: _KINDS.index(error.kind))
    lines = [f"{error.what} in {frame_label(error.culprit)}"]
    if error.freed_too_early:
        lines = [f"Python used an object that {frame_label(error.culprit)} had freed ({error.what})"]
    lines += [
        f"{text}: {frame_label(at)} {base_name(place(at, None))}".rstrip() if at else text for text, at in error.block
    ]
    culprit = with_source(error.culprit, trials.invocation.folder)
    # valgrind's allocator survives the damage, so the bad access stands for the crash.
    return Experiment("valgrind", command, 1, 1, "\n".join(lines), culprit)


def read_errors(path: Path) -> Iterator[Error]:
    """Those in an extension's code, or in a block that one freed. A process that died leaves its file cut off."""
    with contextlib.suppress(ET.ParseError):
        for _, element in ET.iterparse(path):
            if element.tag == "error":
                if error := _error(element):
                    yield error
                element.clear()


def _error(element: ET.Element) -> Error | None:
    kind, stack = element.findtext("kind"), element.find("stack")
    frames = _frames(stack) if stack is not None else []
    culprit = culprit_of(frames)
    # The loader reads whole words past the ends of its strings.
    in_loader = any(base_name(frame.library or "").startswith("ld-") for frame in frames[:2])
    if kind not in _KINDS or in_loader:
        return None
    block: list[tuple[str, Frame | None]] = []
    for child in element:
        if child.tag == "auxwhat":
            block.append((child.text or "", None))
        elif child.tag == "stack" and block:
            block[-1] = block[-1][0].removesuffix(" at"), culprit_of(_frames(child))
    what = element.findtext("what") or kind
    if culprit and role_of(culprit) is Role.EXTENSION:
        return Error(kind, what, culprit, tuple(block))
    freer = next((at for text, at in block if text.endswith("free'd")), None)
    if freer and role_of(freer) is Role.EXTENSION:
        return Error(kind, what, freer, tuple(block), freed_too_early=True)
    return None


def _frames(stack: ET.Element) -> list[Frame]:
    frames = []
    for frame in stack.iter("frame"):
        file, line = frame.findtext("file"), frame.findtext("line")
        path = os.path.join(frame.findtext("dir") or "", file) if file else None
        named = Frame("native", frame.findtext("fn"), path, int(line) if line else None, frame.findtext("obj"))
        frames.append(in_pyx(named))
    return with_pyx_names(frames)
