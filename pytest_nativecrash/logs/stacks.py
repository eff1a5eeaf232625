"""One stack of printed frames: whether it is whole, and where the fault is among the frames of handlers."""

from __future__ import annotations

import enum
import itertools
import re
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..model import Frame
from . import limits
from .frames import FrameLine, native

TORN = "The printed trace is torn or mixed with other output; only its unbroken part is shown."
TOO_DEEP = f"Only the innermost {limits.FRAMES} frames of a printed stack are kept."
ONLY_HANDLER = "The printed trace does not show where the signal handler's own frames end, so it is left out."

_TRAMPOLINE = re.compile(r"_*(?:sigtramp|restore_rt|kernel_rt_sigreturn|kernel_sigreturn)$|<signal handler called>")
# Without symbols, the trampoline is named after the export that precedes it.
_BESIDE_TRAMPOLINE = re.compile(
    r"_*(?:GI_+)?(?:killpg|(?:libc_)?sigaction|funlockfile|sigwaitinfo|setjmp|L_unlock_\d+)$"
)
_C_LIBRARY = re.compile(r"(?:^|/)(?:lib(?:c|pthread)[-.][^/]{0,20}$|ld-musl|linux-vdso)")
_MACOS_LIBRARY = re.compile(r"\.dylib$|darwin\.so$|\.framework/")
_STARTS_THREAD = re.compile(r"_*(?:clone|libc_start_main|start$)")
_HANDLER = re.compile(
    r"(?i)segfault_?logger|(?:sig(?:nal|segv)?|segv|crash)_?handle|handle_?(?:signal|segv)|ucs_handle_"
)
# These functions take a stack or report an error, and the fault is in their caller.
_REPORTER = re.compile(
    r"(?i:(?:stack|back)_?trace|(?:dump|print)_?stack|TraceBackString)|WriteFailureInfo|VMError::"
    r"|::(?:EnforceNotMet|\w*Exception)$|::Exception::|Log(?:Message)?::(?:~\w+|Flush)$|::~CheckError$|^ray::operator<<"
    r"|^(?:ucs_(?:debug|error|log)_|report_\w*(?:error|memory|fatal)|runtime\.|panic$)"
    r"|\w(?:::|_)(?:[Aa]bort|(?:On)?[Ff]atal\w*|OOMErrorHandler|ReportOOMFailure|ReportApiFailure|Assert)$"
    r"|::[Tt]hrow\w*(?:Error|Exception)$"
)
_REPORTER_LIBRARY = re.compile(r"libucs\.|jvm\.")
_WAITS_FOR_CHILD = re.compile(r"(?:wait4|waitpid|system)$")
_THROWS = re.compile(r"LogMessageFatal|Error::|ucs_fatal_")
_HANDLER_DEPTH = 8
_ABORT = re.compile(r"(?:__GI_|__)?abort$")


class Start(enum.Enum):
    """Where the printed frames begin. Those that come before the fault are cut off."""

    #: They were taken from outside the thread, as by a debugger, and begin at the fault.
    FAULT = enum.auto()
    #: They begin in the code that prints an error, which the faulty code called.
    CALL = enum.auto()
    #: They begin in a signal handler. If its end cannot be found, no frame is believed.
    HANDLER = enum.auto()
    #: They may begin in any of these ways.
    UNKNOWN = enum.auto()


class Cut(NamedTuple):
    """The frames of a stack from the fault on, and those that were cut off before them."""

    frames: tuple[Frame, ...] = ()
    dropped: tuple[Frame, ...] = ()
    notes: tuple[str, ...] = ()
    from_handler: bool = False


class Stack:
    """Collects one run of frames, innermost first, and notices when they come out of turn."""

    def __init__(self, title: str | None = None) -> None:
        self.title = title
        self.lines: deque[FrameLine] = deque(maxlen=limits.FRAMES)
        self.notes: tuple[str, ...] = ()
        #: This is the frame at the program counter, where the format prints that apart from the stack.
        self.counter: FrameLine | None = None
        #: A heading has said that the innermost frame comes last.
        self.is_outermost_first = False
        #: The trace itself has said that it leaves frames out here.
        self.may_skip = False
        self._counts_down = False
        self._first_number: int | None = None
        self._last_number: int | None = None

    def is_followed_by(self, line: FrameLine) -> bool:
        """Tell whether this frame begins another stack."""
        if line.number is None or not self.lines:
            return False
        return (
            self._last_number == 0
            if self._counts_down
            else line.number in (0, self._first_number) and not self._is_next(line)
        )

    def add(self, line: FrameLine) -> bool:
        """Add a frame, unless it is unreadable or out of turn. What follows such a one may be another process's."""
        if TORN in self.notes or not line.frame or not self._is_next(line):
            self.notes = (TORN,)
            return False
        if line.number is not None:
            self._counts_down = line.number < (self._last_number or 0)
            if not self.lines:
                self._first_number = 0 if self.may_skip else line.number
            self._last_number, self.may_skip = line.number, False
        if len(self.lines) == limits.FRAMES:
            self.notes = (TOO_DEEP,)
        if self._counts_down:
            self.lines.appendleft(line)
        elif len(self.lines) < limits.FRAMES:
            self.lines.append(line)
        return True

    def locate_last(self, place: str) -> None:
        """Give the last frame the source file that stands on the line below it."""
        at = 0 if self._counts_down else -1
        if self.lines and not self.notes and (frame := self.lines[at].frame) and not frame.file:
            located = native(place=place)
            self.lines[at] = self.lines[at]._replace(frame=replace(frame, file=located.file, line=located.line))

    @property
    def frames(self) -> tuple[Frame, ...]:
        return tuple(line.frame for line in self.lines if line.frame)

    def from_fault(self, start: Start, signal: str | None) -> Cut:
        """Cut off the frames of handlers and reporters, and drop the names that cannot be right."""
        step = -1 if self.is_outermost_first and not self._counts_down else 1
        lines, frames = list(self.lines)[::step], self.frames[::step]
        # A stack that has lost its innermost frames would blame a caller.
        if ((self._last_number if self._counts_down else self._first_number) or 0) > 1:
            return Cut(notes=(TORN,))
        # Numbered plain words, such as "1 passed", are no stack.
        if lines and all(line.is_name_only for line in lines) and not any(re.search("::|_", _name(f)) for f in frames):
            return Cut()
        counter = self.counter if self.counter and self.counter.address else None
        addresses = [line.address for line in lines]
        if counter and counter.address in addresses:
            return Cut(frames[addresses.index(counter.address) :], notes=self.notes)
        end = _handler_end(frames, start, signal)
        if end is None and start is Start.HANDLER and frames:
            return Cut(dropped=frames, notes=(*self.notes, ONLY_HANDLER))
        first = end or (0 if start is Start.FAULT and signal else _reporter_end(frames))
        # No call returns to a function's first instruction, so that name is the neighbour's of a call that never
        # returns. Only the interrupted frame can be there, and the unwinder of macOS does not even show that one.
        is_interrupted = first == 0 or (end and not is_from_macos(frames[:first]))
        trusted = [
            replace(frame, function=None)
            if line.is_at_entry and not frame.file and (at or not is_interrupted)
            else frame
            for at, (line, frame) in enumerate(zip(lines[first:], frames[first:], strict=True))
        ]
        # Unwinding by frame pointers skips the function that faulted.
        if counter and counter.frame and [counter.frame] != trusted[:1]:
            trusted.insert(0, counter.frame)
        return Cut(tuple(trusted), frames[:first], self.notes, from_handler=bool(end))

    def _is_next(self, line: FrameLine) -> bool:
        if line.number is None or self._last_number is None or self.may_skip:
            return True
        step = line.number - self._last_number
        return abs(step) == 1 if len(self.lines) == 1 else step == (-1 if self._counts_down else 1)


def is_from_macos(frames: Iterable[Frame]) -> bool:
    return any(_MACOS_LIBRARY.search(frame.library or "") for frame in frames)


def _name(frame: Frame) -> str:
    return (frame.function or "").replace("(anonymous namespace)::", "").partition("(")[0][-200:]


def shows_abort(frames: Sequence[Frame]) -> bool:
    return any(_ABORT.match(_name(frame)) for frame in frames[:6])


def _handler_end(frames: Sequence[Frame], start: Start, signal: str | None) -> int | None:
    """Return the index of the frame that a signal interrupted, or None if the stack shows no handler."""
    if named := past_trampoline(frames):
        return named
    if start is Start.FAULT or (not signal and any(_THROWS.search(_name(frame)) for frame in frames[:3])):
        return None
    unnamed = _past_unnamed_trampoline(frames)
    if start is Start.CALL:
        return unnamed if unnamed and shows_abort(frames[unnamed:]) and not shows_abort(frames[:unnamed]) else None
    if unnamed:
        return unnamed
    inner = [_name(frame) for frame in frames[:_HANDLER_DEPTH]]
    end = max((at for at, name in enumerate(inner, 1) if _HANDLER.search(name)), default=0)
    end = end or (_reporter_end(frames) if signal else 0)
    if (end or signal) and not any(frame.library for frame in frames[:3]):
        # Where a format names no libraries, the handler and the trampoline are just frames without a name.
        end += len(list(itertools.takewhile(lambda frame: not frame.function, frames[end : end + (2 if end else 3)])))
    return end or None


def past_trampoline(frames: Sequence[Frame]) -> int | None:
    """Find the frame that the first signal interrupted, where the kernel's return trampoline has its name."""
    return max((at for at, frame in enumerate(frames, 1) if _TRAMPOLINE.match(frame.function or "")), default=None)


def _past_unnamed_trampoline(frames: Sequence[Frame]) -> int | None:
    for at, frame in enumerate(frames[:_HANDLER_DEPTH], 1):
        in_c_library = _C_LIBRARY.search(frame.library or "")
        is_beside = _BESIDE_TRAMPOLINE.match(_name(frame)) or (frame.file or "").endswith("sigaction.c")
        if (in_c_library and not frame.function) or (is_beside and (in_c_library or not frame.library)):
            # The function that starts a thread is just as nameless.
            rest = frames[at:]
            is_outer_end = all(_C_LIBRARY.search(other.library or "") and not other.function for other in rest)
            return None if is_outer_end or _STARTS_THREAD.match(rest[0].function or "") else at
    return None


def _reporter_end(frames: Sequence[Frame]) -> int:
    """Count the leading frames that only take the stack or report the error. The last frame is never among them."""
    end = 0
    for at, frame in enumerate(frames[: min(_HANDLER_DEPTH, len(frames) - 1)], 1):
        name = _name(frame)
        is_reporter = _REPORTER.search(name) if name else _REPORTER_LIBRARY.search(frame.library or "")
        if is_reporter or (end and (name.endswith("_error") or _HANDLER.search(name))):
            end = at
        # A reporter may be waiting for the debugger that it has started to print this very stack.
        elif name and not _WAITS_FOR_CHILD.search(name):
            break
    return end
