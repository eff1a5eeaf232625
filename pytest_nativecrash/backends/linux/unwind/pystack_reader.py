"""What needs pystack: native stacks from its libdw, and the Python stacks of any version of Python."""

from __future__ import annotations

import logging
import os

from pystack.engine import get_process_threads
from pystack.types import PyFrame

from ....model import Frame
from ...cpython.threads import Interpreter, PythonFrame
from .. import procfs
from .native import registers, walker
from .native.saved_context import Saved, signal_frames_above
from .stacks import NativeStacks, RawFrame, SystemCall
from .symbols import AddressSpace

# With this variable pystack reads /proc/PID/mem.
_WITHOUT_VM_READ = "_PYSTACK_NO_PROCESS_VM_READV"

logging.getLogger("pystack").setLevel(logging.CRITICAL)


def native_stacks(pid: int, space: AddressSpace) -> tuple[NativeStacks, dict[int, SystemCall | None]]:
    """Also the system call in which each thread that could be held was sleeping."""
    threads = procfs.thread_ids(pid)
    with registers.traced(threads) as held:
        stacks = walker.walk_threads(pid, held, space)
        calls = {tid: registers.sleeping_call(tid) for tid in held}
        # While they are held: a thread that was just let go counts as running, and /proc tells nothing of it.
        hidden = {tid: signal_frames_above(tid) for tid in held if space.uses_musl}
    for tid in threads:
        if tid not in stacks and (known := registers.registers_in_kernel(tid)):
            stacks[tid] = walker.walk_from(pid, known, space)
    for tid, signal_frames in hidden.items():
        stacks[tid] = _through(signal_frames, stacks[tid], pid, space)
    nameless = Frame()
    return {tid: [RawFrame(address, nameless) for address in stack] for tid, stack in stacks.items() if stack}, calls


def _through(signal_frames: list[Saved], part: list[int], pid: int, space: AddressSpace) -> list[int]:
    """With musl's debug files a walk gets as far as the trampoline, and without them not even there."""
    stack: list[int] = []
    for trampoline, saved in signal_frames:
        stack += [*(part[: part.index(trampoline)] if trampoline in part else part), trampoline]
        part = walker.walk_from(pid, saved, space) or [saved.program_counter]
    return stack + part


def python_stacks(pid: int) -> Interpreter:
    """This only reads memory, so it works while gdb is the tracer."""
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
