"""Arms a process so that it waits for its watcher when it dies. Linux only; docs/how-it-works.md has the reasons."""

from __future__ import annotations

from json import dumps
from multiprocessing import current_process

from ..ipc.child_spec import JOIN, WAKE, Contact
from ..ipc.shared_state import SharedState
from ..ipc.status import Stage, wait_for_watcher
from ..system.debug_log import ignoring
from ..system.descriptor import Descriptor
from ..system.forking import is_our_fork
from ..system.linux import EXIT_SIGNAL, FAULTS, PARK_MARKER, PARKED_SIGNALS, die_with_parent, libc
from ..system.procfs import fatal_signal_blocked, parked_thread, shows_parking
from ..system.stdlib import ctypes, faulthandler, os, signal, socket
from ..system.threads import has_own_threads, thread_count
from . import torch_workers
from .base import Handlers
from .portable import LAST_SIGNALS, dump_at
from .sanitizers import hold_at_sanitizer_exit

_PR_SET_PTRACER = 0x59616D61
_CLOSE_RANGE = 436  # the system call
_SA_ONSTACK = 0x08000000
_DEFAULT, _IGNORE = 0, 1

# After a fault, a thread that no watcher has come for wakes up and goes on dying. A trap does not come again when its
# handler returns, so that thread stays parked however long the watcher is busy.
_SLEEP, _PAUSE = (ctypes.cast(function, ctypes.c_void_p).value for function in (libc.sleep, libc.pause))
_UNCLAIMED = (_DEFAULT, _SLEEP, _PAUSE)
# Any handler that ran in a parked thread would end its wait, and a trap would then be forgotten. So all signals are
# blocked there, but for the fatal ones, the C library's own (32 to 34) and those that the watcher needs.
_OPEN_WHILE_PARKED = {*PARKED_SIGNALS, 32, 33, 34, EXIT_SIGNAL, PARK_MARKER + 1}
_PARK_MASK = sum(1 << number - 1 for number in range(1, 65) if number not in _OPEN_WHILE_PARKED)


class _Action(ctypes.Structure):
    _fields_ = (
        ("handler", ctypes.c_size_t),
        ("mask", ctypes.c_uint64 * 16),
        ("flags", ctypes.c_int),
        ("restorer", ctypes.c_size_t),
    )


class Hold(Handlers):
    """Signal handlers belong to the process, so there is one of these at a time: `Hold.current`."""

    current: Hold | None = None

    def __init__(self, contact: Contact, shared: SharedState | None = None) -> None:
        """A test's subprocess has no shared state, and does not park: it is to die promptly, of its true signal."""
        self.contact, self._shared = contact, shared
        self._socket = Descriptor(self._connect)
        # Parking that the watcher cannot see would swallow the signal. The Python stack then goes to a file.
        self._dump_file = shared.appender("faulthandler") if shared and not shows_parking() else None
        previous, Hold.current = Hold.current, self
        self.arm()
        libc.prctl(_PR_SET_PTRACER, ctypes.c_ulong(contact.pid), 0, 0, 0)
        current_process()._config["nativecrash"] = _Token(contact)  # type: ignore[attr-defined]
        if previous:
            previous._socket.close()
        else:
            self.catch_exit()
            hold_at_sanitizer_exit()
            os.register_at_fork(after_in_child=_arm_forked_subprocess, after_in_parent=_note_fork)

    def arm(self) -> None:
        """Puts faulthandler over parking, except on signals that a runtime such as the JVM has taken."""
        before = {number: _action_of(number) for number in FAULTS}
        faulthandler.disable()
        parks = self._shared and not self._dump_file
        for number in PARKED_SIGNALS:
            if _action_of(number).handler in _UNCLAIMED:
                park = _Action(_SLEEP if number in FAULTS else _PAUSE, (_PARK_MASK,), _SA_ONSTACK)
                _set_action(number, park if parks else _Action())
        if self._dump_file:
            dump_at(LAST_SIGNALS, self._dump_file.number)
        faulthandler.enable(self._socket.number)
        for number, action in before.items():
            if action.handler not in (*_UNCLAIMED, _action_of(number).handler):
                _set_action(number, action)
        if _action_of(EXIT_SIGNAL).handler == _DEFAULT:
            # A normal shutdown unregisters faulthandler before `exit()` raises the signal.
            _set_action(EXIT_SIGNAL, _Action(_IGNORE))
        faulthandler.register(EXIT_SIGNAL, self._socket.number)
        if _action_of(signal.SIGTERM).handler in (_DEFAULT, _action_of(EXIT_SIGNAL).handler):
            self._catch_termination()

    def reclaim(self) -> None:
        if faulthandler.is_enabled():
            faulthandler.enable(self._socket.number)

    def wait_if_dying(self) -> None:
        pid = os.getpid()
        wait_for_watcher(lambda: thread_count() == 1 or not parked_thread(pid))
        if thread_count() > 1 and (thread := parked_thread(pid)):  # No watcher has come, so it dies unread.
            number = signal.Signals[fatal_signal_blocked(thread) or "SIGABRT"]
            _set_action(number, _Action())
            os.kill(pid, number)

    def catch_exit(self) -> None:
        """Exit handlers run last to first, so calling this again gets ahead of libraries loaded since."""
        libc["__cxa_atexit"](libc["raise"], ctypes.c_void_p(EXIT_SIGNAL), None)

    def check(self) -> None:
        die_with_parent()  # The kernel forgets this when a test changes the process's user.
        if not self._socket.is_intact():
            self._socket.reopen()
            if self._dump_file and not self._dump_file.is_intact():
                self._dump_file.reopen()
            self.arm()
        elif _action_of(signal.SIGTERM).handler == _DEFAULT:  # as Python leaves it after a handler of its own
            self._catch_termination()

    def join(self, shared: SharedState) -> None:
        """Introduces this process, and waits until the watcher has taken it on or attached gdb."""
        shared.progress.exit_address = ctypes.cast(libc["_exit"], ctypes.c_void_p).value
        self._socket.write(JOIN + dumps(shared.address).encode())
        wait_for_watcher(lambda: shared.oversight.admitted)

    def wake_watcher(self) -> None:
        with ignoring(OSError):
            self._socket.write(WAKE)

    def take_leave(self) -> None:
        """Freeing a process's memory takes longer than a short test, and the watcher need not wait for it.

        The descriptors are closed first, since the next test may want the same port or lock.
        """
        if self._shared and thread_count() == 1 and self._socket.is_intact():
            own = self._socket.number
            ranges = (0, own - 1), (own + 1, 2**31 - 1)
            if not any(libc.syscall(_CLOSE_RANGE, *map(ctypes.c_long, (*ends, 0))) for ends in ranges):
                self._shared.progress.stage = Stage.LEFT
                with ignoring(OSError):
                    os.write(own, WAKE)

    def _catch_termination(self) -> None:
        """A job is often ended as a group. The process still dies of SIGTERM, once the watcher has let it."""
        faulthandler.unregister(signal.SIGTERM)
        faulthandler.register(signal.SIGTERM, self._socket.number, all_threads=False, chain=True)

    def _connect(self) -> int:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
            sender.setblocking(True)
            # With the smallest buffer, faulthandler blocks after a few writes.
            sender.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1)
            with ignoring(OSError):  # No watcher in reach: writes fail, and the process just dies.
                sender.connect(self.contact.address)
            return sender.detach()


class _Token:
    """multiprocessing pickles this for each spawned process, and unpickling it arms that process."""

    def __init__(self, contact: Contact) -> None:
        self._contact = contact

    def __reduce__(self) -> tuple[object, ...]:
        return _arm_spawned_subprocess, (*self._contact, torch_workers.is_starting_worker())


def _arm_spawned_subprocess(address: str, pid: int, is_torch_worker: bool) -> _Token:
    contact = Contact(address, pid)
    if Hold.current is None:
        _arm_subprocess(contact, is_torch_worker)
    return _Token(contact)


def _arm_forked_subprocess() -> None:
    if Hold.current and not is_our_fork():
        _arm_subprocess(Hold.current.contact, torch_workers.is_starting_worker())


def _arm_subprocess(contact: Contact, is_torch_worker: bool) -> None:
    with ignoring(OSError):
        hold = Hold(contact)
        if is_torch_worker:
            torch_workers.stay_on_top(hold._socket.number)


def _note_fork() -> None:
    if Hold.current and Hold.current._shared and not is_our_fork():
        Hold.current._shared.progress.forked_with_threads = has_own_threads()


def _action_of(number: int) -> _Action:
    action = _Action()
    libc.sigaction(number, None, ctypes.byref(action))
    return action


def _set_action(number: int, action: _Action) -> None:
    libc.sigaction(number, ctypes.byref(action), None)
