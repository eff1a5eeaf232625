"""The threads that a debugger showed, however often and in whatever order it was asked."""

from __future__ import annotations

import re
from dataclasses import replace

from ..evidence import Evidence
from ..model import Frame, Thread
from . import limits
from .frames import TOO_MANY_THREADS, Stack, past_trampoline

_ABORT = re.compile(r"(?:__GI_)?abort(?:\(\))?$")


class Backtraces:
    def __init__(self, crashed: int | None) -> None:
        #: Thread numbers are the debugger's own. `crashed` is None when the transcript does not say.
        self.crashed = self.current = crashed
        self.names: dict[int | None, str | None] = {}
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
        crashed = self.crashed
        if crashed not in self._longest:
            aborted = [number for number, stack in self._longest.items() if shows_abort(stack.frames)]
            crashed = aborted[0] if len(aborted) == 1 else crashed
        threads, notes = [], self._notes
        for number, stack in self._longest.items():
            frames = stack.frames
            if number == crashed:
                frames, notes = frames[past_trampoline(frames) or 0 :], notes + stack.notes
            threads.append(Thread(number, self.names.get(number), number == crashed, tuple(frames)))
        threads.sort(key=lambda thread: not thread.crashed)
        return replace(evidence, threads=tuple(threads), notes=evidence.notes + notes)


def shows_abort(frames: list[Frame] | tuple[Frame, ...]) -> bool:
    return any(_ABORT.match(frame.function or "") for frame in frames[:6])
