"""Reads the Python stacks of a Linux process, with our own reader where it can and otherwise with pystack.

pystack reads any version and build of Python, and subinterpreters. `backends/cpython` says what ours adds.
"""

from __future__ import annotations

import contextlib
import functools
import logging
import os
from typing import TYPE_CHECKING

from ....model import Frame
from ...cpython.layout import own_layout
from ...cpython.objects import Unreadable
from ...cpython.threads import Interpreter, PythonFrame, read_interpreter
from .. import procfs
from .symbols import AddressSpace, memory_of

if TYPE_CHECKING:
    from pystack.types import PyFrame

# With this variable pystack reads /proc/PID/mem.
_WITHOUT_VM_READ = "_PYSTACK_NO_PROCESS_VM_READV"


def python_stacks(pid: int, space: AddressSpace, with_locals: bool) -> Interpreter:
    """Read the stacks from memory alone, which also works while another process is the tracer."""
    with contextlib.suppress(LookupError, ValueError, Unreadable):  # pystack may still manage, without the values.
        own = _own_code(own_layout().anchor)
        theirs = next((m for m in space.code if (m.path, m.file_offset) == (own.path, own.file_offset)), None)
        with memory_of(pid) as read:
            if theirs and (interpreter := read_interpreter(read, theirs.start - own.start, with_locals)):
                return interpreter
    return _by_pystack(pid)


@functools.cache
def _own_code(address: int) -> procfs.Mapping:
    return next(mapping for mapping in procfs.mappings(os.getpid()) if mapping.start <= address < mapping.end)


def _by_pystack(pid: int) -> Interpreter:
    from pystack.engine import get_process_threads

    logging.getLogger("pystack").setLevel(logging.CRITICAL)
    try:
        threads = get_process_threads(pid, stop_process=False)
    except Exception as error:
        # Docker before 23.0 allows ptrace, and refuses process_vm_readv.
        if "not permitted" not in str(error) or _WITHOUT_VM_READ in os.environ:
            raise
        os.environ[_WITHOUT_VM_READ] = "1"
        threads = get_process_threads(pid, stop_process=False)
    stacks: dict[int, list[PythonFrame]] = {}
    for thread in threads:
        # A thread comes once for each subinterpreter that it is in, outermost first.
        stacks.setdefault(thread.tid, [])[:0] = reversed([_python(frame) for frame in thread.all_frames])
    holders = tuple(thread.tid for thread in threads if thread.holds_the_gil > 0)
    knows_gil = bool(threads) and all(thread.holds_the_gil >= 0 for thread in threads)
    return Interpreter(stacks, holders if knows_gil else None, any(thread.is_gc_collecting > 0 for thread in threads))


def _python(frame: PyFrame) -> PythonFrame:
    code = frame.code
    shown = None if frame.is_shim else Frame("python", code.scope, code.filename, code.location.lineno or None)
    return PythonFrame(shown, frame.is_entry)
