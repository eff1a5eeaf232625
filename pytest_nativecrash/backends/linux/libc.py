"""The C library, and the signals that a watched process and its watcher agree on.

A thread is *parked* when it sleeps in our last handler of a fatal signal until the watcher has read its process.
"""

from __future__ import annotations

from functools import partial

from ...process.stdlib import ctypes, os, signal

FAULTS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGABRT)
#: faulthandler does not know the last three, so only the handlers beneath it see them.
CRASH_SIGNALS = (*FAULTS, signal.SIGTRAP, signal.SIGSYS, signal.SIGXCPU)
#: `exit()` raises this.
EXIT_SIGNAL = 46
#: This makes faulthandler print the Python stacks.
DUMP_SIGNAL = 47
#: This interrupts a child that ignores SIGINT, and asks a program whether Python still runs.
SPARE_SIGNAL = 48
#: Only in a parked thread is this signal blocked while the next one is not.
PARK_MARKER = 49

_PR_SET_PDEATHSIG = 1
PR_SET_PTRACER = 0x59616D61

IS_ARM = os.uname().machine == "aarch64"
#: These are the numbers of those system calls.
FUTEX, TGKILL = (98, 131) if IS_ARM else (202, 234)

libc = ctypes.CDLL(None, use_errno=True)


#: Asks the kernel to kill this process when its parent dies.
ask_to_die_with_parent = partial(libc.prctl, _PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))


def die_with_parent() -> None:
    parent = os.getppid()
    ask_to_die_with_parent()
    if os.getppid() != parent:
        os._exit(1)
