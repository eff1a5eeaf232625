"""What is known about a death before it is analysed. The backends and the log reader produce it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from .model import Frame, Thread, crashed_frames

#: Each note that tells why there is no live stack starts with these words.
NO_FRAMES = "There are no native frames because"


class Quote(NamedTuple):
    """A string constant that a frame's code loaded just before the call that it was in."""

    frame: Frame
    #: None stands for C's `stderr`.
    text: str | None
    #: It was passed to that very call.
    is_argument: bool


class RecoveredText(NamedTuple):
    """Text that a reader has found in a dying process, and that may be missing from its captured output."""

    #: What C or C++ code had printed, but not flushed.
    unflushed_stdout: str = ""
    unflushed_stderr: str = ""
    #: The message that the C or C++ runtime keeps of a failed assertion or an uncaught exception, as it prints it.
    runtime_message: str = ""
    #: The end of the file behind its standard error. Other processes and earlier tests may have written there too.
    stderr_file: str = ""
    #: The lines that finished calls have left on the crashed thread's stack, and those that its frames point to.
    on_stack: str = ""


@dataclass(frozen=True)
class Evidence:
    #: Set only when the source itself says so (a message, a timeout), not when a signal implies it.
    #: "unknown" says that the source does not show how the process died.
    kind: str | None = None
    fatal: bool = True
    signal: str | None = None
    exit_status: int | None = None
    message: str | None = None
    fault_address: int | None = None
    stack_pointer: int | None = None
    program_counter: int | None = None
    instruction: str | None = None
    #: Innermost first and starting at the fault: signal handler frames are already cut off.
    threads: tuple[Thread, ...] = ()
    stack_source: str = "none"
    #: Paths of the libraries known to be loaded.
    libraries: tuple[str, ...] = ()
    #: Pairs of library paths that the loader or a runtime itself reported as clashing.
    clashes: tuple[tuple[str, str], ...] = ()
    #: The native error type, such as `dmlc::Error` or `mxnet.base.MXNetError`.
    error_type: str | None = None
    forked_from_threads: bool = False
    #: What is missing and why, as whole sentences.
    notes: tuple[str, ...] = ()
    #: The test that the source itself names.
    nodeid: str | None = None
    #: "windows", "macos" or "portable" where gdb cannot be used; None on Linux, or when unknown.
    platform: str | None = None
    #: The argument list of a subprocess, or of a program that is no test.
    command: tuple[str, ...] | None = None
    #: Whether the crashed thread held the GIL. None when that is not known, or there is no GIL.
    holds_gil: bool | None = None
    #: The garbage collector was at work.
    collecting: bool = False
    #: The crashed thread was in code that was compiled at run time.
    in_jit_code: bool = False
    #: The process's resident memory when it was last seen.
    resident_bytes: int | None = None
    #: The string constants of the innermost frames.
    quotes: tuple[Quote, ...] = ()
    recovered: RecoveredText = RecoveredText()  # noqa: RUF009
    #: The message of the subtest that was running, and its parameters as `name=value` texts.
    subtest: str | None = None
    subtest_parameters: tuple[str, ...] | None = None

    @property
    def frames(self) -> tuple[Frame, ...]:
        return crashed_frames(self.threads)

    @property
    def has_native_frames(self) -> bool:
        """Tell whether the crashed thread has a native frame."""
        return any(frame.language == "native" for frame in self.frames)

    @property
    def has_python(self) -> bool:
        return any(frame.language == "python" for thread in self.threads for frame in thread.frames)
