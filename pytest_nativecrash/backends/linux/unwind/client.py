"""Runs `examine` in a helper process, where a hang or crash of the unwinder cannot take the watcher down.

That process stays for the whole run, so each library's symbols are read once.
"""

from __future__ import annotations

import importlib
from typing import NamedTuple

from ....evidence import NO_FRAMES, Evidence
from ....process.stdlib import pickle
from ..tool import Tool, ToolError, python_command
from .stacks import NativeStacks


class Request(NamedTuple):
    pid: int
    #: The thread to blame, where that is already known.
    thread: int | None = None
    #: The process did not fault: it ran out of time, or was cancelled.
    stuck: bool = False
    #: A tracer stopped it at its very end, so any handler on the stack is a library's own.
    in_hard_exit: bool = False
    #: The stacks that gdb has given, which are used in place of the unwinder's.
    native: NativeStacks | None = None
    #: Read the locals of Python frames, and not only their arguments.
    with_locals: bool = False
    #: What `ptrace.registers` gives for each thread, if our tracer has stopped them. Nobody else can attach then.
    registers: dict[int, list[int]] | None = None
    #: The program counter, stack pointer and signal of the recent faults that the tracer has seen go to a handler.
    handled_faults: tuple[tuple[int, int, str], ...] = ()


class Examination(NamedTuple):
    evidence: Evidence
    thread: int
    #: How many handler frames were cut off the top of that thread.
    frames_cut: int = 0
    program_counter: int | None = None
    #: gdb might find more frames or names.
    falls_short: bool = True


class Inspector:
    def __init__(self, seconds: float, needed_next: tuple[str, ...], debuginfod: bool) -> None:
        self._seconds, self._needed_next, self._debuginfod = seconds, needed_next, debuginfod
        self._tool: Tool | None = None

    def start(self) -> Tool:
        """Start the helper, unless it is running. It takes a while to load, and nothing waits for that here."""
        if self._tool is None:
            self._tool = Tool(python_command(f"{__package__}.examine"), self._debuginfod)
        return self._tool

    def examine(self, request: Request) -> Examination:
        try:
            return self._ask(request)
        except ToolError as error:
            self.end()
            note = f"{NO_FRAMES} the unwinder {error}."
            return Examination(Evidence(notes=(note,)), request.thread or request.pid)

    def _ask(self, request: Request) -> Examination:
        try:
            connection = self.start().socket
            connection.settimeout(self._seconds)
            connection.sendall(pickle.dumps(request))
            for name in self._needed_next:
                importlib.import_module(name)
            with connection.makefile("rb") as answers:
                answer: Examination | str = pickle.load(answers)
        except TimeoutError:
            raise ToolError(f"gave no answer in {self._seconds:g} s (native_crash_tool_timeout)") from None
        except (OSError, EOFError, pickle.UnpicklingError):
            raise ToolError("died") from None
        if isinstance(answer, str):
            raise ToolError(f"failed: {answer}")
        return answer

    def end(self) -> None:
        if self._tool:
            self._tool.end()
        self._tool = None

    def disown(self) -> None:
        if self._tool:
            self._tool.disown()
        self._tool = None
