"""Arms a process so that it waits for its watcher when it dies. docs/how-it-works.md has the reasons.

faulthandler *holds* the process, since its writes block until the watcher has come. Beneath it lies a handler that
keeps any other thread that faults from ending the process. Where a library has replaced these handlers, the process
asks to be traced.
"""

from __future__ import annotations

import functools
import importlib
import sys
from multiprocessing import current_process
from typing import Any

from ...backend import Handlers, backend
from ...process.channel import WATCHER_SECONDS, Contact, Join, TraceWorker, ask
from ...process.debug_log import ignoring
from ...process.files import Descriptor
from ...process.forking import callers, has_own_threads, is_our_fork
from ...process.shared_state import SharedState
from ...process.status import Stage
from ...process.stdlib import ctypes, faulthandler, os, signal, socket, time
from ..portable.handlers import LAST_SIGNALS, dump_at, handler_of
from .boot import nativecrash_machine_code as machine_code
from .dumps import WAKE
from .libc import (
    CRASH_SIGNALS,
    DUMP_SIGNAL,
    EXIT_SIGNAL,
    FAULTS,
    PARK_MARKER,
    PR_SET_PTRACER,
    ask_to_die_with_parent,
    libc,
)
from .procfs import fatal_signal_blocked, parked_thread, shows_parking

_CLOSE_RANGE = 436  # This is the number of that system call.
_SA_ONSTACK, _SA_RESTART = 0x08000000, 0x10000000
_DEFAULT, _IGNORE = 0, 1
_WORKER_SECONDS = 10
# Only a preloaded runtime is found, as ASan's and TSan's must be.
_HAS_SANITIZER = hasattr(libc, "__sanitizer_set_death_callback")

# After a fault, a thread that no watcher has come for wakes up and goes on dying. A trap does not come again when its
# handler returns, so that thread stays parked however long the watcher is busy.
_SLEEP, _PAUSE = (ctypes.cast(function, ctypes.c_void_p).value for function in (libc.sleep, libc.pause))
# A handler's pages are never freed, and a process arms itself again and again with the same socket.
_waiting_handler = functools.cache(machine_code.waiting_handler)
# Any handler that ran in a parked thread would end its wait, and a trap would then be forgotten. So all signals are
# blocked there, but for the fatal ones, the C library's own (32 to 34) and those that the watcher needs.
_OPEN_WHILE_PARKED = {*CRASH_SIGNALS, 32, 33, 34, EXIT_SIGNAL, DUMP_SIGNAL, PARK_MARKER + 1}
_PARK_MASK = sum(1 << number - 1 for number in range(1, 65) if number not in _OPEN_WHILE_PARKED)


class _Action(ctypes.Structure):
    _fields_ = (
        ("handler", ctypes.c_size_t),
        ("mask", ctypes.c_uint64 * 16),
        ("flags", ctypes.c_int),
        ("restorer", ctypes.c_size_t),
    )


class Hold(Handlers):
    """Installs the handlers. They belong to the whole process, so only `Hold.current` is in force."""

    current: Hold | None = None
    waits_for_watcher = True

    def __init__(self, contact: Contact, shared: SharedState | None = None) -> None:
        """Arm this process. A test's subprocess has no shared state."""
        self.contact, self._shared, self._pid = contact, shared, os.getpid()
        self._socket = Descriptor(self._connect)
        # Parking that the watcher cannot see would swallow the signal. The Python stack then goes to a file.
        self._dump_file = shared.appender("faulthandler") if shared and not shows_parking() else None
        # A sanitizer takes the fault signals too, and prints the stack itself. Any other fork than a worker's may be
        # about to execute a setuid program, which would get no privileges under a tracer.
        self._looks_for_handlers = not _HAS_SANITIZER and bool(shared or _is_called_from("multiprocessing."))
        previous, Hold.current = Hold.current, self
        self.arm()
        libc.prctl(PR_SET_PTRACER, ctypes.c_ulong(contact.pid), 0, 0, 0)
        current_process()._config["nativecrash"] = _Token(contact)  # type: ignore[attr-defined]
        if previous:
            previous._socket.close()
        else:
            self.catch_exit()
            _hold_at_sanitizer_exit()
            _check_after_imports()
            os.register_at_fork(after_in_child=_arm_forked_subprocess, after_in_parent=_note_fork)
        self._ask_for_tracer(again=bool(shared and shared.watcher.traces))

    def arm(self) -> None:
        """Put faulthandler over our last handler, except on signals that a runtime such as the JVM has taken."""
        before = {number: _action_of(number) for number in FAULTS}
        faulthandler.disable()
        last = self._last_actions()
        _set_unclaimed(last)
        if self._dump_file:
            dump_at(LAST_SIGNALS, self._dump_file.number)
        faulthandler.enable(self._socket.number)
        self._own_handlers = {_action_of(signal.SIGSEGV).handler, *(action.handler for action in last.values())}
        for number, action in before.items():
            if _is_claimed(action) and action.handler != _action_of(number).handler:
                _set_action(number, action)
        self._take_own_signals()
        if _action_of(signal.SIGTERM).handler in (_DEFAULT, _action_of(DUMP_SIGNAL).handler):
            self._catch_termination()

    def disarm(self) -> None:
        faulthandler.disable()
        faulthandler.unregister(EXIT_SIGNAL)
        faulthandler.unregister(DUMP_SIGNAL)
        _set_unclaimed({})

    def cancel_timed_dump(self) -> None:
        faulthandler.cancel_dump_traceback_later()

    def reclaim(self) -> None:
        if faulthandler.is_enabled():
            faulthandler.enable(self._socket.number)

    def wait_if_dying(self) -> None:
        pid = os.getpid()
        deadline = time.monotonic() + WATCHER_SECONDS
        while backend.thread_count() > 1 and parked_thread(pid) and time.monotonic() < deadline:
            time.sleep(0.05)
        if backend.thread_count() > 1 and (thread := parked_thread(pid)):  # No watcher has come, so it dies unread.
            number = signal.Signals[fatal_signal_blocked(thread) or "SIGABRT"]
            _set_action(number, _Action())
            os.kill(pid, number)

    def catch_exit(self) -> None:
        """Register our exit handler again. The last one to be registered runs first."""
        libc["__cxa_atexit"](libc["raise"], ctypes.c_void_p(EXIT_SIGNAL), None)

    def check(self) -> None:
        if backend.may_change_user:
            ask_to_die_with_parent()  # The kernel forgets this when a test changes the process's user.
        if not self._socket.is_intact():
            self._socket.reopen()
            if self._dump_file and not self._dump_file.is_intact():
                self._dump_file.reopen()
            self.arm()
        elif not handler_of(signal.SIGTERM):  # Python leaves it so after its own handler.
            self._catch_termination()
        # The tracer may have stepped aside for a debugger that the last test started.
        self._ask_for_tracer(again=bool(self._shared and self._shared.watcher.why_untraced))

    def before_exit(self) -> None:
        """Tell the watcher not to wait, since freeing a process's memory takes longer than a short test.

        The descriptors are closed first, since the next test may want the same port or lock.
        """
        if self._shared and backend.thread_count() == 1 and self._socket.is_intact():
            _set_action(signal.SIGTERM, _Action(_IGNORE))  # No watcher would come for a process that waited in it.
            own = self._socket.number
            ranges = (0, own - 1), (own + 1, 2**31 - 1)
            if not any(libc.syscall(_CLOSE_RANGE, *map(ctypes.c_long, (*ends, 0))) for ends in ranges):
                self._shared.progress.stage = Stage.LEFT
                with ignoring(OSError):
                    os.write(own, WAKE)

    def _take_own_signals(self) -> None:
        for number in (EXIT_SIGNAL, DUMP_SIGNAL):
            if _action_of(number).handler == _DEFAULT:
                # A normal shutdown unregisters faulthandler, which puts this back before `exit()` raises its signal.
                _set_action(number, _Action(_IGNORE))
            faulthandler.register(number, self._socket.number)
        # A dump could fault on the frames of a running thread, and so change the exit status. It stays where /proc
        # does not show which thread waits.
        if shows_parking():
            with ignoring(OSError):
                _set_action(EXIT_SIGNAL, _Action(_waiting_handler(self._socket.number, False), flags=_SA_RESTART))

    def _last_actions(self) -> dict[int, _Action]:
        """Give the action that is to lie beneath faulthandler's, for each fatal signal that needs one.

        A parked process must be killed by its watcher. A subprocess is to die of its own signal, even if no watcher is
        left, so its threads wait in writes instead.
        """
        if self._shared:
            parked = () if self._dump_file else CRASH_SIGNALS
            return {one: _Action(_SLEEP if one in FAULTS else _PAUSE, (_PARK_MASK,), _SA_ONSTACK) for one in parked}
        with ignoring(OSError):
            handler = _waiting_handler(self._socket.number)
            return dict.fromkeys(CRASH_SIGNALS, _Action(handler, flags=_SA_ONSTACK | _SA_RESTART))
        return {}

    def _ask_for_tracer(self, again: bool = False) -> None:
        """Wait until this process is traced, if a library has newly taken a fault signal, or if `again` says so."""
        if self._looks_for_handlers and not self._own_handlers.issuperset(map(handler_of, FAULTS)):
            if os.getpid() != self._pid:  # Native code has forked this process.
                return
            self._looks_for_handlers, again = False, True
            if self._shared:
                self._shared.progress.has_foreign_handler = True
        if again and self._shared:
            ask(self.contact, Join(self._pid, self._shared.address))
        elif again:  # A worker may outlive its test, and the watcher's attention.
            ask(self.contact, TraceWorker(self._pid), _WORKER_SECONDS)

    def _catch_termination(self) -> None:
        """Hold the process at SIGTERM, since a job is often ended as a group. It still dies of that signal."""
        faulthandler.unregister(signal.SIGTERM)
        faulthandler.register(signal.SIGTERM, self._socket.number, all_threads=False, chain=True)

    def _connect(self) -> int:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
            sender.setblocking(True)
            # With the smallest buffer, faulthandler blocks after a few writes.
            sender.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1)
            with ignoring(Exception):  # With no watcher in reach, the writes fail and the process just dies.
                sender.connect(self.contact.dumps or "")
            return sender.detach()


class _Token:
    """multiprocessing pickles this for each spawned process, and unpickling it arms that process."""

    def __init__(self, contact: Contact) -> None:
        self._contact = contact

    def __reduce__(self) -> tuple[object, ...]:
        return _arm_spawned_subprocess, (self._contact, _is_starting_torch_worker())


def _arm_spawned_subprocess(contact: Contact, is_torch_worker: bool) -> _Token:
    if Hold.current is None:
        _arm_subprocess(contact, is_torch_worker)
    return _Token(contact)


def _arm_forked_subprocess() -> None:
    if Hold.current and not is_our_fork():
        _arm_subprocess(Hold.current.contact, _is_starting_torch_worker())


def _arm_subprocess(contact: Contact, is_torch_worker: bool) -> None:
    with ignoring(OSError):
        hold = Hold(contact)
        if is_torch_worker:
            _stay_above_torch(hold._socket.number)


def _note_fork() -> None:
    if Hold.current and Hold.current._shared and not is_our_fork():
        Hold.current._shared.progress.forked_with_threads = has_own_threads()


def _check_after_imports() -> None:
    """Look at the handlers after each import, which is when most libraries install theirs.

    The method that is wrapped returns at once, so no stack of an import shows a frame of ours.
    """
    lock: Any = getattr(sys.modules.get("_frozen_importlib"), "_ModuleLockManager", None)
    if not (release := getattr(lock, "__exit__", None)):
        return

    def release_and_check(*arguments: object) -> None:
        release(*arguments)
        if Hold.current and not sys.is_finalizing():
            with ignoring(Exception):  # No fault of ours may reach the test.
                Hold.current._ask_for_tracer()

    lock.__exit__ = release_and_check


def _set_unclaimed(actions: dict[int, _Action]) -> None:
    """Give each fatal signal that no library has taken its action from those, or else its default action."""
    for number in CRASH_SIGNALS:
        if not _is_claimed(_action_of(number)):
            _set_action(number, actions.get(number, _Action()))


def _is_claimed(action: _Action) -> bool:
    return action.handler not in (_DEFAULT, _SLEEP, _PAUSE) and not machine_code.is_waiting_handler(action.handler)


def _action_of(number: int) -> _Action:
    action = _Action()
    libc.sigaction(number, None, ctypes.byref(action))
    return action


def _set_action(number: int, action: _Action) -> None:
    libc.sigaction(number, ctypes.byref(action), None)


def _hold_at_sanitizer_exit() -> None:
    """Have the process held as at `exit()` when a sanitizer ends it, which it does with a bare system call."""
    if _HAS_SANITIZER:
        with ignoring(OSError):
            libc["__sanitizer_set_death_callback"](ctypes.c_void_p(machine_code.exit_callback(EXIT_SIGNAL)))


def _is_starting_torch_worker() -> bool:
    return _is_called_from("torch.utils.data.dataloader")


def _is_called_from(module: str) -> bool:
    return any(str(frame.f_globals.get("__name__")).startswith(module) for frame in callers())


def _stay_above_torch(descriptor: int) -> None:
    """Keep faulthandler on top in a DataLoader worker, whose own handlers end it without calling earlier ones."""
    try:
        module: Any = importlib.import_module("torch.utils.data._utils.signal_handling")
        install = module._set_worker_signal_handlers
    except (ImportError, AttributeError):
        return

    def install_beneath() -> None:
        faulthandler.disable()
        install()
        faulthandler.enable(descriptor)

    module._set_worker_signal_handlers = install_beneath
