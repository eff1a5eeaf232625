"""The helper process that reads a stopped process: which thread died, and every thread's stack."""

from __future__ import annotations

import contextlib
import itertools
import os
import pickle
import re
import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from ....analysis.blame import suspects
from ....analysis.roles import Role, role_of, runs_python
from ....evidence import NO_FRAMES, Evidence, Quote, RecoveredText
from ....model import SUSPENDED, Frame, Thread
from ...cpython.merge import merge
from ...cpython.threads import Interpreter
from .. import procfs, ptrace
from ..libc import die_with_parent
from .client import Examination, Request
from .constants import quotes_before
from .last_words import recover_text
from .naming import Namer
from .python_stacks import python_stacks
from .signal_frames import Context, context_at, trampoline_addresses
from .stacks import MOST_GDB_FRAMES, NativeStacks, RawFrame, SystemCall
from .symbols import AddressSpace
from .waits import with_wait

_FRAMES_WITH_VALUES = 3
#: How far from the fault to look for a library's last words, and for code that was compiled at run time.
_INNER_FRAMES = 12
#: The process may run another Python than this one, so the names of its files tell whether it has a GIL.
_FREE_THREADED_FILE = re.compile(r"python3\.\d+t|cpython-3\d+t")
_NO_JIT_NAMES = (
    "A frame lies in code that was compiled at run time, which only gdb can name and unwind. "
    "With gdb installed, --native-crash-gdb=auto asks it."
)
_CUT_BY_GDB = f"The stack is deeper than the {MOST_GDB_FRAMES:,} frames that gdb was asked for."
_NO_MUSL_TABLES = (
    "The native stack ends early, in musl, which has no unwind tables. Its debug files have them (Alpine: musl-dbg)."
)


class _Stacks(NamedTuple):
    native: NativeStacks
    #: This has an entry for each thread whose registers were read.
    calls: dict[int, SystemCall | None]
    python: Interpreter
    notes: tuple[str, ...]


class _Fault(NamedTuple):
    #: How many frames of signal handlers stand on top of it.
    depth: int = 0
    context: Context | None = None
    #: This is set when that signal led to the one that the watcher saw.
    first_signal: str | None = None


def serve() -> None:
    """Answer the requests of `client.Inspector` until it closes the connection."""
    die_with_parent()
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    with contextlib.suppress(EOFError):
        while True:
            request = pickle.load(sys.stdin.buffer)
            try:
                answer: Examination | str = examine(request)
            except Exception as error:
                answer = repr(error)
            pickle.dump(answer, answers)
            answers.flush()


def examine(request: Request) -> Examination:
    main_thread, pid = request.pid, procfs.living_thread(request.pid)
    request = request._replace(pid=pid)
    # These are read before the unwinder attaches, because detaching may set threads going.
    stack_pointers = {tid: procfs.stack_pointer(tid) for tid in procfs.thread_ids(pid)}
    space = AddressSpace(procfs.mappings(pid))
    stacks = _read_stacks(request, space)
    if pid != main_thread:  # The C library's id of a thread becomes 0 when it ends, and -1 when it is joined.
        python = stacks.python.stacks
        python.setdefault(main_thread, python.get(0) or python.get(-1, []))
    native = stacks.native
    trampolines = trampoline_addresses(pid, {frame.address for frames in native.values() for frame in frames})
    namer = Namer(space, trampolines, has_lines=request.native is not None)
    handlers = {
        tid: [n for n, frame in enumerate(frames) if frame.address in trampolines] for tid, frames in native.items()
    }
    crashed = request.thread or _thread_in_handler(native, handlers, namer) or pid

    fault = _Fault()
    if handlers.get(crashed) and not request.stuck:  # A stuck thread has no fault to start at.
        fault = _fault(request, crashed, stack_pointers.get(crashed), native[crashed], handlers[crashed], space)
    frames, context = native.get(crashed, [])[fault.depth :], fault.context
    jumped_nowhere = context is not None and not space.code_at(context.program_counter)
    if context and jumped_nowhere and request.native is None:
        frames = _call_to_nowhere(context, space)
    threads = _threads(
        {crashed: frames} | {t: native.get(t, []) for t in stack_pointers if t != crashed}, stacks, namer
    )
    if request.stuck:
        threads = [with_wait(thread, stacks.calls, native, stacks.python.gil_holders or ()) for thread in threads]
    threads += [Thread(state=SUSPENDED, frames=frames) for frames in stacks.python.awaiting]

    outline = namer.outline(frames[:_INNER_FRAMES])
    inner = list(itertools.takewhile(lambda pair: not runs_python(pair[1]), zip(frames, outline, strict=False)))
    jit_frames = [frame for raw, frame in inner if space.is_compiled_at_run_time(raw.address)]
    lacks_jit_names = any(frame.function is None for frame in jit_frames)
    gaps = {
        _NO_JIT_NAMES: lacks_jit_names,
        _CUT_BY_GDB: request.native and len(native.get(crashed, [])) == MOST_GDB_FRAMES,
        _NO_MUSL_TABLES: space.uses_musl and outline and all(role_of(frame) is Role.RUNTIME for frame in outline),
    }
    recovered = RecoveredText()
    try:
        recovered = recover_text(pid, space, outline, context.stack_pointer if context else stack_pointers.get(crashed))
    except Exception as error:  # Damaged memory must not cost the stacks.
        gaps[f"Reading the process's unflushed output failed: {error!r}"] = True
    holders = stacks.python.gil_holders
    has_gil = holders is not None and not any(map(_FREE_THREADED_FILE.search, space.libraries))
    evidence = Evidence(
        signal=fault.first_signal,
        fault_address=context.fault_address if context and not _was_sent(outline) else None,
        stack_pointer=context.stack_pointer if context else None,
        program_counter=frames[0].address if frames else None,
        threads=tuple(threads) if any(thread.frames for thread in threads) else (),
        stack_source="none" if not (native or stacks.python.stacks) else "live" if request.native is None else "gdb",
        libraries=space.libraries,
        notes=(*stacks.notes, *(note for note, applies in gaps.items() if applies)),
        holds_gil=crashed in (holders or ()) if has_gil else None,
        collecting=stacks.python.collecting,
        in_jit_code=bool(jit_frames),
        quotes=() if request.stuck else tuple(_quotes(pid, inner, threads[0].frames, space)),
        recovered=recovered,
    )
    lost = not frames or not space.code_at(frames[-1].address - 1)
    # Inside musl gdb guesses: it loses the signal's frame, and takes variables for callers.
    gdb_can_help = not (space.uses_musl and native)
    falls_short = gdb_can_help and (jumped_nowhere or lost or lacks_jit_names)
    return Examination(evidence, crashed, fault.depth, evidence.program_counter, falls_short)


def _threads(native: NativeStacks, stacks: _Stacks, namer: Namer) -> list[Thread]:
    """Name the frames of each thread, and put its Python frames among them. The first is the crashed thread."""
    threads: list[Thread] = []
    for tid, frames in native.items():
        python, has_crashed = stacks.python.stacks.get(tid, []), not threads
        named = namer.named(frames, bool(python), has_crashed)
        merged = merge(_with_few_values(named) if has_crashed else [*map(_bare, named)], python)
        threads.append(Thread(tid, procfs.read(f"/proc/{tid}/comm").strip() or None, has_crashed, merged))
    return threads


def _read_stacks(request: Request, space: AddressSpace) -> _Stacks:
    stacks = _Stacks(request.native or {}, {}, Interpreter({}), ())
    if request.native is None:
        try:
            from .walker import native_stacks  # Where pystack is missing, the rest still works.

            native, calls = native_stacks(request.pid, space, request.registers)
            stacks = stacks._replace(native=native, calls=calls)
        except Exception as error:
            stacks = stacks._replace(notes=(_why_no_frames(request.pid, error),))
    try:
        return stacks._replace(python=python_stacks(request.pid, space, request.with_locals))
    except Exception as error:
        # A program that is not Python has no such frames to miss.
        inner = (raw for frames in stacks.native.values() for raw in frames[:100])
        if not any(runs_python(space.place_of(raw.address, True)[1]) for raw in inner):
            return stacks
        return stacks._replace(notes=(*stacks.notes, f"The Python frames could not be read from outside: {error}"))


def _why_no_frames(pid: int, error: Exception) -> str:
    if isinstance(error, ImportError):
        return f"{NO_FRAMES} pystack is not available for {sys.executable}: {error}"
    if not isinstance(error, PermissionError):
        return f"{NO_FRAMES} the unwinder failed: {error}"
    refused = f"{NO_FRAMES} ptrace was refused"
    if debugger := procfs.tracer_of(pid):
        return f"{refused}: another debugger (pid {debugger}) is attached."
    if ptrace.only_ancestors_may_trace():  # A container's seccomp filter cannot be told from this.
        return (
            f"{refused}. kernel.yama.ptrace_scope is 1, so a process that has left pytest's tree needs "
            "--native-crash-trace. In a container add --cap-add=SYS_PTRACE."
        )
    return f"{refused}. In a container add --cap-add=SYS_PTRACE; kernel.yama.ptrace_scope must be 0 or 1."


def _thread_in_handler(native: NativeStacks, handlers: dict[int, list[int]], namer: Namer) -> int | None:
    """Return the thread that faulted first, which runs faulthandler. Others are parked, or in our machine code."""

    def rank(tid: int) -> tuple[bool, bool]:
        called = namer.outline([native[tid][index - 1] for index in handlers[tid] if index])
        waits = procfs.is_parked(tid) or any(frame.library is None for frame in called)
        return any(role_of(frame) is Role.INTERPRETER for frame in called), waits

    return max((tid for tid in handlers if handlers[tid]), key=rank, default=None)


def _fault(
    request: Request, tid: int, sp: int | None, frames: list[RawFrame], handlers: list[int], space: AddressSpace
) -> _Fault:
    """Choose the signal that is the crash. `handlers` are the indexes of the thread's trampolines, innermost first."""
    first_signal = procfs.fatal_signal_blocked(tid) if len(handlers) + request.in_hard_exit > 1 else None
    # Of nested handlers the outermost is the crash, if its signal is a fatal one.
    is_outermost = first_signal or request.in_hard_exit
    faults = []
    for index in handlers if is_outermost or request.handled_faults else handlers[:1]:
        context = context_at(tid, sp, frames, index, space)
        sp = context.stack_pointer if context else None  # Each handler may have run on a stack of its own.
        faults.append(_Fault(index + 1, context, first_signal))
    traced = {(counter, pointer): name for counter, pointer, name in request.handled_faults}
    for fault in reversed(faults):
        if fault.context and (name := traced.get((fault.context.program_counter, fault.context.stack_pointer))):
            return fault._replace(first_signal=name)
    return faults[-1 if is_outermost else 0]


def _was_sent(frames: list[Frame]) -> bool:
    """Tell whether the signal was sent, so that an address in the registers is left from an older fault."""
    return any(re.search("kill|raise", frame.function or "") and role_of(frame) is Role.RUNTIME for frame in frames[:3])


def _call_to_nowhere(context: Context, space: AddressSpace) -> list[RawFrame]:
    """Return the bad address and its caller, whose return address is still where the call has left it."""
    caller = context.return_address
    addresses = [context.program_counter, *([caller] if space.code_at(caller - 1) else [])]
    return [RawFrame(address, Frame()) for address in addresses]


def _quotes(
    pid: int, inner: list[tuple[RawFrame, Frame]], named: tuple[Frame, ...], space: AddressSpace
) -> Iterator[Quote]:
    for raw, place in inner:
        if role_of(place) is Role.EXTENSION:
            frame = next((f for f in named if (f.library, f.offset) == (place.library, place.offset)), place)
            yield from quotes_before(pid, raw.address, frame, space)


def _with_few_values(frames: list[Frame]) -> list[Frame]:
    kept = suspects(frames[:100])[:_FRAMES_WITH_VALUES]
    return [frame if frame in kept else _bare(frame) for frame in frames[:100]] + frames[100:]


def _bare(frame: Frame) -> Frame:
    return replace(frame, arguments=None, locals=None) if frame.arguments or frame.locals else frame
