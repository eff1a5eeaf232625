"""Fatal signals and Windows status codes, as logs spell them.

A log may come from another system, so the `signal` module is no help here.
"""

from __future__ import annotations

import re

from ..evidence import Evidence

# These descriptions name a fault wherever they stand.
_FAULTS = {
    "segmentation fault": "SIGSEGV",
    "segmentation violation": "SIGSEGV",
    "segfault": "SIGSEGV",
    "bus error": "SIGBUS",
    "illegal instruction": "SIGILL",
    "illegal hardware instruction": "SIGILL",
    "floating point exception": "SIGFPE",
    "floating-point exception": "SIGFPE",
}
_DESCRIPTIONS = _FAULTS | {
    "aborted": "SIGABRT",
    "abort": "SIGABRT",
    "abort trap": "SIGABRT",
    "iot instruction": "SIGABRT",
    "trace/breakpoint trap": "SIGTRAP",
    "trace/bpt trap": "SIGTRAP",
    "trace trap": "SIGTRAP",
    "bad system call": "SIGSYS",
    "killed": "SIGKILL",
}
# These are the words of .NET, macOS, the Linux kernel, Paddle and lldb.
_OTHER_WORDS = {
    "accessviolation": "SIGSEGV",
    "exc_bad_access": "SIGSEGV",
    "exc_bad_instruction": "SIGILL",
    "exc_arithmetic": "SIGFPE",
    "exc_breakpoint": "SIGTRAP",
    "general protection": "SIGSEGV",
    "translation fault": "SIGSEGV",
    "permission fault": "SIGSEGV",
    "invalid opcode": "SIGILL",
    "divide error": "SIGFPE",
    "int3": "SIGTRAP",
    "stack segment": "SIGBUS",
    "alignment check": "SIGBUS",
    "process abort signal": "SIGABRT",
    "erroneous arithmetic operation": "SIGFPE",
    "access to an undefined portion of a memory object": "SIGBUS",
    "hit program assert": "SIGABRT",
}
#: The shell prints the C library's descriptions in the user's language.
TRANSLATIONS = {
    **dict.fromkeys(("Speicherzugriffsfehler", "Erreur de segmentation", "Violación de segmento"), "SIGSEGV"),
    **dict.fromkeys(("Falha de segmentação", "Errore di segmentazione", "Ошибка сегментирования"), "SIGSEGV"),
    **dict.fromkeys(("段错误", "세그멘테이션 오류"), "SIGSEGV"),
    **dict.fromkeys(("Abgebrochen", "Abandon", "Abortado", "Annullato", "Аварийный останов"), "SIGABRT"),
    **dict.fromkeys(("已放弃", "中止", "중지됨"), "SIGABRT"),
}
# 7 is SIGEMT on macOS, which never occurs. 10 is left out: it is SIGBUS there, but SIGUSR1 on Linux.
_NUMBERS = {4: "SIGILL", 5: "SIGTRAP", 6: "SIGABRT", 7: "SIGBUS", 8: "SIGFPE", 9: "SIGKILL", 11: "SIGSEGV"}
_FATAL = frozenset(_DESCRIPTIONS.values())
_NUMBERED = r"(?i:signal)(?: number)?[ :=#(]{1,3}(\d{1,2})\b(?![.,]\d|:\d\d|%)"
NAME = r"SIG(?!NAL)[A-Z]{3,4}\b"
_SPELLINGS = tuple(map(re.compile, (rf"\b({NAME})", rf"(?i)\b({'|'.join(_FAULTS)})\b", _NUMBERED)))

#: A program ends itself with one of these signals after its last words.
DELIBERATE = ("SIGABRT", "SIGILL", "SIGTRAP")

#: Each pattern comes with the words by which a line is picked out for it.
NAME_CUES = " ".join(sorted(_FATAL))
DESCRIPTION = "(?i:{})".format(
    "|".join(sorted(_DESCRIPTIONS.keys() - {"segfault"}, key=lambda text: (-len(text), text)))
)
DESCRIPTION_CUES = "fault Fault Bus bus Aborted Abort abort instruction Floating floating trap Bad Killed killed"
MENTION = rf"\b(?:{NAME}|(?i:{'|'.join(_FAULTS)})\b|{_NUMBERED})"
MENTION_CUES = (
    f"{NAME_CUES} fault Fault FAULT violation Violation segfault Segfault SegFault SEGFAULT Bus bus Illegal illegal "
    "Floating floating signal Signal SIGNAL"
)

#: faulthandler prints these names for some exceptions on Windows, and the code for the others.
WINDOWS_EXCEPTIONS = {
    "access violation": 0xC0000005,
    "page error": 0xC0000006,
    "float divide by zero": 0xC000008E,
    "float overflow": 0xC0000091,
    "int divide by zero": 0xC0000094,
    "integer overflow": 0xC0000095,
    "stack overflow": 0xC00000FD,
}
# Each status has a name, a kind, and the signal that the same fault gives on other systems.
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


def windows_status(text: str) -> int:
    """Read a status that is printed by one of its names, in hex with or without 0x, or in decimal."""
    if text.startswith(("EXCEPTION_", "STATUS_")):
        name = "STATUS_" + text.partition("_")[2].replace("INT_", "INTEGER_", 1).replace("FLT_", "FLOAT_", 1)
        return next((status for status, (known, _, _) in _STATUSES.items() if known == name), 0)
    return WINDOWS_EXCEPTIONS.get(text) or int(text, 16 if "x" in text or len(text) <= 8 else 10)


def named(text: str) -> str | None:
    """Return the fatal signal that a name, a number or a description stands for, or that a longer text mentions."""
    if text.isdecimal():
        # A shell adds 128 to the number.
        return _NUMBERS.get(int(text[:4]) % 128)
    if (name := "SIG" + text.removeprefix("SIG")) in _FATAL:
        return name
    if described := _DESCRIPTIONS.get(text.lower()) or _OTHER_WORDS.get(text.lower()) or TRANSLATIONS.get(text):
        return described
    mention = next(filter(None, (spelling.search(text) for spelling in _SPELLINGS)), None)
    return named(mention[1]) if mention and mention[1] != text else None


def windows_death(code: int) -> Evidence | None:
    """Explain an exception code or exit status, signed or not. An ordinary exit and Ctrl-C give None."""
    status = code + (1 << 32) if code < 0 else code
    if status in _STATUSES:
        name, kind, signal = _STATUSES[status]
    elif status in _SYSTEM_ERRORS and status != _CONTROL_C:
        name, kind, signal = "Windows error status", "unknown", None
    else:
        return None
    return Evidence(kind=kind, signal=signal, message=f"{name} (0x{status:08X})", platform="windows")
