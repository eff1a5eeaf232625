"""Reads a suspended process: the native and Python frames of all its threads and, if it is asked for, a minidump."""

from __future__ import annotations

import contextlib
import hashlib
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar, TypeVar

from ...analysis import analyse
from ...analysis.command import shell_line
from ...analysis.kind import may_be
from ...analysis.merge import Source, merge
from ...evidence import NO_FRAMES, Evidence
from ...model import SUSPENDED, Advice, Frame, Thread
from ...process.launcher import WatchOptions
from ...process.stdlib import open, os, tempfile
from ..cpython.layout import own_layout
from ..cpython.merge import merge as merge_stacks
from ..cpython.threads import Interpreter, read_interpreter
from .api import BREAKPOINT, Context
from .dbghelp import MOST_FRAMES, Unwinder, write_minidump
from .exceptions import describe
from .process import Fault, Module, Process, module_at, own_modules

_Result = TypeVar("_Result")
# Windows sets the first flag of a context if it knows the second, which says that the thread is in a system call.
_REPORTS_ACTIVITY, _IN_SYSTEM_CALL = 0x80000000, 0x10000000
_HANDLER_FRAMES = 8


class ProcessReader:
    #: The thread that last called dbghelp. If it hangs there, no other may enter.
    _worker: ClassVar[threading.Thread | None] = None

    def __init__(self, options: WatchOptions) -> None:
        self._options = options
        self._dumps: dict[str, Advice] = {}

    def read(self, process: Process, fault: Fault | None, known: Evidence) -> Evidence:
        """Add to `known` all that can be read. A part that fails costs only itself, and leaves a note."""
        modules, notes = list[Module](), list[str]()
        contexts = dict(process.contexts())
        try:
            modules = process.modules()
            python = self._in_time(lambda: self._python_stacks(process, modules))
        except Exception as error:
            python = Interpreter({})
            notes.append(f"The Python frames could not be read from outside: {error!r}")
        if fault:
            known = replace(describe(process, fault, modules), notes=known.notes)
            contexts[fault.thread] = fault.context
        try:
            native = self._in_time(lambda: _native_stacks(process, modules, contexts))
        except Exception as error:
            native = {}
            notes.append(f"{NO_FRAMES} dbghelp failed: {error!r}")

        crashed = fault.thread if fault else next(iter(contexts), 0)
        if len(native.get(crashed, ())) >= MOST_FRAMES:
            notes.append(f"The native stack is deeper than the {MOST_FRAMES:,} frames that were read.")
        if fault and fault.record.code == BREAKPOINT and known.signal == "SIGABRT":
            native[crashed] = _without_signal_handlers(native.get(crashed, []))
        threads = [
            Thread(tid, None, tid == crashed, frames, None if fault else _state(contexts[tid]))
            for tid in sorted(contexts, key=lambda tid: tid != crashed)
            if (frames := merge_stacks(native.get(tid, []), python.stacks.get(tid, []))) or tid == crashed
        ]
        threads += [Thread(state=SUSPENDED, frames=frames) for frames in python.awaiting]
        has_frames = any(thread.frames for thread in threads)
        found = Evidence(
            threads=tuple(threads) if has_frames else (),
            stack_source="live" if has_frames else "none",
            libraries=tuple(module.path for module in modules),
            notes=tuple(notes),
            platform="windows",
            holds_gil=None if python.gil_holders is None else crashed in python.gil_holders,
            collecting=python.collecting,
        )
        return merge(known, found, Source.READER)

    def save_dump(
        self, process: Process, fault: Fault | None, evidence: Evidence, expected: str | None
    ) -> tuple[Advice, ...]:
        """Save one minidump for each signature. The advice says how to open it, or why there is none."""
        if not self._options.cores or (expected and may_be(expected, evidence)):
            return ()
        crash = analyse(evidence)
        if crash.signature not in self._dumps:
            name = f"core.{crash.kind}.{hashlib.sha256(os.fsencode(crash.signature)).hexdigest()[:12]}.dmp"
            path = os.path.join(self._options.cores, name)
            with_heaps = process.memory().committed < self._options.core_limit
            try:
                self._in_time(lambda: self._write_dump(process, fault, path, with_heaps))
            except OSError as error:
                return (Advice("open-core", f"No minidump was saved: {error}."),)
            lacking = "" if with_heaps else ", which lacks the heaps because of native_crash_core_limit,"
            text = f"The minidump of this crash{lacking} opens in Visual Studio, or in WinDbg:"
            command = shell_line(["windbgx", "-z", path], on_windows=True)
            self._dumps[crash.signature] = Advice("open-core", text, command)
        return (self._dumps[crash.signature],)

    def _write_dump(self, process: Process, fault: Fault | None, path: str, with_heaps: bool) -> None:
        limit = self._options.core_limit
        # A dump holds every secret of the process. A file keeps the rights of the private folder that it was made in.
        with tempfile.TemporaryDirectory(dir=os.path.dirname(path)) as private:
            with open(os.path.join(private, "dump"), "w+b") as file:
                write_minidump(process, fault, file, with_heaps)
            if os.path.getsize(file.name) > limit:
                raise OSError(f"it would be larger than native_crash_core_limit ({limit >> 20} MiB)")
            os.replace(file.name, path)

    def _python_stacks(self, process: Process, modules: list[Module]) -> Interpreter:
        own = module_at(own_modules(), own_layout().anchor)
        same = (module for module in modules if own and module.path.lower() == own.path.lower())
        if not (own and (theirs := next(same, None))):
            raise LookupError("it runs another build of Python")
        if interpreter := read_interpreter(process.read, theirs.base - own.base, self._options.with_locals):
            return interpreter
        raise LookupError("it has subinterpreters")

    def _in_time(self, work: Callable[[], _Result]) -> _Result:
        """Do the work in a new thread, so that a hang costs only its result.

        `own_layout` needs that too, since it finds the interpreter's list of threads by its newest member.
        """
        if ProcessReader._worker and ProcessReader._worker.is_alive():
            raise TimeoutError("it is still busy with an earlier request")
        results: list[_Result] = []
        errors: list[Exception] = []

        def run() -> None:
            try:
                results.append(work())
            except Exception as error:
                errors.append(error)

        worker = ProcessReader._worker = threading.Thread(target=run, daemon=True)
        worker.start()
        worker.join(self._options.tool_timeout)
        if results:
            return results[0]
        raise errors[0] if errors else TimeoutError(f"it took more than {self._options.tool_timeout:g} s")


def _native_stacks(process: Process, modules: list[Module], contexts: dict[int, Context]) -> dict[int, list[Frame]]:
    with contextlib.closing(Unwinder(process, modules)) as unwinder:
        return {tid: unwinder.stack(thread, contexts[tid]) for tid, thread in process.threads() if tid in contexts}


def _without_signal_handlers(frames: list[Frame]) -> list[Frame]:
    """Start at the `raise` that `abort` has called. faulthandler's handler, and ours, stand above it."""
    raises = (depth for depth, frame in enumerate(frames[:_HANDLER_FRAMES]) if frame.function == "raise")
    return frames[max(raises, default=1) :]


def _state(context: Context) -> str | None:
    if not context.flags & _REPORTS_ACTIVITY:
        return None
    return "waiting" if context.flags & _IN_SYSTEM_CALL else "running"
