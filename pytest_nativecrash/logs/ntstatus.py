"""The status codes with which Windows ends a process."""

from __future__ import annotations

from ..evidence import Evidence

# code: name, kind, the signal that the same fault gives elsewhere
_STATUSES = {
    0x40000015: ("STATUS_FATAL_APP_EXIT", "abort", "SIGABRT"),
    0x80000001: ("STATUS_GUARD_PAGE_VIOLATION", "segfault", "SIGSEGV"),
    0x80000002: ("STATUS_DATATYPE_MISALIGNMENT", "bus-error", "SIGBUS"),
    0x80000003: ("STATUS_BREAKPOINT", "abort", "SIGTRAP"),
    0xC0000005: ("STATUS_ACCESS_VIOLATION", "segfault", "SIGSEGV"),
    0xC0000006: ("STATUS_IN_PAGE_ERROR", "bus-error", "SIGBUS"),
    0xC0000008: ("STATUS_INVALID_HANDLE", "abort", None),
    0xC000000D: ("STATUS_INVALID_PARAMETER", "abort", None),
    0xC0000017: ("STATUS_NO_MEMORY", "out-of-memory", None),
    0xC000001D: ("STATUS_ILLEGAL_INSTRUCTION", "illegal-instruction", "SIGILL"),
    0xC0000025: ("STATUS_NONCONTINUABLE_EXCEPTION", "abort", None),
    0xC0000028: ("STATUS_BAD_STACK", "segfault", "SIGSEGV"),
    0xC000007B: ("STATUS_INVALID_IMAGE_FORMAT", "load-error", None),
    0xC000008C: ("STATUS_ARRAY_BOUNDS_EXCEEDED", "segfault", "SIGSEGV"),
    0xC000008D: ("STATUS_FLOAT_DENORMAL_OPERAND", "arithmetic-error", "SIGFPE"),
    0xC000008E: ("STATUS_FLOAT_DIVIDE_BY_ZERO", "arithmetic-error", "SIGFPE"),
    0xC000008F: ("STATUS_FLOAT_INEXACT_RESULT", "arithmetic-error", "SIGFPE"),
    0xC0000090: ("STATUS_FLOAT_INVALID_OPERATION", "arithmetic-error", "SIGFPE"),
    0xC0000091: ("STATUS_FLOAT_OVERFLOW", "arithmetic-error", "SIGFPE"),
    0xC0000092: ("STATUS_FLOAT_STACK_CHECK", "arithmetic-error", "SIGFPE"),
    0xC0000093: ("STATUS_FLOAT_UNDERFLOW", "arithmetic-error", "SIGFPE"),
    0xC0000094: ("STATUS_INTEGER_DIVIDE_BY_ZERO", "arithmetic-error", "SIGFPE"),
    0xC0000095: ("STATUS_INTEGER_OVERFLOW", "arithmetic-error", "SIGFPE"),
    0xC0000096: ("STATUS_PRIVILEGED_INSTRUCTION", "illegal-instruction", "SIGILL"),
    0xC00000FD: ("STATUS_STACK_OVERFLOW", "stack-overflow", "SIGSEGV"),
    0xC000012D: ("STATUS_COMMITMENT_LIMIT", "out-of-memory", None),
    0xC0000135: ("STATUS_DLL_NOT_FOUND", "load-error", None),
    0xC0000138: ("STATUS_ORDINAL_NOT_FOUND", "load-error", None),
    0xC0000139: ("STATUS_ENTRYPOINT_NOT_FOUND", "load-error", None),
    0xC0000142: ("STATUS_DLL_INIT_FAILED", "load-error", None),
    0xC0000374: ("STATUS_HEAP_CORRUPTION", "heap-corruption", None),
    # Whatever its name says, this is every fail-fast exit, and so the C runtime's abort().
    0xC0000409: ("STATUS_STACK_BUFFER_OVERRUN", "abort", "SIGABRT"),
    0xC0000417: ("STATUS_INVALID_CRUNTIME_PARAMETER", "abort", None),
    0xC000041D: ("STATUS_FATAL_USER_CALLBACK_EXCEPTION", "abort", None),
    0xC0000420: ("STATUS_ASSERTION_FAILURE", "check-failed", None),
    0xC0000602: ("STATUS_FAIL_FAST_EXCEPTION", "abort", None),
    0xC06D007E: ("Missing library of a delayed import", "load-error", None),
    0xC06D007F: ("Missing function of a delayed import", "load-error", None),
    0xE06D7363: ("Uncaught C++ exception", "uncaught-exception", None),
}
_CONTROL_C = 0xC000013A
_SYSTEM_ERRORS = range(0xC0000000, 0xC0001000)


def windows_death(code: int) -> Evidence | None:
    """What an exception code or exit status, signed or not, says. None for an ordinary exit, and for Ctrl-C."""
    status = code + (1 << 32) if code < 0 else code
    if status in _STATUSES:
        name, kind, signal = _STATUSES[status]
    elif status in _SYSTEM_ERRORS and status != _CONTROL_C:
        name, kind, signal = "Windows error status", "unknown", None
    else:
        return None
    return Evidence(kind=kind, signal=signal, message=f"{name} (0x{status:08X})", platform="windows")
