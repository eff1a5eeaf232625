"""The only use of pystack."""

from __future__ import annotations

import logging

from pystack.engine import NativeReportingMode, get_process_threads
from pystack.types import NativeFrame, PyFrame

from ..demangle import demangle
from ..model import Frame
from .stacks import NativeStacks, PythonFrame, PythonStacks, RawFrame

_INLINED = " (inlined)"

logging.getLogger("pystack").setLevel(logging.CRITICAL)


def unwind(pid: int, native: bool) -> tuple[NativeStacks, PythonStacks]:
    """Without `native` this only reads memory, so it works while gdb is the tracer."""
    mode = NativeReportingMode.ALL if native else NativeReportingMode.OFF
    native_stacks: NativeStacks = {}
    python_stacks: PythonStacks = {}
    for thread in get_process_threads(pid, stop_process=native, native_mode=mode):
        if thread.native_frames:
            native_stacks[thread.tid] = [_native(frame) for frame in reversed(thread.native_frames)]
        # A thread comes once for each subinterpreter that it is in, outermost first.
        python_stacks.setdefault(thread.tid, [])[:0] = reversed([_python(frame) for frame in thread.all_frames])
    return native_stacks, python_stacks


def _native(frame: NativeFrame) -> RawFrame:
    if not frame.linenumber:
        # With no debug information behind it, pystack's name is merely the nearest symbol.
        return RawFrame(frame.address, Frame())
    name = demangle(frame.symbol.removesuffix(_INLINED))
    described = Frame(function=name, file=frame.path, line=frame.linenumber)
    return RawFrame(frame.address, described, exact_name=frame.symbol.endswith(_INLINED))


def _python(frame: PyFrame) -> PythonFrame:
    code = frame.code
    shown = None if frame.is_shim else Frame("python", code.scope, code.filename, code.location.lineno or None)
    return PythonFrame(shown, frame.is_entry)
