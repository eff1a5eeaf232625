"""Building frames and stacks, with the doubts that every printed trace deserves."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from ..demangle import demangle
from ..evidence import Evidence
from ..model import Frame, Thread
from . import limits
from .log import Block
from .pieces import Piece, Role

# A stripped library is named after its nearest exported symbol. Few real functions are this long.
_FAR = 16 * 1024
_KNOWN_TO_BE_LONG = ("_PyEval_EvalFrame", "PyEval_EvalFrame")
_NO_NAME = re.compile(r"\?*$|[<(]unknown|<?0x[0-9a-f]+>?$|_*lldb_unnamed_symbol|<redacted>|GCC_except_table")
_PLACE = re.compile(r":(\d{1,9})(?::\d{1,9})?$")
_TRAMPOLINE = re.compile(r"_*(?:sigtramp|restore_rt|kernel_rt_sigreturn|kernel_sigreturn)$|<signal handler called>")
# What the trampoline is called after the export that precedes it.
BESIDE_TRAMPOLINE = re.compile(
    r"_*(?:GI_+)?(?:killpg|(?:libc_)?sigaction|funlockfile|sigwaitinfo|setjmp|L_unlock_\d+)$"
)
_C_LIBRARY = re.compile(r"(?:^|/)(?:lib(?:c|pthread)[-.][^/]{0,20}$|ld-musl|linux-vdso)")
_STARTS_THREAD = re.compile(r"_*(?:clone|libc_start_main|start$)")
_HANDLER = re.compile(r"(?i)segfault_?logger|sig(?:nal|segv)?_?handler|stack_?trace|backtrace")
_HANDLER_DEPTH = 8

TORN = "The printed trace is torn or mixed with other output; only its unbroken part is shown."
TOO_DEEP = f"Only the innermost {limits.FRAMES} frames of a printed stack are kept."
TOO_MANY_THREADS = f"Only {limits.THREADS} of the printed threads are kept."
ONLY_HANDLER = "The printed trace does not show where the signal handler's own frames end, so it is left out."


def native(
    symbol: str | None = None,
    *,
    library: str | None = None,
    offset: int | None = None,
    place: str | None = None,
    distance: int = 0,
) -> Frame:
    """A native frame. `place` is `file[:line[:column]]`; `distance` is how far past `symbol` it lies."""
    symbol = (symbol or "").strip()
    if _NO_NAME.match(symbol) or (distance > _FAR and not symbol.startswith(_KNOWN_TO_BE_LONG)):
        symbol = ""
    file, line = place or "", None
    if match := _PLACE.search(file):
        file, line = file[: match.start()], int(match[1]) or None
    return Frame(
        function=demangle(symbol) or None,
        file=None if _NO_NAME.match(file) else file,
        line=line,
        library=None if _NO_NAME.match(library or "") else library,
        offset=None if offset is None else hex(offset),
    )


class _AtEntry(Frame):
    """Only a `Stack` holds these, until it knows which frame was interrupted."""


def after_symbol(symbol: str | None, distance: int, library: str | None) -> Frame:
    """A frame that `dladdr` has named, which takes a return address for any other."""
    frame = native(symbol, library=library, distance=distance)
    return frame if distance else _AtEntry(function=frame.function, library=frame.library)


class Stack:
    """Collects one thread's frames, innermost first."""

    def __init__(self) -> None:
        self.frames: list[Frame] = []
        self.notes: tuple[str, ...] = ()
        self._next: int | None = None

    def add(self, frame: Frame | None, number: int | None = None) -> bool:
        """False once a frame is unreadable or out of turn: what follows may be another process's."""
        if TORN in self.notes:
            return False
        if frame is None or (number is not None and self._next not in (None, number)):
            self.notes += (TORN,)
            return False
        if number is not None:
            self._next = number + 1
        if len(self.frames) < limits.FRAMES:
            self.frames.append(frame)
        elif not self.notes:
            self.notes = (TOO_DEEP,)
        return True

    def skip(self) -> None:
        """The trace itself says that it leaves frames out here."""
        self._next = None

    def locate_last(self, place: str) -> None:
        """For formats that print a frame's source on the line below it."""
        if self.frames and not self.notes:
            located = native(place=place)
            self.frames[-1] = replace(self.frames[-1], file=located.file, line=located.line)

    def onto(self, evidence: Evidence) -> Evidence:
        return with_frames(replace(evidence, notes=evidence.notes + self.notes), self._without_bystanders())

    def _without_bystanders(self) -> Iterator[Frame]:
        """No call returns to a function's first instruction. That name is the neighbour's of a call that never does."""
        interrupted = _handler_end(self.frames) or 0
        for at, frame in enumerate(self.frames):
            if isinstance(frame, _AtEntry):
                frame = Frame(function=frame.function if at <= interrupted else None, library=frame.library)
            yield frame


def read_numbered(
    block: Block, frame_line: re.Pattern[str], place_line: re.Pattern[str], frame_of: Callable[[re.Match[str]], Frame]
) -> Stack:
    """Frames whose source may stand on the next line. Group 1 of the patterns is the number, and the place."""
    stack = Stack()
    for line in block.following():
        if frame := frame_line.match(line):
            if not stack.add(frame_of(frame), int(frame[1])):
                break
        elif stack.frames and (place := place_line.match(line)):
            stack.locate_last(place[1])
        else:
            break
        block.take()
    return stack


def with_frames(evidence: Evidence, frames: Iterable[Frame], name: str | None = None) -> Evidence:
    thread = Thread(name=name, crashed=True, frames=tuple(frames))
    return replace(evidence, threads=(thread, *evidence.threads)) if thread.frames else evidence


def with_python(evidence: Evidence, frames: Sequence[Frame]) -> Evidence:
    """Puts Python frames after the native ones of the crashed thread."""
    if not any(thread.crashed for thread in evidence.threads):
        return with_frames(evidence, frames)
    threads = (replace(t, frames=(*t.frames, *frames)) if t.crashed else t for t in evidence.threads)
    return replace(evidence, threads=tuple(threads))


def past_trampoline(frames: Sequence[Frame]) -> int | None:
    """The index of the frame that the first signal interrupted, where the trampoline has its name."""
    found = [at for at, frame in enumerate(frames) if _TRAMPOLINE.match(frame.function or "")]
    return found[-1] + 1 if found else None


def without_handler(evidence: Evidence) -> Evidence:
    """For a trace that a signal handler took of itself."""
    frames = evidence.frames
    start = _handler_end(frames)
    if start is None:
        start = len(frames)
        evidence = replace(evidence, notes=evidence.notes + (ONLY_HANDLER,) * bool(frames))
    seen = tuple(dict.fromkeys(frame.library for frame in frames[:start] if frame.library))
    return with_frames(replace(evidence, threads=(), libraries=evidence.libraries + seen), frames[start:])


def stray_stack(evidence: Evidence) -> Piece:
    """A trace without its heading, which a signal handler may or may not have taken."""
    cut = without_handler(evidence)
    if cut.frames or past_trampoline(evidence.frames):
        return Piece(Role.STACK, cut, from_handler=True)
    return Piece(Role.STACK, evidence)


def _handler_end(frames: Sequence[Frame]) -> int | None:
    return past_trampoline(frames) or past_unnamed_trampoline(frames) or _past_named_handler(frames)


def past_unnamed_trampoline(frames: Sequence[Frame]) -> int | None:
    for at, frame in enumerate(frames[:_HANDLER_DEPTH]):
        if _C_LIBRARY.search(frame.library or "") and (not frame.function or BESIDE_TRAMPOLINE.match(frame.function)):
            # The function that starts a thread is just as nameless.
            rest = frames[at + 1 :]
            ends = all(_C_LIBRARY.search(f.library or "") and not f.function for f in rest)
            return None if ends or _STARTS_THREAD.match(rest[0].function or "") else at + 1
    return None


def _past_named_handler(frames: Sequence[Frame]) -> int | None:
    found = [at for at, frame in enumerate(frames[:_HANDLER_DEPTH]) if _HANDLER.search(frame.function or "")]
    return found[-1] + 1 if found else None
