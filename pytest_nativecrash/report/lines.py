"""The pieces of text that all parts of a report share.

Text from tests and libraries goes through `printable`, which keeps it from acting on a terminal, an XML parser or a CI
runner.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from ..installation import split_installed_path
from ..model import Crash, Frame

_WIDEST_PLACE = 48
_WIDEST_VALUES = 140

_COLOUR = re.compile(r"\x1b\[[0-9;]{0,32}m")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")
# GitHub obeys `::name` at the start of a line. It, Azure and TeamCity obey `##name[` anywhere.
_LINE_COMMAND = re.compile(r"^([^\S\n]*):(?=:)", re.MULTILINE)
_INLINE_COMMAND = re.compile(r"#(?=#[a-z]{0,16}\[)")

#: The title under which a crash is added to a report that has a text of its own.
SECTION = "native crash"


class Line(NamedTuple):
    text: str
    #: "headline", "title", "culprit", "python", "source", "command", "faint" or "".
    style: str = ""


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def place(frame: Frame, root: str | None) -> str:
    """Return `file:line`, relative to `root` where the file is under it."""
    if not frame.file:
        return ""
    file = frame.file.removeprefix(root.rstrip(os.sep) + os.sep) if root else frame.file
    return f"{file}:{frame.line}" if frame.line else file


def short_place(frame: Frame, root: str | None) -> str:
    """Return a frame's `place`, without the folders that would make it too wide for a column."""
    text = place(frame, root)
    if len(text) <= _WIDEST_PLACE:
        return text
    _, text = split_installed_path(text) or ("", text)
    if len(text) <= _WIDEST_PLACE:
        return text
    *folders, kept = text.replace("\\", "/").split("/")
    while folders and len(folders[-1]) + len(kept) + 3 <= _WIDEST_PLACE:
        kept = f"{folders.pop()}/{kept}"
    return f"…/{kept}" if folders else kept


def values(frame: Frame, indent: str) -> Iterator[Line]:
    """Yield a frame's arguments and locals, as many on a line as fit."""
    for title, texts in (("arguments", frame.arguments), ("locals", frame.locals)):
        rows: list[str] = []
        for text in texts or ():
            if rows and len(rows[-1]) + len(text) <= _WIDEST_VALUES:
                rows[-1] += f", {text}"
            else:
                rows.append(text)
        yield from (Line(f"{indent}{title}: {row}", "faint") for row in rows)


def printable(text: str) -> str:
    text = _CONTROL.sub(lambda match: ascii(match[0])[1:-1], _COLOUR.sub("", text.replace("\r\n", "\n")))
    return _INLINE_COMMAND.sub("# ", _LINE_COMMAND.sub(r"\1: ", text))


def clip(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"


def is_own_death(crash: Crash) -> bool:
    """Tell whether the test's own process died, in which case the crash is the failure itself."""
    return crash.fatal and crash.process != "subprocess"
