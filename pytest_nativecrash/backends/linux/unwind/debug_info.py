"""Finds the file, the line and the inlined calls of an address in a library's DWARF."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterator
from ctypes import byref
from typing import Any, NamedTuple

from ....demangle import demangle
from ....model import Frame
from . import libdw
from .libdw import Die

_INLINED_CALL, _FUNCTION = 0x1D, 0x2E
_BUILD_FOLDER, _CALL_FILE, _CALL_LINE = 0x1B, 0x58, 0x59
_NAMESPACE, _CLASSES = 0x39, (0x02, 0x13, 0x17)
_BARE_NAME, _ORIGIN, _DECLARATION = 0x03, 0x31, 0x47
# The mangled name has had two attributes.
_MANGLED_NAMES = (0x6E, 0x2007)
# This ends a chain of references that damage has turned into a circle.
_MOST_REFERENCES = 8
# DWARF 5 and GNU's earlier extension describe a call with different tags and attributes.
_CALL_SITES, _IS_TAIL_CALL, _RETURN_ADDRESSES, _CALLEES = (0x48, 0x4109), (0x82, 0x2115), (0x7D, 0x11), (0x7F, _ORIGIN)
_CALL_ADDRESS, _BLOCK = 0x81, 0x0B


class Call(NamedTuple):
    """A call that an optimising compiler has described."""

    #: An address inside the calling instruction.
    address: int
    is_tail_call: bool
    #: The symbol of the called function, and its address if it lies in the same source file.
    callee: str | None
    callee_address: int | None


class DebugInfo:
    """The debug information of one library, from the file itself or from its separate debug file."""

    def __init__(self, path: str) -> None:
        self._end, self._session = libdw.end, libdw.begin()
        # The file is placed at 0, so that addresses are the file's own.
        self._module = libdw.report_file(self._session, b"", os.fsencode(path), -1, 0, True)
        libdw.report_end(self._session, None, None)

    def __del__(self) -> None:
        self._end(self._session)

    def calls_at(self, address: int) -> list[Frame]:
        """Return the calls that are inlined there, innermost first, and then the function itself, if it is known."""
        bias = ctypes.c_uint64()
        found = libdw.unit_at(self._module, address, byref(bias)) if self._module else None
        row = libdw.row_at(found, address - bias.value) if found else None
        if not (found and row):
            return []
        unit, first_line = found.contents, ctypes.c_int()
        libdw.line_of_row(row, byref(first_line))
        file, line = _path(unit, libdw.file_of_row(row, None, None)), first_line.value or None
        calls: list[Frame] = []
        for scope in _scopes(unit, address - bias.value):
            tag = libdw.tag_of(byref(scope))
            if tag == _FUNCTION:
                return [*calls, Frame(function=_name(scope), file=file, line=line)]
            if tag == _INLINED_CALL:
                calls.append(Frame(function=_name(scope), file=file, line=line))
                file, line = _calling_file(unit, scope), libdw.number_of(scope, _CALL_LINE) or None
        return [*calls, Frame(file=file, line=line)]

    def calls_of_function_at(self, address: int) -> list[Call]:
        bias = ctypes.c_uint64()
        unit = libdw.unit_at(self._module, address, byref(bias)) if self._module else None
        for scope in _scopes(unit.contents, address - bias.value) if unit else ():
            if libdw.tag_of(byref(scope)) == _FUNCTION:
                return list(_calls_in(scope, bias.value))
        return []


def _calls_in(scope: Die, bias: int) -> Iterator[Call]:
    for child in _children(scope):
        tag = libdw.tag_of(byref(child))
        if tag in (_BLOCK, _INLINED_CALL):
            yield from _calls_in(child, bias)
        elif tag in _CALL_SITES and (call := _call(child, bias)):
            yield call


def _call(site: Die, bias: int) -> Call | None:
    after = next(filter(None, (libdw.address_of(site, attribute) for attribute in _RETURN_ADDRESSES)), None)
    address = after - 1 if after else libdw.address_of(site, _CALL_ADDRESS)
    if address is None:
        return None
    is_tail_call = any(libdw.has_attribute(byref(site), attribute) for attribute in _IS_TAIL_CALL)
    callee = next(filter(None, (libdw.entry_of(site, attribute) for attribute in _CALLEES)), None)
    if callee is None:  # It goes through a pointer.
        return Call(address + bias, is_tail_call, None, None)
    name = next(filter(None, (libdw.text_of(callee, attribute) for attribute in (*_MANGLED_NAMES, _BARE_NAME))), None)
    start = ctypes.c_uint64()
    has_code = libdw.entry_address(byref(callee), byref(start)) == 0
    return Call(address + bias, is_tail_call, name, start.value + bias if has_code else None)


def _scopes(unit: Die, address: int) -> Iterator[Die]:
    # The first list goes on with where an inlined function is defined, the second with where it is called.
    lexical, physical = ctypes.POINTER(Die)(), ctypes.POINTER(Die)()
    try:
        if libdw.scopes_at(byref(unit), address, byref(lexical)) > 0:
            count = libdw.scopes_around(lexical, byref(physical))
            yield from (physical[index] for index in range(count))
        else:
            yield from reversed(_nested_scopes(unit, address))
    finally:
        libdw.free(lexical)
        libdw.free(physical)


def _nested_scopes(unit: Die, address: int) -> list[Die]:
    """Return the scopes around an address, outermost first, in a function that is described inside another.

    GCC does so with lambdas, and libdw does not look for them there.
    """
    scopes: list[Die] = []

    def on_function(function: Any, _: int) -> int:
        if libdw.covers(function, address) > 0:
            scopes.append(Die.from_buffer_copy(function.contents))
        return len(scopes)  # Any but 0 ends the search.

    libdw.each_function(byref(unit), libdw.OnFunction(on_function), None, 0)
    while scopes and (inner := next((c for c in _children(scopes[-1]) if libdw.covers(byref(c), address) > 0), None)):
        scopes.append(inner)
    return scopes


def _children(scope: Die) -> Iterator[Die]:
    child = Die()
    status = libdw.first_child(byref(scope), byref(child))
    while status == 0:
        yield Die.from_buffer_copy(child)
        status = libdw.next_sibling(byref(child), byref(child))


def _name(function: Die, depth: int = 0) -> str | None:
    """Return the name that the function's symbol has, or would have if the function had not been inlined."""
    if mangled := next(filter(None, (libdw.text_of(function, attribute) for attribute in _MANGLED_NAMES)), None):
        return demangle(mangled)
    # GCC gives static functions and lambdas only a bare name, so the rest comes from where they are declared.
    name = libdw.text_of(function, _BARE_NAME)
    if not name or depth == _MOST_REFERENCES:
        return name
    scopes = ctypes.POINTER(Die)()
    try:
        for index in range(1, libdw.scopes_around(byref(_declaration(function)), byref(scopes))):
            scope = scopes[index]
            tag, own = libdw.tag_of(byref(scope)), libdw.text_of(scope, _BARE_NAME)
            if tag == _FUNCTION:
                return f"{_name(scope, depth + 1)}::{name}"
            if tag == _NAMESPACE:
                name = f"{own or '(anonymous namespace)'}::{name}"
            elif tag in _CLASSES:
                name = f"{own or ('{lambda}' if name.startswith(('operator()', '_FUN')) else '{unnamed type}')}::{name}"
    finally:
        libdw.free(scopes)
    return name


def _declaration(function: Die) -> Die:
    for _ in range(_MOST_REFERENCES):
        earlier = libdw.entry_of(function, _ORIGIN) or libdw.entry_of(function, _DECLARATION)
        if earlier is None:
            break
        function = earlier
    return function


def _calling_file(unit: Die, scope: Die) -> str | None:
    files, number = ctypes.c_void_p(), libdw.number_of(scope, _CALL_FILE)
    if number is None or libdw.files_of_unit(byref(unit), byref(files), None):
        return None
    return _path(unit, libdw.file_by_number(files, number, None, None))


def _path(unit: Die, name: bytes | None) -> str | None:
    """Resolve a relative path against the build's folder, if the file is still there."""
    if not name:
        return None
    path = os.fsdecode(name)
    whole = os.path.join(libdw.text_of(unit, _BUILD_FOLDER) or "", path)
    return os.path.normpath(whole) if whole != path and os.path.isfile(whole) else path
