"""The unit of a rendered report, and the wording that its parts share."""

from __future__ import annotations

import os
from typing import NamedTuple

from ..model import Frame


class Line(NamedTuple):
    text: str
    #: "headline", "title", "culprit", "python", "source", "command", "faint" or "".
    style: str = ""


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def place(frame: Frame, root: str | None) -> str:
    """`file:line`, relative to `root` where the file is under it."""
    if not frame.file:
        return ""
    file = frame.file.removeprefix(root.rstrip(os.sep) + os.sep) if root else frame.file
    return f"{file}:{frame.line}" if frame.line else file
