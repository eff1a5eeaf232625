"""The few requests of ptrace that we need. Linux only."""

from __future__ import annotations

import struct
from typing import NamedTuple

from ...process.stdlib import ctypes, os
from . import procfs
from .libc import libc

_CONTINUE, _DETACH = 7, 17
_GET_EVENT_MESSAGE, _GET_SIGNAL_INFO, _GET_REGISTERS = 0x4201, 0x4202, 0x4204
_GENERAL_REGISTERS = 1
_SEIZE, _INTERRUPT, _LISTEN = 0x4206, 0x4207, 0x4208
_FOLLOW_FORK_VFORK_CLONE = 0b1110
_ANY_THREAD = 0x40000000  # __WALL
_SIGNAL_INFO = struct.Struct("iii4xQ")
_SENT_BY_KERNEL = 0x80

#: A new process or thread, which is traced already.
BIRTHS = (1, 2, 3)
#: A stop for job control, for `interrupt`, or at birth.
EVENT_STOP = 128


class Stop(NamedTuple):
    signal: int
    #: 0 when that signal is about to be delivered.
    event: int

    @property
    def pending_signal(self) -> int:
        return 0 if self.event else self.signal


class Origin(NamedTuple):
    """Of the signal that is about to be delivered."""

    #: None when the processor or the kernel raised it.
    sender: int | None
    fault_address: int | None


def seize(tid: int, with_offspring: bool = False) -> bool:
    """False when the thread has gone. Raises PermissionError if it may not be traced."""
    if _request(_SEIZE, tid, _FOLLOW_FORK_VFORK_CLONE if with_offspring else 0):
        return True
    code = ctypes.get_errno()
    if procfs.state(tid) in ("Z", ""):
        return False
    raise OSError(code, os.strerror(code))


def resume(tid: int, signal: int = 0) -> None:
    _request(_CONTINUE, tid, signal)


def stay_stopped(tid: int) -> None:
    """Until SIGCONT, as without a tracer."""
    _request(_LISTEN, tid, 0)


def interrupt(tid: int) -> None:
    _request(_INTERRUPT, tid, 0)


def detach(tid: int, signal: int = 0) -> None:
    _request(_DETACH, tid, signal)


def next_stop(tid: int) -> Stop | None:
    """None while it runs. Raises ChildProcessError once it has ended."""
    found, status = os.waitpid(tid, os.WNOHANG | _ANY_THREAD)
    if found and not os.WIFSTOPPED(status):
        raise ChildProcessError
    return Stop(os.WSTOPSIG(status), status >> 16) if found else None


def newborn(tid: int) -> int:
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
    """In the kernel's order. Empty when the thread has gone."""
    words = (ctypes.c_uint64 * 34)()
    where = (ctypes.c_uint64 * 2)(ctypes.addressof(words), ctypes.sizeof(words))
    return list(words) if _request(_GET_REGISTERS, tid, ctypes.addressof(where), _GENERAL_REGISTERS) else []


def _request(request: int, tid: int, data: int, address: int = 0) -> bool:
    """False when the thread has gone, or may not be traced."""
    return bool(libc.ptrace(request, tid, ctypes.c_void_p(address), ctypes.c_void_p(data)) == 0)
