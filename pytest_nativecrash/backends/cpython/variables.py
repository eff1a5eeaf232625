"""The arguments and locals of one Python frame."""

from __future__ import annotations

import inspect
from dataclasses import replace

from ...model import Frame
from .layout import POINTER_BITS, WORD, Layout
from .objects import Objects, Unreadable

_MOST_SHOWN = 20
_MOST_VARIABLES = 200
_HIDDEN = ("@", ".", "__tracebackhide__")  # pytest's rewritten asserts, and a comprehension's iterator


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
    """In the order of the frame's slots, and how many of them are parameters."""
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
