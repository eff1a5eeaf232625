"""The functions that we call in elfutils' libdw, of which pystack brings a copy.

pystack itself opens each library's debug information anew for every process, which is most of the cost of a crash.
"""

from __future__ import annotations

import ctypes
import os
from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    c_bool,
    c_char_p,
    c_int,
    c_size_t,
    c_ssize_t,
    c_uint,
    c_uint64,
    c_void_p,
)
from typing import Any

from pystack import _pystack

# A symbol is looked for in a library's dependencies too, so it does not matter where pystack's libdw lies.
_library = ctypes.CDLL(_pystack.__file__)


class Die(Structure):
    """An entry of the debug information."""

    _fields_ = (("private", c_void_p * 4),)


class Attribute(Structure):
    _fields_ = (("private", c_void_p * 3),)


class _Finders(Structure):
    _fields_ = (("elf", c_void_p), ("debug_file", c_void_p), ("section", c_void_p), ("debug_path", c_void_p))


OnFrame = CFUNCTYPE(c_int, c_void_p, c_void_p)
OnFunction = CFUNCTYPE(c_int, POINTER(Die), c_void_p)
NextThread = CFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p)
ReadWord = CFUNCTYPE(c_bool, c_void_p, c_uint64, POINTER(c_uint64), c_void_p)
SetRegisters = CFUNCTYPE(c_bool, c_void_p, c_void_p)


class ThreadSource(Structure):
    _fields_ = (
        ("next_thread", NextThread),
        ("get_thread", c_void_p),
        ("read_word", ReadWord),
        ("set_registers", SetRegisters),
        ("detach", c_void_p),
        ("detach_thread", c_void_p),
    )


def _bind(name: str, result: Any, *parameters: Any) -> Any:
    function = _library[name]
    function.restype, function.argtypes = result, parameters
    return function


_begin = _bind("dwfl_begin", c_void_p, c_void_p)
_error_text = _bind("dwfl_errmsg", c_char_p, c_int)
end = _bind("dwfl_end", None, c_void_p)
report_process = _bind("dwfl_linux_proc_report", c_int, c_void_p, c_int)
report_file = _bind("dwfl_report_elf", c_void_p, c_void_p, c_char_p, c_char_p, c_int, c_uint64, c_bool)
report_end = _bind("dwfl_report_end", c_int, c_void_p, c_void_p, c_void_p)

attach_process = _bind("dwfl_linux_proc_attach", c_int, c_void_p, c_int, c_bool)
attach_source = _bind("dwfl_attach_state", c_bool, c_void_p, c_void_p, c_int, c_void_p, c_void_p)
set_registers = _bind("dwfl_thread_state_registers", c_bool, c_void_p, c_int, c_uint, c_void_p)
set_program_counter = _bind("dwfl_thread_state_register_pc", None, c_void_p, c_uint64)
each_frame = _bind("dwfl_getthread_frames", c_int, c_void_p, c_int, OnFrame, c_void_p)
frame_address = _bind("dwfl_frame_pc", c_bool, c_void_p, c_void_p, c_void_p)
frame_register = _bind("dwfl_frame_reg", c_int, c_void_p, c_uint, c_void_p)

unit_at = _bind("dwfl_module_addrdie", POINTER(Die), c_void_p, c_uint64, c_void_p)
row_at = _bind("dwarf_getsrc_die", c_void_p, c_void_p, c_uint64)
file_of_row = _bind("dwarf_linesrc", c_char_p, c_void_p, c_void_p, c_void_p)
line_of_row = _bind("dwarf_lineno", c_int, c_void_p, c_void_p)
files_of_unit = _bind("dwarf_getsrcfiles", c_int, c_void_p, c_void_p, c_void_p)
file_by_number = _bind("dwarf_filesrc", c_char_p, c_void_p, c_size_t, c_void_p, c_void_p)
scopes_at = _bind("dwarf_getscopes", c_int, c_void_p, c_uint64, c_void_p)
scopes_around = _bind("dwarf_getscopes_die", c_int, c_void_p, c_void_p)
first_child = _bind("dwarf_child", c_int, c_void_p, c_void_p)
next_sibling = _bind("dwarf_siblingof", c_int, c_void_p, c_void_p)
has_attribute = _bind("dwarf_hasattr", c_int, c_void_p, c_uint)
entry_address = _bind("dwarf_entrypc", c_int, c_void_p, c_void_p)
each_function = _bind("dwarf_getfuncs", c_ssize_t, c_void_p, OnFunction, c_void_p, c_ssize_t)
covers = _bind("dwarf_haspc", c_int, c_void_p, c_uint64)
tag_of = _bind("dwarf_tag", c_int, c_void_p)
_attribute = _bind("dwarf_attr_integrate", c_void_p, c_void_p, c_uint, c_void_p)
_as_text = _bind("dwarf_formstring", c_char_p, c_void_p)
_as_entry = _bind("dwarf_formref_die", c_void_p, c_void_p, c_void_p)
_as_address = _bind("dwarf_formaddr", c_int, c_void_p, c_void_p)
_as_number = _bind("dwarf_formudata", c_int, c_void_p, c_void_p)
free = _bind("free", None, c_void_p)

_FINDERS = _Finders(
    ctypes.cast(_library.dwfl_linux_proc_find_elf, c_void_p),
    ctypes.cast(_library.dwfl_standard_find_debuginfo, c_void_p),
)


def begin() -> int:
    """Start a session, which opens a library or its debug file only when it needs to."""
    return int(_begin(ctypes.byref(_FINDERS)))


def check(status: int) -> None:
    """Raise OSError for the status of a function that returns 0, an errno, or -1 after an error of libdw's own."""
    if status > 0:
        raise OSError(status, os.strerror(status))
    if status < 0:
        raise OSError(os.fsdecode(_error_text(-1) or b"libdw failed"))


def text_of(die: Die, attribute: int) -> str | None:
    found = Attribute()
    text = _as_text(_attribute(ctypes.byref(die), attribute, ctypes.byref(found)))
    return os.fsdecode(text) if text else None


def entry_of(die: Die, attribute: int) -> Die | None:
    """Return the entry that an attribute refers to."""
    found, entry = Attribute(), Die()
    return (
        entry if _as_entry(_attribute(ctypes.byref(die), attribute, ctypes.byref(found)), ctypes.byref(entry)) else None
    )


def address_of(die: Die, attribute: int) -> int | None:
    found, address = Attribute(), c_uint64()
    failed = _as_address(_attribute(ctypes.byref(die), attribute, ctypes.byref(found)), ctypes.byref(address))
    return None if failed else address.value


def number_of(die: Die, attribute: int) -> int | None:
    found, number = Attribute(), c_uint64()
    failed = _as_number(_attribute(ctypes.byref(die), attribute, ctypes.byref(found)), ctypes.byref(number))
    return None if failed else number.value
