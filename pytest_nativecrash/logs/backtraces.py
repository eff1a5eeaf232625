"""The threads that a debugger showed, however often and in whatever order it was asked."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from ..evidence import Evidence
from ..model import Frame, Thread, crashed_frames
from . import limits
from .frames import TOO_MANY_THREADS, Stack, past_trampoline

_ABORT = re.compile(r"(?:__GI_|__)?abort(?:\(\))?$")
_WAITS = re.compile(
    r"futex|wait|poll|select|sleep|syscall|kevent|mach_msg|workq|wqthread|^_*(?:GI_+)?(?:libc_)?(?:read|accept4?|recv\w*)$"
)


class Backtraces:
    def __init__(self, crashed: int | None) -> None:
        #: Thread numbers are the debugger's own. `crashed` is None when the transcript does not say.
        self.crashed = self.current = crashed
        self.names: dict[int | None, str | None] = {}
        #: The signal that a thread's frames show it to be raising or handling.
        self.signals: dict[int | None, str] = {}
        self._longest: dict[int | None, Stack] = {}
        self._stack = Stack()
        self._next: int | None = None
        self._notes: tuple[str, ...] = ()

    def add(self, frame: Frame | None, number: int) -> None:
        if number == 0:
            self._stack, self._next = Stack(), 0
        # `up` and `frame 5` print a frame out of turn.
        if number != self._next:
            self._next = None
            return
        self._next = number + 1
        self._stack.add(frame)
        longest = self._longest.get(self.current)
        if not longest and len(self._longest) >= limits.THREADS and self.current != self.crashed:
            self._notes = (TOO_MANY_THREADS,)
        elif not longest or len(self._stack.frames) > len(longest.frames):
            self._longest[self.current] = self._stack

    def name_crashed(self, number: int) -> None:
        """The crashed thread turns out to have this number."""
        if self.crashed in self._longest:
            self._longest[number] = self._longest.pop(self.crashed)
        self.crashed = number

    def onto(self, evidence: Evidence) -> Evidence:
        """Where `evidence` has no signal, the crashed thread's frames may tell it."""
        crashed = self.crashed if self.crashed in self._longest else self._likely_crashed()
        threads, notes = [], self._notes
        for number, stack in self._longest.items():
            frames = stack.frames
            if number == crashed:
                frames, notes = frames[past_trampoline(frames) or 0 :], notes + stack.notes
            threads.append(Thread(number, self.names.get(number), number == crashed, tuple(frames)))
        threads.sort(key=lambda thread: not thread.crashed)
        shown = "SIGABRT" if _shows_abort(crashed_frames(tuple(threads))) else self.signals.get(crashed)
        return replace(evidence, signal=evidence.signal or shown, threads=tuple(threads), notes=evidence.notes + notes)

    def _likely_crashed(self) -> int | None:
        stacks = {number: stack.frames for number, stack in self._longest.items() if stack.frames}
        candidates = [
            [number for number, frames in stacks.items() if _shows_abort(frames)],
        ]
        if self.crashed is None:
            candidates += [
                [number for number, frames in stacks.items() if number in self.signals or past_trampoline(frames)],
                list(stacks),
                [number for number, frames in stacks.items() if not _WAITS.search(frames[0].function or "")],
            ]
        return next((numbers[0] for numbers in candidates if len(numbers) == 1), self.crashed)


def _shows_abort(frames: Sequence[Frame]) -> bool:
    return any(_ABORT.match(frame.function or "") for frame in frames[:6])
