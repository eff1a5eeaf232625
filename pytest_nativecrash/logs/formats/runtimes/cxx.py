"""What libstdc++ and libc++ print for an exception that nobody caught."""

from __future__ import annotations

import re
from dataclasses import replace

from ....evidence import Evidence
from ...log import Block
from ...pieces import Piece, Role, opens
from ...wording import FAILED_CHECK, innermost, whole_message
from ..libraries import paddle

_WHAT = re.compile(r"what\(\): *(.*)")
_KINDS = {
    "std::bad_alloc": "out-of-memory",
    "St9bad_alloc": "out-of-memory",
    "c10::OutOfMemoryError": "out-of-memory",
    "c10::Error": "check-failed",
    "c10::CUDAError": "check-failed",
    "c10::AcceleratorError": "check-failed",
    "caffe2::EnforceNotMet": "check-failed",
    "google::protobuf::FatalException": "check-failed",
}


def _uncaught(error_type: str, what: str) -> Piece:
    kind = _KINDS.get(error_type) or ("check-failed" if FAILED_CHECK.search(what) else "uncaught-exception")
    message = what or f"uncaught exception of type {error_type}"
    return Piece(Role.MESSAGE, Evidence(kind=kind, message=message, error_type=error_type))


@opens(
    "throwing",
    r"terminate called after throwing an instance of ['‘]([^'’]{1,1000})['’](?: *what\(\): *(.*))?",
)
def _gnu(match: re.Match[str], block: Block) -> Piece:
    what = match[2]
    if what is None and (line := block.take_if(_WHAT, 4)):
        what = line[1]
    if what == "" and (check := paddle.read_error(block)):
        return Piece(Role.MESSAGE, replace(check, kind=check.kind or "check-failed", error_type=match[1]))
    return _uncaught(match[1], "" if what is None else whole_message(innermost(what), block))


@opens("terminating", r"terminating (?:with|due to) (?:uncaught|unexpected) exception of type (.+)")
def _llvm(match: re.Match[str], block: Block) -> Piece:
    error_type, _, what = match[1].partition(": ")
    return _uncaught(error_type, what and whole_message(innermost(what), block))


OPENERS = (_gnu, _llvm)
