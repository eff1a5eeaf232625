"""A short text that is equal for the same fault in another run."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ..evidence import Evidence
from ..model import Frame
from .blame import is_runner
from .names import base_name, frame_label
from .roles import Role, role_of

_DEPTH = 3
#: As in `python -m module`.
_COMMAND_WORDS = 3
_PATH = re.compile(r"(?:[\w.~-]*/)+")
# All access violations have this message, so it tells no two of them apart.
_BARE_STATUS = re.compile(r"[\w+ ]+ \(0x[0-9A-F]{8}\)")
_NUMBER = re.compile(r"\b0x[0-9a-fA-F]+\b|(?<![\w.])\d+\b")


def signature_of(kind: str, evidence: Evidence, frames: Sequence[Frame]) -> str:
    """`frames` are those that can be blamed, the culprit first."""
    cycle = [frame for frame in evidence.frames if frame.repeats]
    if kind == "stack-overflow" and cycle:
        # The stack runs out at any point of the cycle.
        own = [frame for frame in cycle if role_of(frame) is Role.EXTENSION] or cycle
        parts = sorted({_part(frame) for frame in own})[:_DEPTH]
    else:
        parts = list(dict.fromkeys(map(_part, frames)))[:_DEPTH]
    if not frames or role_of(frames[0]) is not Role.EXTENSION:
        # Without an extension's frame, unrelated faults would share one signature.
        parts += _context(kind, evidence)
    return " | ".join([kind, *parts])


def generalised(message: str) -> str:
    """A message's first line, without the paths and numbers that change from run to run."""
    return _NUMBER.sub("N", _PATH.sub("", message[:300].partition("\n")[0]))[:120].strip()


def _part(frame: Frame) -> str:
    return frame_label(frame).replace("+0x", "+")


def _context(kind: str, evidence: Evidence) -> list[str]:
    message = evidence.message if kind != "timeout" else None
    if message and not (evidence.platform == "windows" and _BARE_STATUS.fullmatch(message)):
        return [generalised(message)]
    for frame in evidence.frames:
        if frame.language == "python" and not is_runner(frame):
            return [f"{base_name(frame.file or '')}:{frame.function}"]
    if message:
        return [generalised(message)]
    if evidence.command:  # With no stack, only this tells one program's deaths from another's.
        return [generalised(" ".join(evidence.command[:_COMMAND_WORDS]))]
    if evidence.signal:
        return [evidence.signal]
    return [] if evidence.exit_status is None else [f"status {evidence.exit_status}"]
