"""Makes records of the native errors that arrive as Python exceptions, such as MXNetError or a failed dlopen."""

from __future__ import annotations

import re
import traceback
from dataclasses import replace
from typing import TYPE_CHECKING

from ..process.invocation import Invocation

if TYPE_CHECKING:
    from ..model import Crash

# Only an error with one of these texts is given to the parsers, so that ordinary failures stay quick.
_NATIVE = re.compile(
    r"MXNetError|PanicException|Check failed|CUDA error|frame #0: |\[bt\]|shared (?:object|library)"
    r"|undefined symbol|Symbol not found|Library not loaded|DLL load failed|version `|invalid ELF|ELF class"
)
_LONGEST_TEXT = 1 << 17
_LONGEST_CHAIN = 8


def native_error(error: BaseException, nodeid: str | None, phase: str | None, invocation: Invocation) -> Crash | None:
    cause: BaseException | None = error
    for _ in range(_LONGEST_CHAIN):
        # An assertion merely quotes such text.
        if cause is None or isinstance(cause, AssertionError):
            break
        if crash := _read(cause, nodeid, phase, invocation):
            return crash
        cause = cause.__cause__
    return None


def _read(error: BaseException, nodeid: str | None, phase: str | None, invocation: Invocation) -> Crash | None:
    # MXNet raises subclasses that are named after the built-in exceptions.
    kind = next((base for base in type(error).__mro__ if base.__name__ == "MXNetError"), type(error))
    name = kind.__name__ if kind.__module__ == "builtins" else f"{kind.__module__}.{kind.__name__}"
    text = f"{name}: {str(error)[:_LONGEST_TEXT]}"
    if not _NATIVE.search(text) or name.endswith("CollectError"):
        return None
    from ..logs import read_traces
    from ..model import Frame, Thread
    from .records import record_of

    evidence = next((found for found in read_traces(text.splitlines()) if not found.fatal), None)
    if evidence is None:
        return None
    python = [
        Frame("python", frame.f_code.co_name, frame.f_code.co_filename, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
    ]
    native = [frame for frame in evidence.frames if frame.language == "native"]
    evidence = replace(evidence, threads=(Thread(crashed=True, frames=(*native, *reversed(python))),))
    return record_of(evidence, nodeid, phase, "test", invocation)
