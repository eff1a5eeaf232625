"""The tracer: a helper process that follows processes with ptrace, and stops each one at its death.

It is a process of its own so that no traced thread waits while the watcher is busy. Runtimes such as the JVM handle
faults in their normal work, so it lets every handler run, and judges only a signal that kills, or the exit.
"""

from __future__ import annotations

import collections
import functools
import struct
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...process.debug_log import ignoring
from ...process.shared_state import Address, SharedState
from ...process.status import Phase
from ...process.stdlib import ctypes, open, os, pickle, select, signal, socket, time
from . import procfs, ptrace
from .libc import CRASH_SIGNALS, FAULTS, IS_ARM, TGKILL, libc
from .ptrace import PROGRAM_COUNTER, STACK_POINTER, SYSTEM_CALL, Stop

_STOPPING = (signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
# Python ends by SIGINT after a KeyboardInterrupt, which is no crash. The others end no process.
_NO_DEATH = (signal.SIGINT, signal.SIGCHLD, signal.SIGCONT, signal.SIGURG, signal.SIGWINCH, *_STOPPING)
# These are the system calls `exit`, which ends one thread, `exit_group`, `kill` and `tkill`.
_EXIT_THREAD, _EXIT_PROCESS, _KILL, _TKILL = (93, 94, 129, 130) if IS_ARM else (60, 231, 62, 200)
_THREAD_EVENTS = (ptrace.EVENT_CLONE, ptrace.EVENT_EXEC, ptrace.EVENT_EXIT)
_FORK_EVENTS = (ptrace.EVENT_FORK, ptrace.EVENT_VFORK)
# A thread may be in a system call that nothing interrupts.
_STOP_SECONDS = 2
_STOPS_BETWEEN_REQUESTS = 100
_FAULTS_KEPT_PER_THREAD = 4
_HANDLER_STACK = 1 << 18
# The names of a program's dynamic symbols lie near the start of its file.
_SYMBOL_BYTES = 1 << 22
_LENGTH = struct.Struct("I")


class Trace(NamedTuple):
    """Asks to trace a watched process, or a worker of its."""

    pid: int
    #: These are the watched process and its state.
    owner: int
    shared: Address
    #: The user has asked for tracing, so the processes that it starts are traced too.
    is_asked_for: bool = False
    is_script: bool = False
    #: Stop it before `_exit`, for gdb, which cannot attach once the exit has begun.
    stops_before_exit: bool = False


class Release(NamedTuple):
    """Asks to detach from one process, or from all."""

    pid: int | None


#: Each entry has the program counter, the stack pointer and the signal's name, as the unwinder takes them.
FaultPlaces = tuple[tuple[int, int, str], ...]


class Reply(NamedTuple):
    #: This says why the process is not traced.
    refusal: str | None = None
    #: These are of the process that has been released.
    handled_faults: FaultPlaces = ()


class HandledFault(NamedTuple):
    """A fault signal that went to a handler."""

    signal: int
    fault_address: int | None
    program_counter: int
    stack_pointer: int

    @property
    def place(self) -> tuple[int, int]:
        return self.stack_pointer, self.program_counter


class Dying(NamedTuple):
    """Tells of a process that is stopped at its death."""

    pid: int
    #: This is the watched process that it is, or descends from.
    owner: int
    thread: int
    #: This is 0 for an exit.
    signal: int
    handled_faults: FaultPlaces
    fault_address: int | None = None
    stack_pointer: int | None = None
    #: With these, the exit has begun, and goes on at `Release`. Without, the process is traced no longer, and waits
    #: for its signal and SIGCONT.
    registers: dict[int, list[int]] | None = None
    #: The exit is a death only if the stack shows that a handler of a fault has called it.
    may_be_ordinary: bool = False

    @property
    def signal_name(self) -> str:
        return _name_of(self.signal)


@dataclass
class _Process:
    pid: int
    #: These are of the watched process that it is, or descends from.
    order: Trace
    shared: SharedState
    exit_address: int = 0
    #: The thread with the latest fault comes last.
    handled: dict[int, collections.deque[HandledFault]] = field(default_factory=dict)
    #: These threads have stopped, and have not been let go on.
    stops: dict[int, Stop] = field(default_factory=dict)

    @property
    def is_watched(self) -> bool:
        return self.pid == self.order.owner

    @property
    def may_exit(self) -> bool:
        progress = self.shared.progress
        if not self.is_watched or progress.means_to_exit:
            return True
        return self.order.is_script and (progress.phase == Phase.EXIT or not self.order.is_asked_for)

    @property
    def fault_places(self) -> FaultPlaces:
        faults = (fault for of_thread in self.handled.values() for fault in of_thread)
        return tuple((fault.program_counter, fault.stack_pointer, _name_of(fault.signal)) for fault in faults)

    def dying(self, thread: int, number: int, **details: Any) -> Dying:
        return Dying(self.pid, self.order.owner, thread, number, self.fault_places, **details)

    def dying_of_handled(self, number: int) -> Dying | None:
        """Blame a thread that has had this fault, and has not got past it. All threads must have stopped."""
        for tid, faults in reversed(self.handled.items()):
            if (last := faults[-1]).signal == number and _may_be_at(last, tid):
                return self.dying(tid, number, fault_address=last.fault_address, stack_pointer=last.stack_pointer)
        return None


class Tracer:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._processes: dict[int, _Process] = {}
        self._threads: dict[int, _Process] = {}
        self._declares_tracer = ptrace.only_ancestors_may_trace()

    def answer(self, request: Trace | Release) -> None:
        reply = Reply()
        if isinstance(request, Trace):
            reply = Reply(self._trace(request))
        else:
            for process in [one for one in self._processes.values() if request.pid in (None, one.pid)]:
                self._release(process)
                reply = Reply(handled_faults=process.fault_places)
        send(self._connection, reply)

    def handle_next_stop(self) -> bool:
        """Return False if no thread has stopped."""
        try:
            tid, stop = ptrace.next_change()
        except ChildProcessError:
            return False
        if tid and stop is None:
            self._forget_thread(tid)
        elif stop and (process := self._threads.get(tid)):
            self._handle(process, tid, stop)
        elif stop and (process := self._adopt(tid, stop)):
            self._handle(process, tid, stop, is_new_thread=tid != process.pid and stop.event == ptrace.EVENT_STOP)
        elif stop:
            ptrace.detach(tid, stop.pending_signal)
        return bool(tid)

    def _trace(self, order: Trace) -> str | None:
        pid = order.pid
        if _checks_leaks(pid):
            return "LeakSanitizer cannot run under a tracer"
        if not procfs.status_field(pid, "SigCgt"):  # Under gVisor, each handled fault would look like a death.
            return "this system's /proc does not show which signals have handlers"
        shared = SharedState(order.shared)
        process = self._processes.setdefault(pid, _Process(pid, order, shared))
        process.order, process.shared = order, shared  # It may have been traced so far as another's program.
        if order.stops_before_exit:
            process.exit_address = procfs.same_address_in(pid, ctypes.cast(libc["_exit"], ctypes.c_void_p).value or 0)
        seen: set[int] = set()
        # A thread that is not traced yet may start another meanwhile.
        while threads := set(procfs.thread_ids(pid)) - seen:
            seen |= threads
            for tid in threads:
                try:
                    ptrace.seize(tid, _THREAD_EVENTS + (_FORK_EVENTS if order.is_asked_for else ()))
                except OSError:
                    if (tracer := procfs.tracer_of(tid)) != os.getpid():
                        self._release(process)
                        return f"another debugger (pid {tracer}) is attached" if tracer else "ptrace was refused"
                if process.exit_address:  # Only a stopped thread can be given the breakpoint.
                    ptrace.interrupt(tid)
        return None

    def _adopt(self, tid: int, stop: Stop) -> _Process | None:
        """Find the process of a thread at its first stop, which may be reported before the fork that made it."""
        pid = int(procfs.status_field(tid, "Tgid") or 0)
        if pid == tid and pid not in self._processes and stop.event == ptrace.EVENT_STOP:
            self._note_child(self._processes.get(procfs.parent_of(pid)), pid)
        if process := self._processes.get(pid):
            self._threads[tid] = process
            if self._declares_tracer and pid == tid and not process.is_watched and stop.event == ptrace.EVENT_STOP:
                ptrace.declare_tracer(tid, os.getppid())
        return process

    def _note_child(self, parent: _Process | None, pid: int) -> None:
        if not parent or procfs.tracer_of(pid) != os.getpid():
            return
        # A watched process that is itself a watcher has a tracer of its own for its children.
        if not (parent.is_watched and parent.shared.progress.delegated):
            self._processes.setdefault(pid, _Process(pid, parent.order, parent.shared))

    def _handle(self, process: _Process, tid: int, stop: Stop, is_new_thread: bool = False) -> None:
        process.stops[tid] = stop
        if stop.event == ptrace.EVENT_EXIT:
            self._at_exit(process, tid)
        elif stop.event == ptrace.EVENT_EXEC:
            self._at_exec(process)
        elif stop.event in _FORK_EVENTS:
            self._note_child(process, ptrace.event_message(tid))
        elif stop.event == ptrace.EVENT_STOP and process.exit_address:
            ptrace.set_breakpoint(tid, process.exit_address)
        elif stop.pending_signal and stop.signal not in _NO_DEATH:
            self._at_signal(process, tid, stop.signal)
        if is_new_thread:
            # Its creator goes on first. If this thread ended the process while we handled that one's stop, we would
            # resume that one from its exit, and lose its native stack.
            self.handle_next_stop()
        if (waiting := process.stops.get(tid)) and waiting.event != ptrace.EVENT_EXIT:
            del process.stops[tid]
            if waiting.event == ptrace.EVENT_STOP and waiting.signal in _STOPPING:
                ptrace.stay_stopped(tid)
            else:
                ptrace.resume(tid, waiting.pending_signal)

    def _at_signal(self, process: _Process, tid: int, number: int) -> None:
        if not (words := ptrace.registers(tid)):  # It has just been killed.
            return
        origin = ptrace.origin(tid)
        fault = HandledFault(number, origin.fault_address, words[PROGRAM_COUNTER], words[STACK_POINTER])
        is_own_fault = number in CRASH_SIGNALS and origin.sender in (None, process.pid)
        if number == signal.SIGTRAP and process.exit_address and fault.program_counter == process.exit_address:
            ptrace.set_breakpoint(tid, 0)
            process.stops[tid] = Stop(0, 0)
            if not process.may_exit:
                self._hand_over(process, process.dying(tid, 0))
        elif not _is_fatal(tid, number):
            if is_own_fault:
                earlier = process.handled.pop(tid, ())
                process.handled[tid] = collections.deque([*earlier, fault], _FAULTS_KEPT_PER_THREAD)
        elif is_own_fault or (process.is_watched and not (process.order.is_script or process.may_exit)):
            process.stops[tid] = Stop(0, 0)  # The watcher sends the signal again once it has read the process.
            self._stop_all(process)
            # A handler may end by sending its signal to the whole process, as glog's does, and any thread may get it.
            dying = process.dying_of_handled(number) if origin.sender == process.pid else None
            # When there is no stack left to run a handler on, the kernel sends a second signal with no address.
            same = (one.fault_address for one in process.handled.get(tid, ()) if one.place == fault.place)
            address = next(same, None) if fault.fault_address is None else fault.fault_address
            dying = dying or process.dying(tid, number, fault_address=address, stack_pointer=fault.stack_pointer)
            self._hand_over(process, dying)

    def _hand_over(self, process: _Process, dying: Dying) -> None:
        """Leave the process stopped and untraced, so that the unwinder or gdb can attach to it."""
        self._stop_all(process)
        exits = {tid: stop for tid, stop in process.stops.items() if stop.event == ptrace.EVENT_EXIT}
        if ender := next((tid for tid in exits if not _ends_alone(tid)), None):
            process.stops = exits  # Another thread has ended the process meanwhile, and so all earlier stops.
            self._at_exit(process, ender)
            return
        procfs.send(process.pid, signal.SIGSTOP)
        self._release(process, is_dying=True)
        send(self._connection, dying)

    def _at_exit(self, process: _Process, tid: int) -> None:
        number, ends_alone = ptrace.event_message(tid) & 0x7F, _ends_alone(tid)
        if ends_alone or (process.may_exit and not process.handled):
            ptrace.detach(tid)
            self._forget_thread(tid, ends_process=not ends_alone)
            return
        self._stop_all(process)
        registers = {thread: words for thread in process.stops if (words := ptrace.registers(thread))}
        culprit = _thread_that_ended(registers, number)
        faults = process.handled.get(culprit or 0, ())
        if culprit and (not process.may_exit or any(_may_be_at(fault, culprit) for fault in faults)):
            dying = process.dying(culprit, number, registers=registers, may_be_ordinary=process.may_exit)
            send(self._connection, dying)
        # When threads fault together, the first one's handler may reset the signal just as we let the next go on.
        elif dying_of_fault := process.dying_of_handled(number):
            send(self._connection, dying_of_fault._replace(registers=registers))
        else:
            self._release(process)

    def _at_exec(self, process: _Process) -> None:
        process.handled.clear()
        # The program that has replaced a watched process knows nothing of us, and may end as it likes.
        if process.is_watched or _checks_leaks(process.pid):
            self._release(process)
        elif b"\0ptrace\0" in _telling_symbols(process.pid):
            # A debugger may be meant to attach to any of its relatives, and each can have only one tracer.
            name = procfs.read(f"/proc/{process.pid}/comm").strip()
            process.shared.watcher.why_untraced = os.fsencode(f"it had started a debugger, {name}")
            relatives = [one for one in self._processes.values() if one.order.owner == process.order.owner]
            for relative in sorted(relatives, key=lambda one: one is process):
                self._release(relative)

    def _stop_all(self, process: _Process) -> None:
        deadline, seen = time.monotonic() + _STOP_SECONDS, set(process.stops)
        while threads := set(procfs.thread_ids(process.pid)) - seen:
            seen |= threads
            for tid in [tid for tid in threads if ptrace.interrupt(tid)]:
                stop = ptrace.wait_for_stop(tid, deadline)
                if stop and stop.event == ptrace.EVENT_STOP and _has_fault_queued(tid):
                    ptrace.resume(tid)  # It stops again at that signal, which can then be taken from it.
                    stop = ptrace.wait_for_stop(tid, deadline)
                if stop:
                    process.stops[tid] = stop

    def _release(self, process: _Process, is_dying: bool = False) -> None:
        self._stop_all(process)
        for tid, stop in process.stops.items():
            if process.exit_address:
                ptrace.set_breakpoint(tid, 0)
            # A thread's own fault comes again when the thread runs on. Now it would kill the process unread.
            is_fault = stop.pending_signal in CRASH_SIGNALS and ptrace.origin(tid).sender is None
            repeats = is_fault and (stop.signal in FAULTS or (stop.signal == signal.SIGTRAP and process.exit_address))
            is_spare = is_dying and stop.pending_signal in CRASH_SIGNALS  # Several threads may abort together.
            ptrace.detach(tid, 0 if repeats or is_spare else stop.pending_signal)
        process.stops.clear()
        self._forget(process)

    def _forget_thread(self, tid: int, ends_process: bool = False) -> None:
        if process := self._threads.pop(tid, None) or self._processes.get(tid):
            process.handled.pop(tid, None)
            process.stops.pop(tid, None)
            if ends_process or (tid == process.pid and len(procfs.thread_ids(tid)) <= 1):
                self._forget(process)

    def _forget(self, process: _Process) -> None:
        """Drop a process. Any of its threads that stops later is unknown, and so is detached."""
        self._processes.pop(process.pid, None)
        self._threads = {tid: other for tid, other in self._threads.items() if other is not process}


def _name_of(number: int) -> str:
    return next((known.name for known in signal.Signals if known == number), f"SIG{number}")


def _is_fatal(tid: int, number: int) -> bool:
    return number not in procfs.signals_in(tid, "SigCgt") and number not in procfs.signals_in(tid, "SigIgn")


def _has_fault_queued(tid: int) -> bool:
    return bool(procfs.signals_in(tid, "SigPnd").intersection(CRASH_SIGNALS) - procfs.signals_in(tid, "SigBlk"))


def _ends_alone(tid: int) -> bool:
    """Tell whether a thread that has stopped at its exit leaves the rest of its process running."""
    words = ptrace.registers(tid)
    return bool(words) and words[SYSTEM_CALL] == _EXIT_THREAD and not ptrace.event_message(tid) & 0x7F


def _may_be_at(fault: HandledFault, tid: int) -> bool:
    """Tell whether a stopped thread is back at that fault, or may still be in its handler.

    The registers that the kernel saved for the handler may also be left over on the stack. The unwinder knows for sure.
    """
    if not (words := ptrace.registers(tid)):
        return False
    stack = procfs.read_memory(tid, words[STACK_POINTER], _HANDLER_STACK)
    return fault.place == (words[STACK_POINTER], words[PROGRAM_COUNTER]) or struct.pack("QQ", *fault.place) in stack


def _thread_that_ended(registers: dict[int, list[int]], number: int) -> int | None:
    """Find the thread that has ended its own process, with that signal or else by an exit."""
    if number == signal.SIGSYS and len(registers) == 1:  # A seccomp filter kills with no stop at the signal.
        return next(iter(registers))
    calls = {0: (_EXIT_PROCESS,), signal.SIGKILL.value: (_KILL, _TKILL, TGKILL)}.get(number, ())
    return next((tid for tid, words in registers.items() if words[SYSTEM_CALL] in calls), None)


def _checks_leaks(pid: int) -> bool:
    """Tell whether LeakSanitizer will run in a process. It traces the process itself, and fails it if it cannot."""
    variables = dict(entry.partition("=")[::2] for entry in procfs.read(f"/proc/{pid}/environ").split("\0"))
    is_preloaded = any(name in variables.get("LD_PRELOAD", "") for name in ("asan", "lsan"))
    is_linked = bool({b"__asan_init", b"__lsan_init"} & _telling_symbols(pid))
    is_off = any("detect_leaks=0" in variables.get(name, "") for name in ("ASAN_OPTIONS", "LSAN_OPTIONS"))
    return (is_preloaded or is_linked) and not is_off


def _telling_symbols(pid: int) -> frozenset[bytes]:
    """Return those symbols of a process's executable that mark it as a sanitizer's or as a debugger."""
    with ignoring(OSError):
        return _symbols_of(os.readlink(f"/proc/{pid}/exe"), os.stat(f"/proc/{pid}/exe").st_mtime_ns)
    return frozenset()


@functools.cache
def _symbols_of(path: str, _version: int) -> frozenset[bytes]:
    with open(path, "rb") as file:
        start = file.read(_SYMBOL_BYTES)
    return frozenset(name for name in (b"__asan_init", b"__lsan_init", b"\0ptrace\0") if name in start)


def send(connection: socket.socket, message: object) -> None:
    data = pickle.dumps(message)
    connection.sendall(_LENGTH.pack(len(data)) + data)


def receive(connection: socket.socket) -> Any:
    """Read exactly one message, so that the socket stays readable if another has come. Its end raises EOFError."""

    def read(size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (more := connection.recv(size - len(data))):
                raise EOFError
            data += more
        return data

    return pickle.loads(read(*_LENGTH.unpack(read(_LENGTH.size))))


def serve() -> None:
    """Run the tracer until its watcher closes the socket on standard input."""
    connection = socket.socket(fileno=0)
    tracer = Tracer(connection)
    # The kernel announces each stop with SIGCHLD, which Python turns into a byte in this pipe.
    wakeups, writer = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
    with ignoring(EOFError, ConnectionError):
        while True:
            is_busy = all(tracer.handle_next_stop() for _ in range(_STOPS_BETWEEN_REQUESTS))
            ready, _, _ = select.select([0, wakeups], [], [], 0 if is_busy else None)
            if wakeups in ready:
                os.read(wakeups, 1 << 16)
            if 0 in ready:
                tracer.answer(receive(connection))
