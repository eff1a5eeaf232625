"""Reads what a Python frame holds: its arguments and locals, and the coroutine that it awaits.

The coroutines that an event loop's main task is suspended in stand on no thread's stack, and are found only so.
"""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Iterator
from dataclasses import replace

from ...model import Frame
from .layout import HEADER, POINTER_BITS, WORD, Layout
from .objects import Objects, Unreadable

_MOST_SHOWN = 20
_MOST_VARIABLES = 200
#: These start the names that pytest's rewritten asserts and comprehensions make up.
_HIDDEN = ("@", ".", "__tracebackhide__")

#: These functions of asyncio run a loop until one task is done, and keep the task in that variable.
_MAIN_TASK = {"run_until_complete": "future", "run": "task"}
_TASK_WORDS = 24
_STACK_SLOTS = 32
_DEEPEST = 100


def with_variables(frame: Frame, address: int, objects: Objects, layout: Layout, with_locals: bool) -> Frame:
    try:
        names, count = _names(objects.word(address + layout.frame_code) & POINTER_BITS, objects, layout)
        slots = [objects.word(address + layout.frame_variables + n * WORD) & POINTER_BITS for n in range(len(names))]
    except Unreadable:
        return replace(frame, arguments=("<unreadable>",))
    bound = {name: slot for name, slot in zip(names, slots, strict=True) if slot and not name.startswith(_HIDDEN)}
    arguments = {name: bound.pop(name) for name in names[:count] if name in bound}
    return replace(frame, arguments=_shown(arguments, objects), locals=_shown(bound, objects) if with_locals else None)


def slots_of(address: int, objects: Objects, layout: Layout) -> dict[str, int]:
    """Return the address of each variable's value in the frame at `address`, or 0 for one that is unbound."""
    names, _ = _names(objects.word(address + layout.frame_code) & POINTER_BITS, objects, layout)
    first = address + layout.frame_variables
    return {name: objects.word(first + n * WORD) & POINTER_BITS for n, name in enumerate(names)}


def _names(code: int, objects: Objects, layout: Layout) -> tuple[list[str], int]:
    """Return the variables' names in the order of the frame's slots, and how many of them are parameters."""
    fields = layout.code
    flags = objects.number(code + fields.flags)
    count = objects.number(code + fields.argument_count) + objects.number(code + fields.argument_count + 8)
    count += bool(flags & inspect.CO_VARARGS) + bool(flags & inspect.CO_VARKEYWORDS)
    names = objects.texts(objects.word(code + fields.variable_names), _MOST_VARIABLES)
    if fields.cell_names is not None and len(names) < _MOST_VARIABLES:
        names += objects.texts(objects.word(code + fields.cell_names), _MOST_VARIABLES)
    return names, count


def _shown(variables: dict[str, int], objects: Objects) -> tuple[str, ...] | None:
    values = [(name, value) for name, slot in variables.items() if (value := objects.out_of_cell(slot))]
    shown = [f"{name}={objects.show(value)}" for name, value in values[:_MOST_SHOWN]]
    if len(values) > _MOST_SHOWN:
        shown.append(f"… ({len(values)} in all)")
    return tuple(shown) or None


def main_task(frame: Frame, address: int, objects: Objects, layout: Layout) -> int | None:
    """Return the address of the task that this frame runs an event loop for."""
    variable = _MAIN_TASK.get(frame.function or "")
    if not variable or "/asyncio/" not in (frame.file or ""):
        return None
    return objects.out_of_cell(slots_of(address, objects, layout).get(variable, 0)) or None


def suspended_frames(task: int, running: set[int], objects: Objects, layout: Layout) -> Iterator[int]:
    """Yield the frames' addresses, outermost first. `running` are those of the frames on the thread's stack."""
    coroutine = _coroutine_of(task, objects)
    for _ in range(_DEEPEST):
        frame = coroutine and _suspended_frame(coroutine, objects, layout)
        if not frame or frame in running:
            return
        yield frame
        coroutine = _awaited(frame, objects, layout)


def _coroutine_of(task: int, objects: Objects) -> int | None:
    if not _type_of(task, objects).endswith("Task"):
        return None
    fields = (objects.word(task + HEADER + n * WORD) for n in range(_TASK_WORDS))
    return next((field for field in fields if _type_of(field, objects) == "coroutine"), None)


def _suspended_frame(coroutine: int, objects: Objects, layout: Layout) -> int | None:
    if layout.coroutine_state is None:  # Python 3.10 keeps the frame apart, and drops it at the end.
        return objects.word(coroutine + layout.coroutine_frame)
    offset, suspended = layout.coroutine_state
    return coroutine + layout.coroutine_frame if objects.number(coroutine + offset) & 0xFF == suspended else None


def _awaited(frame: int, objects: Objects, layout: Layout) -> int | None:
    # What a coroutine awaits lies on its frame's stack of values, which follows the variables.
    start = frame + layout.frame_variables + len(slots_of(frame, objects, layout)) * WORD
    for slot in range(_STACK_SLOTS):
        value = objects.word(start + slot * WORD) & POINTER_BITS
        kind = _type_of(value, objects)
        if kind == "_asyncio.FutureIter":
            return _coroutine_of(objects.word(value + HEADER), objects)
        if kind == "coroutine" and _suspended_frame(value, objects, layout):
            return value
    return None


def _type_of(address: int, objects: Objects) -> str:
    with contextlib.suppress(Unreadable):
        return objects.type_name(address)
    return ""
