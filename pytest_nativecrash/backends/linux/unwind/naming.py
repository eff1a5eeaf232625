"""Turns addresses into frames, with names from the symbol tables and lines from the debug information."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ....analysis.pyx_lines import in_pyx
from ....analysis.roles import Role, is_plumbing, role_of, runs_python
from ....model import Frame
from .stacks import RawFrame
from .symbols import AddressSpace

SIGNAL_FRAME = Frame(function="<signal handler called>")


class Namer:
    def __init__(self, space: AddressSpace, trampolines: set[int], has_lines: bool) -> None:
        # With `has_lines` the frames are gdb's, which come with their lines and inlined calls.
        self._space, self._trampolines, self._has_lines = space, trampolines, has_lines
        # A deep recursion repeats a few frames, and a pool's threads are all alike.
        self._known: dict[tuple[RawFrame, bool, bool], tuple[Frame, ...]] = {}

    def outline(self, frames: list[RawFrame]) -> list[Frame]:
        """Return one frame for each raw frame, without reading debug information."""
        return [self._frames(raw, is_return, False)[0] for raw, is_return in self._with_kinds(frames)]

    def named(self, frames: list[RawFrame], has_python: bool, in_fault: bool) -> list[Frame]:
        """Return the frames with their lines and inlined calls.

        Python frames will replace the interpreter's and the runtime's beyond its first loop, so those get no lines.
        With `in_fault` the thread has crashed, and a culprit that a tail call has removed is put back.
        """
        result: list[Frame] = []
        beyond_python = False
        for raw, is_return in self._with_kinds(frames):
            (bare,) = self._frames(raw, is_return, False)
            # The library decides, because the author's code may be inlined into a function of the C++ library.
            wanted = not (beyond_python and is_plumbing(Frame(library=bare.library)))
            if in_fault and role_of(Frame(library=bare.library)) is Role.EXTENSION:
                in_fault = False
                result += self._tail_callers(raw, result[-1]) if result and is_return else []
            in_fault = in_fault and not runs_python(bare)
            result += self._frames(raw, is_return, True) if wanted else [bare]
            beyond_python = beyond_python or (has_python and runs_python(bare))
        return result

    def _tail_callers(self, raw: RawFrame, reached: Frame) -> list[Frame]:
        """Restore a function that ends in a jump, as in `return strlen(text)`, so that its caller is not blamed."""
        library, place = self._space.place_of(raw.address, True)
        if self._has_lines or library is None or not reached.library:  # gdb does this itself.
            return []
        return [in_pyx(frame) for frame in library.tail_callers(place, reached.function or "")]

    def _with_kinds(self, frames: list[RawFrame]) -> Iterator[tuple[RawFrame, bool]]:
        """Pair each frame with whether it has a return address, as all do but where the thread was interrupted."""
        exact_address = frames[0].address if frames else None
        for index, raw in enumerate(frames):
            if raw.address in self._trampolines:
                exact_address = frames[index + 1].address if index + 1 < len(frames) else None
            yield raw, raw.address != exact_address

    def _frames(self, raw: RawFrame, is_return_address: bool, with_lines: bool) -> tuple[Frame, ...]:
        key = raw, is_return_address, with_lines
        if key not in self._known:
            self._known[key] = self._look_up(*key)
        return self._known[key]

    def _look_up(self, raw: RawFrame, is_return_address: bool, with_lines: bool) -> tuple[Frame, ...]:
        if raw.address in self._trampolines:
            return (SIGNAL_FRAME,)
        library, place = self._space.place_of(raw.address, is_return_address)
        if self._has_lines:
            # Without debug information, gdb's name is merely the nearest symbol, except in code compiled at run time.
            function = raw.frame.function if raw.exact_name or not place.library else place.function
            place = replace(
                raw.frame, function=function, library=place.library, offset=place.offset, build_id=place.build_id
            )
        if not with_lines:
            return (place,)
        if library and not self._has_lines:
            return tuple(map(in_pyx, library.frames_at(place, is_return_address)))
        return (in_pyx(place),)
