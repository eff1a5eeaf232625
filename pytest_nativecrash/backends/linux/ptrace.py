"""The requests of ptrace that the tracer and the unwinder need, for x86-64 and AArch64."""

from __future__ import annotations

import struct
from typing import NamedTuple

from ...process.debug_log import ignoring
from ...process.stdlib import ctypes, os, signal, time
from . import procfs
from .libc import IS_ARM, PR_SET_PTRACER, libc

_POKE_USER, _CONTINUE, _DETACH, _UNTIL_SYSTEM_CALL = 6, 7, 17, 24
_GET_EVENT_MESSAGE, _GET_SIGNAL_INFO, _GET_REGISTERS, _SET_REGISTERS = 0x4201, 0x4202, 0x4204, 0x4205
_SEIZE, _INTERRUPT, _LISTEN = 0x4206, 0x4207, 0x4208
_GENERAL_REGISTERS, _ARM_BREAKPOINT_REGISTERS = 1, 0x402
#: This is the offset of `u_debugreg` in x86-64's `struct user`.
_X86_DEBUG_REGISTERS = 848
#: An AArch64 breakpoint with this control word is enabled, in user mode, on an instruction of four bytes.
_ARM_BREAK_ON_INSTRUCTION = 0b1111_00_10_1
_ANY_THREAD = 0x40000000  # This is __WALL.
_SIGNAL_INFO = struct.Struct("iii4xQ")
_SENT_BY_KERNEL = 0x80
_SYSTEM_CALL_STOP = signal.SIGTRAP | 0x80
# The call that a thread is made to run cannot block, so only a machine under great load comes near this.
_STOP_SECONDS = 30

# These are places in the kernel's order of the registers.
PROGRAM_COUNTER, STACK_POINTER = (32, 31) if IS_ARM else (16, 19)
#: This register has the number of the system call that the thread is in.
SYSTEM_CALL = 8 if IS_ARM else 15
_X86_RESULT, _X86_SECOND_ARGUMENT, _X86_FIRST_ARGUMENT, _X86_CODE_SEGMENT = 10, 13, 14, 17
_X86_64_BIT_CODE = 0x33
_PRCTL = 167 if IS_ARM else 157
_SYSTEM_CALL_INSTRUCTION = bytes.fromhex("010000d4" if IS_ARM else "0f05")

EVENT_FORK, EVENT_VFORK, EVENT_CLONE, EVENT_EXEC, EVENT_EXIT = 1, 2, 3, 4, 6
#: A thread stops with this event for job control, after `interrupt`, and when it is new.
EVENT_STOP = 128


class Stop(NamedTuple):
    signal: int
    #: This is 0 when that signal is about to be delivered.
    event: int

    @property
    def pending_signal(self) -> int:
        return 0 if self.event else self.signal


class Origin(NamedTuple):
    """Where the signal comes from that is about to be delivered."""

    #: This is None when the processor or the kernel raised the signal.
    sender: int | None
    fault_address: int | None


def seize(tid: int, events: tuple[int, ...] = ()) -> bool:
    """Trace a thread without stopping it, and return False if it has gone. A refusal raises PermissionError."""
    # The option for each event is the bit of its number. Bit 0 marks the stops at system calls.
    if _request(_SEIZE, tid, sum(1 << event for event in events) | 1):
        return True
    code = ctypes.get_errno()
    if procfs.state(tid) in ("Z", "X", ""):
        return False
    raise OSError(code, os.strerror(code))


def resume(tid: int, signal: int = 0) -> None:
    _request(_CONTINUE, tid, signal)


def stay_stopped(tid: int) -> None:
    """Leave the thread stopped until SIGCONT, as it would be without a tracer."""
    _request(_LISTEN, tid, 0)


def interrupt(tid: int) -> bool:
    """Make the thread stop soon. Return False if this process does not trace it."""
    return _request(_INTERRUPT, tid, 0)


def detach(tid: int, signal: int = 0) -> None:
    _request(_DETACH, tid, signal)


def next_stop(tid: int) -> Stop | None:
    """Return None while the thread runs, and raise ChildProcessError once it has ended."""
    found, stop = next_change(tid)
    if found and stop is None:
        raise ChildProcessError
    return stop


def next_change(tid: int = -1) -> tuple[int, Stop | None]:
    """Return a thread and its stop, which is None if it has ended. The thread is 0 if nothing has happened."""
    found, status = os.waitpid(tid, os.WNOHANG | _ANY_THREAD)
    return found, Stop(os.WSTOPSIG(status), status >> 16) if found and os.WIFSTOPPED(status) else None


def wait_for_stop(tid: int, deadline: float) -> Stop | None:
    """Return None if the thread ends, or has not stopped by that time.monotonic()."""
    with ignoring(ChildProcessError):
        while not (stop := next_stop(tid)) and time.monotonic() < deadline:
            time.sleep(0.0001)
        return stop
    return None


def event_message(tid: int) -> int:
    """Return the id of the new thread at a fork or clone, and the wait status at an exit."""
    message = ctypes.c_ulong()
    _request(_GET_EVENT_MESSAGE, tid, ctypes.addressof(message))
    return message.value


def origin(tid: int) -> Origin:
    info = ctypes.create_string_buffer(128)
    _request(_GET_SIGNAL_INFO, tid, ctypes.addressof(info))
    _, _, code, value = _SIGNAL_INFO.unpack_from(info)
    if code <= 0:
        return Origin(value & 0xFFFFFFFF, None)
    return Origin(None, value if code < _SENT_BY_KERNEL else None)


def registers(tid: int) -> list[int]:
    """Return the general registers in the kernel's order, or none if the thread has gone."""
    words = (ctypes.c_uint64 * 34)()
    return list(words) if _transfer(_GET_REGISTERS, tid, _GENERAL_REGISTERS, words) else []


def set_breakpoint(tid: int, address: int) -> None:
    """Set the thread's hardware breakpoint, or clear it with 0. It changes no memory, and no fork inherits it."""
    if IS_ARM:
        _set_words(tid, _ARM_BREAKPOINT_REGISTERS, [0, address, _ARM_BREAK_ON_INSTRUCTION if address else 0])
    else:
        _request(_POKE_USER, tid, address, _X86_DEBUG_REGISTERS)
        _request(_POKE_USER, tid, int(bool(address)), _X86_DEBUG_REGISTERS + 7 * 8)


def only_ancestors_may_trace() -> bool:
    """Tell whether Yama's scope is 1, as it is on Ubuntu."""
    return procfs.read("/proc/sys/kernel/yama/ptrace_scope").strip() == "1"


def open_to_helpers(pid: int) -> None:
    """Let the unwinder and gdb, which are our children, read a stopped descendant of ours under Yama."""
    with ignoring(OSError):
        if procfs.state(pid) == "T" and seize(pid):
            try:
                if wait_for_stop(pid, time.monotonic() + _STOP_SECONDS):
                    declare_tracer(pid, os.getpid())
            finally:
                detach(pid)


def declare_tracer(tid: int, tracer: int) -> None:
    """Make a thread that stands at EVENT_STOP call `prctl(PR_SET_PTRACER, tracer)`, and put it back as it was.

    Only a process itself can make that call, and its children do not inherit the permission.
    """
    saved, instruction = registers(tid), _system_call_instruction(tid)
    # A seccomp filter of its own might kill the process for a call that it never makes by itself.
    fields = ("Seccomp", "Seccomp_filters")
    is_confined = any(procfs.status_field(tid, name) != procfs.status_field(os.getpid(), name) for name in fields)
    if not (saved and instruction) or is_confined or not (IS_ARM or saved[_X86_CODE_SEGMENT] == _X86_64_BIT_CODE):
        return
    call = {0: PR_SET_PTRACER, 1: tracer, SYSTEM_CALL: _PRCTL}
    if not IS_ARM:  # With -1 as its present call, the kernel does not restart the one that the thread was in.
        call = {_X86_FIRST_ARGUMENT: PR_SET_PTRACER, _X86_SECOND_ARGUMENT: tracer, _X86_RESULT: _PRCTL, SYSTEM_CALL: -1}
    call[PROGRAM_COUNTER] = instruction
    _set_words(tid, _GENERAL_REGISTERS, [call.get(place, word) for place, word in enumerate(saved)])
    postponed: list[int] = []
    deadline, stops_left = time.monotonic() + _STOP_SECONDS, 2  # It stops on its way into the call, and out of it.
    while stops_left and _request(_UNTIL_SYSTEM_CALL, tid, 0) and (stop := wait_for_stop(tid, deadline)):
        if stop.signal == _SYSTEM_CALL_STOP:
            stops_left -= 1
        elif stop.pending_signal:
            postponed.append(stop.pending_signal)
    # The kernel restarts an interrupted system call only on its way out of a stop such as the first.
    interrupt(tid)
    resume(tid)
    wait_for_stop(tid, time.monotonic() + _STOP_SECONDS)
    _set_words(tid, _GENERAL_REGISTERS, saved)
    for number in postponed:
        procfs.send(tid, number)


def _system_call_instruction(tid: int) -> int | None:
    """Find such an instruction in the code that the kernel maps into every process."""
    for mapping in procfs.mappings(tid):
        if mapping.path == "[vdso]":
            offset = procfs.read_memory(tid, mapping.start, mapping.end - mapping.start).find(_SYSTEM_CALL_INSTRUCTION)
            return mapping.start + offset if offset > 0 and not (IS_ARM and offset % 4) else None
    return None


def _set_words(tid: int, register_set: int, words: list[int]) -> None:
    _transfer(_SET_REGISTERS, tid, register_set, (ctypes.c_uint64 * len(words))(*words))


def _transfer(request: int, tid: int, register_set: int, words: ctypes.Array[ctypes.c_uint64]) -> bool:
    where = (ctypes.c_uint64 * 2)(ctypes.addressof(words), ctypes.sizeof(words))
    return _request(request, tid, ctypes.addressof(where), register_set)


def _request(request: int, tid: int, data: int, address: int = 0) -> bool:
    """Return False if the thread has gone, or may not be traced."""
    return bool(libc.ptrace(request, tid, ctypes.c_void_p(address), ctypes.c_void_p(data)) == 0)
