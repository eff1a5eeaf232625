"""Reads a stopped process: which thread died, and every thread's stack. Runs in the inspector's process."""

from __future__ import annotations

import sys
from dataclasses import replace

from ..analysis.blame import suspects
from ..analysis.roles import Role, role_of
from ..evidence import NO_FRAMES, Evidence
from ..model import Frame, Thread
from ..system import procfs
from .client import Examination, Request
from .merge import merge
from .signal_frames import Context, context_at, trampoline_addresses
from .stacks import MOST_GDB_FRAMES, NativeStacks, PythonStacks, RawFrame
from .symbols import AddressSpace

_FRAMES_WITH_VALUES = 3


def examine(request: Request) -> Examination:
    # Before the unwinder attaches: detaching may set threads going.
    stack_pointers = {tid: procfs.stack_pointer(tid) for tid in procfs.thread_ids(request.pid)}
    space = AddressSpace(procfs.mappings(request.pid))
    native, python, notes = _stacks(request)
    addresses = {frame.address for frames in native.values() for frame in frames}
    reading = _Reading(native, space, trampoline_addresses(request.pid, addresses))

    crashed = request.thread or reading.thread_in_handler(request.pid)
    # A stuck thread has no fault to start at.
    handlers = [] if request.stuck else reading.handlers(crashed)
    first_signal = procfs.fatal_signal_blocked(crashed) if len(handlers) + request.in_hard_exit > 1 else None
    cut, context = 0, None
    if handlers:
        # Of nested handlers the outermost is the crash, if its signal is a fatal one.
        nested = handlers if first_signal or request.in_hard_exit else handlers[:1]
        stack_pointer = stack_pointers.get(crashed)
        for index in nested:  # Each may have run on a stack of its own.
            context = context_at(crashed, stack_pointer, native[crashed], index, space)
            stack_pointer = context.stack_pointer if context else None
        cut = nested[-1] + 1
    frames = native.get(crashed, [])[cut:]
    jumped_nowhere = context is not None and not space.code_at(context.program_counter)
    if context and jumped_nowhere and request.native is None:
        frames = _call_to_nowhere(request.pid, context, space)

    if request.native and len(native.get(crashed, [])) == MOST_GDB_FRAMES:
        notes += (f"The stack is deeper than the {MOST_GDB_FRAMES:,} frames that gdb was asked for.",)

    threads = []
    for tid in dict.fromkeys([crashed, *stack_pointers]):
        named = reading.named(frames if tid == crashed else native.get(tid, []))
        merged = merge(_with_few_values(named if tid == crashed else [*map(_bare, named)]), python.get(tid, []))
        name = procfs.read(f"/proc/{tid}/comm").strip() or None
        threads.append(Thread(tid, name, tid == crashed, merged))
    evidence = Evidence(
        signal=first_signal,
        fault_address=context.fault_address if context and not reading.was_sent(frames) else None,
        stack_pointer=context.stack_pointer if context else None,
        threads=tuple(threads) if any(thread.frames for thread in threads) else (),
        stack_source="none" if not (native or python) else "live" if request.native is None else "gdb",
        libraries=space.libraries,
        notes=notes,
    )
    lost = not frames or not space.code_at(frames[-1].address - 1)
    return Examination(evidence, crashed, cut, frames[0].address if frames else None, jumped_nowhere or lost)


def _stacks(request: Request) -> tuple[NativeStacks, PythonStacks, tuple[str, ...]]:
    notes: tuple[str, ...] = ()
    for native in (True, False) if request.native is None else (False,):
        try:
            from .pystack_reader import unwind

            found, python = unwind(request.pid, native)
            return request.native or found, python, notes
        except Exception as error:
            notes = (_why_no_frames(error),) if native else notes
    return request.native or {}, {}, notes


def _why_no_frames(error: Exception) -> str:
    if isinstance(error, ImportError):
        return f"{NO_FRAMES} pystack is not available for {sys.executable}: {error}"
    if "not permitted" in str(error).lower() or "permission" in str(error).lower():
        return (
            f"{NO_FRAMES} ptrace was refused. In a container add --cap-add=SYS_PTRACE; "
            "kernel.yama.ptrace_scope must be 0 or 1, and no other debugger may be attached."
        )
    return f"{NO_FRAMES} the unwinder failed: {error}"


class _Reading:
    def __init__(self, native: NativeStacks, space: AddressSpace, trampolines: set[int]) -> None:
        self._native, self._space, self._trampolines = native, space, trampolines

    def handlers(self, tid: int) -> list[int]:
        """Indexes of the thread's signal trampolines, innermost first."""
        return [n for n, frame in enumerate(self._native.get(tid, [])) if frame.address in self._trampolines]

    def thread_in_handler(self, pid: int) -> int:
        """The thread that faulthandler runs in came first; later ones are parked."""

        def rank(tid: int) -> tuple[bool, bool]:
            called = self.named([self._native[tid][index - 1] for index in self.handlers(tid) if index])
            return any(role_of(frame) is Role.INTERPRETER for frame in called), procfs.is_parked(tid)

        return max(filter(self.handlers, self._native), key=rank, default=pid)

    def named(self, frames: list[RawFrame]) -> list[Frame]:
        named: dict[tuple[RawFrame, bool], Frame] = {}  # a deep recursion repeats a few frames
        result = []
        exact_address = frames[0].address if frames else None
        for index, raw in enumerate(frames):
            if raw.address in self._trampolines:
                exact_address = frames[index + 1].address if index + 1 < len(frames) else None
                result.append(Frame(function="<signal handler called>"))
                continue
            key = raw, raw.address != exact_address
            if key not in named:
                named[key] = self._name(*key)
            result.append(named[key])
        return result

    def was_sent(self, frames: list[RawFrame]) -> bool:
        """A signal that was sent has no fault address, though an old one may be left in the registers."""
        return any(
            "kill" in (frame.function or "") and role_of(frame) is Role.RUNTIME for frame in self.named(frames[:3])
        )

    def _name(self, raw: RawFrame, is_return_address: bool) -> Frame:
        library, offset, function = self._space.place_of(raw.address, is_return_address)
        return replace(
            raw.frame,
            function=raw.frame.function if raw.exact_name else function or raw.frame.function,
            library=library,
            offset=None if offset is None else hex(offset),
        )


def _call_to_nowhere(pid: int, context: Context, space: AddressSpace) -> list[RawFrame]:
    """The call has just pushed its return address, and nothing has run since."""
    caller = int.from_bytes(procfs.read_memory(pid, context.stack_pointer, 8), "little")
    addresses = [context.program_counter, *([caller] if space.code_at(caller - 1) else [])]
    return [RawFrame(address, Frame()) for address in addresses]


def _with_few_values(frames: list[Frame]) -> list[Frame]:
    kept = suspects(frames[:100])[:_FRAMES_WITH_VALUES]
    return [frame if frame in kept else _bare(frame) for frame in frames[:100]] + frames[100:]


def _bare(frame: Frame) -> Frame:
    return replace(frame, arguments=None, locals=None) if frame.arguments or frame.locals else frame
