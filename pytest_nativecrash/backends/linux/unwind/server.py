"""The helper process that answers `client`'s requests."""

from __future__ import annotations

import contextlib
import os
import pickle
import sys

from ..libc import die_with_parent
from .client import Examination
from .examine import examine


def serve() -> None:
    die_with_parent()
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    with contextlib.suppress(ImportError):  # `examine` reports this.
        from . import pystack_reader  # noqa: F401
    with contextlib.suppress(EOFError):
        while True:
            request = pickle.load(sys.stdin.buffer)
            try:
                answer: Examination | str = examine(request)
            except Exception as error:
                answer = repr(error)
            pickle.dump(answer, answers)
            answers.flush()
