"""Fatal signals as logs spell them. The log may come from another system, so `signal` is no help."""

from __future__ import annotations

BY_DESCRIPTION = {
    "segmentation fault": "SIGSEGV",
    "bus error": "SIGBUS",
    "aborted": "SIGABRT",
    "abort": "SIGABRT",
    "abort trap": "SIGABRT",
    "iot instruction": "SIGABRT",
    "illegal instruction": "SIGILL",
    "illegal hardware instruction": "SIGILL",
    "floating point exception": "SIGFPE",
    "floating-point exception": "SIGFPE",
    "trace/breakpoint trap": "SIGTRAP",
    "trace/bpt trap": "SIGTRAP",
    "trace trap": "SIGTRAP",
    "bad system call": "SIGSYS",
    "killed": "SIGKILL",
}
# 7 and 10 are left out: each is SIGBUS on only one of Linux and macOS.
BY_NUMBER = {4: "SIGILL", 5: "SIGTRAP", 6: "SIGABRT", 8: "SIGFPE", 9: "SIGKILL", 11: "SIGSEGV"}
BY_MACH_EXCEPTION = {
    "EXC_BAD_ACCESS": "SIGSEGV",
    "EXC_BAD_INSTRUCTION": "SIGILL",
    "EXC_ARITHMETIC": "SIGFPE",
    "EXC_BREAKPOINT": "SIGTRAP",
}
FATAL = frozenset(BY_DESCRIPTION.values())
NAME_CUES = " ".join(sorted(FATAL))

#: Pattern and cues for any description.
DESCRIPTION = "(?i:{})".format("|".join(sorted(BY_DESCRIPTION, key=len, reverse=True)))
DESCRIPTION_CUES = "fault Fault Bus bus Aborted Abort abort instruction Floating floating trap Bad Killed killed"


def named(text: str) -> str | None:
    """The fatal signal that a name, a number or a description stands for."""
    if text.isdecimal():
        return BY_NUMBER.get(int(text[:4]))
    name = "SIG" + text.removeprefix("SIG")
    return name if name in FATAL else BY_DESCRIPTION.get(text.lower())
