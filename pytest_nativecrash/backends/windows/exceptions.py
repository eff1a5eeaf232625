"""What an unhandled exception says of a death: its kind, the address of a fault, and what C++ code has thrown."""

from __future__ import annotations

import re
from dataclasses import replace

from ...analysis.frames import base_name
from ...demangle import demangle
from ...evidence import Evidence
from ...logs import windows_death
from .api import BREAKPOINT
from .handlers import C_RUNTIMES
from .process import Fault, Module, Process, module_at

_ACCESS_VIOLATION, _PAGE_ERROR, _FAIL_FAST = 0xC0000005, 0xC0000006, 0xC0000409
_MSVC_THROW, _GCC_THROW = 0xE06D7363, 0x20474343
#: The commonest of the FAST_FAIL codes in winnt.h.
_FAIL_FAST_REASONS = {
    2: "a buffer on the stack was overrun",
    3: "a linked list is corrupt",
    5: "a function of the C runtime was given an invalid argument",
    7: "abort() was called",
    10: "an indirect call has an invalid target",
}
_LONGEST_TYPE, _LONGEST_MESSAGE, _MOST_BASES = 1000, 2000, 64
_TYPE_DECORATION = re.compile(r"^(?:class |struct |typeinfo name for )| ?`RTTI Type Descriptor'$")
# libstdc++ puts its own header before the unwinder's, and the thrown object after it.
_GCC_TYPE, _GCC_OBJECT = -80, 64
_GCC_WITH_MESSAGE = ("St13runtime_error", "St11logic_error")


def describe(process: Process, fault: Fault, modules: list[Module]) -> Evidence:
    code, parameters = fault.record.code, fault.record.parameters
    if _is_abort(process, fault, modules):
        return Evidence(signal="SIGABRT")
    if code in (_MSVC_THROW, _GCC_THROW):
        name, what = (_thrown_by_msvc if code == _MSVC_THROW else _thrown_by_gcc)(process, list(parameters))
        name = _TYPE_DECORATION.sub("", name)
        kind = "out-of-memory" if name == "std::bad_alloc" else "uncaught-exception"
        message = ": ".join(filter(None, (name, what))) or None
        # An uncaught exception is an abort on other systems, and `expect="SIGABRT"` is to hold on all.
        return Evidence(kind=kind, signal="SIGABRT", message=message, error_type=name or None)
    evidence = windows_death(code) or Evidence(kind="unknown", message=f"Unhandled exception (0x{code:08X})")
    if code in (_ACCESS_VIOLATION, _PAGE_ERROR) and fault.record.parameter_count >= 2:
        # The address is all ones when the processor does not tell it, as for one that is not canonical.
        address = None if parameters[1] == 2**64 - 1 else parameters[1]
        return replace(evidence, fault_address=address, program_counter=fault.record.address)
    if code == _FAIL_FAST and fault.record.parameter_count:
        reason = _FAIL_FAST_REASONS.get(parameters[0], f"fail-fast code {parameters[0]}")
        return replace(evidence, message=f"{evidence.message}: {reason}")
    return evidence


def _is_abort(process: Process, fault: Fault, modules: list[Module]) -> bool:
    """Tell whether a C runtime has called our handler for SIGABRT, which has no frame of its own."""
    places = (module_at(modules, address) for address in (fault.record.address, process.number(fault.context.rsp)))
    handler, caller = (base_name(module.path).lower() if module else None for module in places)
    return fault.record.code == BREAKPOINT and handler == "ntdll.dll" and caller in C_RUNTIMES


def _thrown_by_msvc(process: Process, parameters: list[int]) -> tuple[str, str]:
    """Return the type and the message. The types that could catch the object are listed by offsets in its module."""
    _, thrown, throw_info, base = parameters[:4]
    if not throw_info:
        return "", ""
    table = base + process.number(throw_info + 12, 4)
    count = min(process.number(table, 4), _MOST_BASES)
    catchable = [base + process.number(table + 4 * n, 4) for n in range(1, count + 1)]
    names = [process.text(base + process.number(entry + 4, 4) + 16, _LONGEST_TYPE) for entry in catchable]
    what = ""
    for name, entry in zip(names, catchable, strict=True):
        is_virtual_base = process.number(entry + 12, 4) != 0xFFFFFFFF
        if name == ".?AVexception@std@@" and not is_virtual_base:
            what = process.text(process.number(thrown + process.number(entry + 8, 4) + 8), _LONGEST_MESSAGE)
    return demangle(f"??_R0{names[0][1:]}@8") if names else "", what


def _thrown_by_gcc(process: Process, parameters: list[int]) -> tuple[str, str]:
    """Return the type and, for a class that derives from a standard error alone, the message."""
    header = parameters[0]
    if process.read(header, 8) != b"\0++CCUNG":  # The exception is another language's, or was thrown again.
        return "", ""
    type_info, names = process.number(header + _GCC_TYPE), list[str]()
    while len(names) < _MOST_BASES and (name := process.text(process.number(type_info + 8), _LONGEST_TYPE)):
        names.append(name)
        type_info = process.number(type_info + 16)  # This is the base class, if there is just one.
    has_message = any(name in _GCC_WITH_MESSAGE for name in names)
    what = process.text(process.number(header + _GCC_OBJECT + 8), _LONGEST_MESSAGE) if has_message else ""
    return demangle(f"_ZTS{names[0].removeprefix('*')}") if names else "", what
