"""Notices the programs that a watched process starts, and tells those that died of a fault from those it ended.

A Python program is armed as it starts. Only private methods that return at once are wrapped, so that no stack of a
test that waits shows a frame of ours.
"""

from __future__ import annotations

import functools
import re
import shlex
import stat
import sys
from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from ..backend import backend
from .channel import Contact
from .debug_log import ignoring
from .forking import callers
from .shared_state import SharedState
from .status import Progress
from .stdlib import open, os, shutil, signal, subprocess

_FAULTS = ("SIGSEGV", "SIGBUS", "SIGFPE", "SIGILL", "SIGABRT", "SIGTRAP", "SIGSYS", "SIGXCPU")
_FAULT_NAMES = {number.value: number.name for number in signal.Signals if number.name in _FAULTS}
#: A shell exits with this plus the signal that ended its last command.
_SHELL_BASE = 128
_KEPT_BYTES = 1 << 18
_PYTHON = re.compile(r"python(?:3[\d.]*[dt]{0,2})?")
_LONGEST_SHEBANG = 256


class DeadProgram(NamedTuple):
    pid: int
    command: tuple[str, ...]
    signal: str
    #: The end of its standard error. None if that was this process's own, and is no file.
    printed: bytes | None
    #: Only the exit status names the signal, as a shell's does.
    signal_from_shell_status: bool
    #: This process has sent the signal, so the death is no crash, even if the watcher has read it as one.
    was_sent: bool


class _Start(NamedTuple):
    #: The descriptor that its standard error is a copy of, and that file just then.
    descriptor: int
    file: os.stat_result


def note_end(shared: SharedState, progress: Progress, dead: DeadProgram | None) -> None:
    """Note in the shared state that a program has ended, and post its death if it has died."""
    progress.others_output = shared.size("stderr")
    if dead:
        from ..evidence import NO_FRAMES, Evidence
        from .observation import observe

        note = f"{NO_FRAMES} no handler of ours ran in this program."
        observation = observe(shared, Evidence(signal=dead.signal, command=dead.command, notes=(note,)))
        told = {name: getattr(dead, name) for name in ("pid", "printed", "signal_from_shell_status", "was_sent")}
        shared.inbox.post(observation._replace(**told))
        progress.has_posted = True


class PopenListener:
    def __init__(self, on_end: Callable[[DeadProgram | None], None], contact: Callable[[], Contact | None]) -> None:
        """Start to call `on_end` whenever a program is found to have ended.

        `contact` gives the watcher that is to read a Python program which starts now, if there is one.
        """
        self._on_end, self._contact = on_end, contact
        self._started: WeakKeyDictionary[Any, _Start] = WeakKeyDictionary()
        #: The pid or the group, and the signal, of each fault that this process has sent.
        self._sent: set[tuple[int, int]] = set()
        self._hears_kills = self._hears_asyncio = False
        popen = subprocess.Popen.__base__
        if backend.has_signals:
            self._arm_python_programs(popen)
            _call_after(popen, "_get_handles", self._note_start)
            _call_after(popen, "_handle_exitstatus", lambda process, _: self._note_end(process, process.returncode))

    def _arm_python_programs(self, popen: Any) -> None:
        execute = popen._execute_child
        code = subprocess.Popen._execute_child.__code__  # type: ignore[attr-defined]
        position = code.co_varnames.index("env")

        @functools.wraps(execute)
        def arm_and_execute(*arguments: Any, **keywords: Any) -> Any:
            __tracebackhide__ = True
            with ignoring(Exception):  # No fault of ours may reach the test.
                if contact := self._contact():
                    env = _armed_environment(contact, dict(zip(code.co_varnames, arguments, strict=False)))
                    arguments = (*arguments[:position], env, *arguments[position + 1 :])
            return execute(*arguments, **keywords)

        popen._execute_child = arm_and_execute

    def _note_start(self, process: Any, handles: tuple[int, ...]) -> None:
        descriptor = 2 if handles[-1] == -1 else handles[-1]
        self._started[process] = _Start(descriptor, os.fstat(descriptor))
        # An audit hook cannot be taken off. `subprocess.run` gives its caller no process to signal, so it needs none.
        if not self._hears_kills and not _is_called_by_subprocess():
            self._hears_kills = True
            sys.addaudithook(self._audit)
        if not self._hears_asyncio and (transports := sys.modules.get("asyncio.base_subprocess")):
            self._hears_asyncio = True  # It reaps its programs itself.
            _call_after(transports.BaseSubprocessTransport, "_process_exited", self._note_asyncio_end)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("os.kill", "os.killpg") and arguments[1] in _FAULT_NAMES:
            self._sent.add((abs(arguments[0]), arguments[1]))

    def _note_asyncio_end(self, transport: Any, _: object) -> None:
        self._note_end(transport._proc, transport.get_returncode())

    def _note_end(self, process: Any, status: int) -> None:
        start = self._started.pop(process, None)
        number = -status if status < 0 else status - _SHELL_BASE
        if start is None or number not in _FAULT_NAMES:
            self._on_end(None)
            return
        words = [process.args] if isinstance(process.args, str | bytes | os.PathLike) else process.args
        command = tuple(map(os.fsdecode, words))
        printed, was_sent = _printed(process, start), (process.pid, number) in self._sent
        self._on_end(DeadProgram(process.pid, command, _FAULT_NAMES[number], printed, status > 0, was_sent))


def _armed_environment(contact: Contact, call: dict[str, Any]) -> Any:
    """Return `env` itself, unless the program is a Python that will find our variables and remove them."""
    args, executable, cwd, env, shell = (call[name] for name in ("args", "executable", "cwd", "env", "shell"))
    if not isinstance(args, str | bytes | os.PathLike | list | tuple):  # Reading an iterator would use it up.
        return env
    words = [os.fsdecode(word) for word in ([args] if isinstance(args, str | bytes | os.PathLike) else args)]
    if shell:
        # A shell would show the variables to whatever else the command runs or expands.
        if executable or len(words) > 1 or re.search(r"[$`;&|<>()\n]", re.sub(r"'[^']*'|\"[^\"$`]*\"", "", words[0])):
            return env
        words = shlex.split(words[0])
    program = os.fsdecode(executable) if executable else words[0]
    if not _PYTHON.fullmatch(os.path.basename(program)):
        if os.path.dirname(program):
            program = os.path.join(os.fsdecode(cwd or ""), program)
        words = _interpreter_of(shutil.which(program, path=os.pathsep.join(os.get_exec_path(env))))
    return backend.armed_environment(contact, env) if words and _loads_sitecustomize(words[1:]) else env


def _interpreter_of(script: str | None) -> list[str]:
    """Give the command in a script's `#!` line, if that starts Python."""
    if not script or not os.path.isfile(script):
        return []
    with open(script, "rb") as file:
        line = file.readline(_LONGEST_SHEBANG)
    words = os.fsdecode(line[2:]).split() if line.startswith(b"#!") else []
    if words and os.path.basename(words[0]) == "env":
        words = [word for word in words[1:2] if word != "-S"] + words[2:]
    return words if words and _PYTHON.fullmatch(os.path.basename(words[0])) else []


def _loads_sitecustomize(arguments: list[str]) -> bool:
    """Read Python's own options, of which `-E`, `-I` and `-S` keep it from looking into our folder."""
    words = iter(arguments)
    for word in words:
        if not word.startswith("-") or word in ("-", "--"):
            break
        flags, with_value, value = re.split(r"([cmWX-]|$)", word[1:], maxsplit=1)
        if set(flags) & set("EIS"):
            return False
        if with_value in ("c", "m"):
            break
        if (with_value and not value) or word == "--check-hash-based-pycs":
            next(words, None)
    return True


def _call_after(owner: Any, name: str, note: Callable[[Any, Any], None]) -> None:
    """Wrap a method, so that `note` gets the object and the method's result after each call."""
    method = getattr(owner, name)

    @functools.wraps(method)
    def call_and_note(self: object, *arguments: Any, **keywords: Any) -> Any:
        result = method(self, *arguments, **keywords)
        with ignoring(Exception):  # No fault of ours may reach the test.
            note(self, result)
        return result

    setattr(owner, name, call_and_note)


def _is_called_by_subprocess() -> bool:
    return any(frame.f_code.co_name == "run" and frame.f_globals.get("__name__") == "subprocess" for frame in callers())


def _printed(process: Any, start: _Start) -> bytes | None:
    if not stat.S_ISREG(start.file.st_mode):
        return None if start.descriptor == 2 else _communicated(process)
    with ignoring(OSError):  # The test may have closed that file.
        now = os.fstat(start.descriptor)
        if os.path.samestat(now, start.file):
            # pytest empties its capture files after each phase.
            first = max(start.file.st_size if start.file.st_size <= now.st_size else 0, now.st_size - _KEPT_BYTES)
            return _read_from(start.descriptor, first)
    return b""


def _read_from(descriptor: int, offset: int) -> bytes:
    if not (path := backend.path_of_descriptor(os.getpid(), descriptor)):
        return os.pread(descriptor, _KEPT_BYTES, offset)
    with open(path, "rb") as file:  # The test's own may be for writing only.
        return os.pread(file.fileno(), _KEPT_BYTES, offset)


def _communicated(process: Any) -> bytes:
    """Take the output from the running `communicate`, which has read the pipes by the time that it waits."""
    stream = "stderr" if process.stderr else "stdout"
    for frame in callers():
        if frame.f_code.co_name in ("communicate", "_communicate") and frame.f_locals.get("self") is process:
            read = frame.f_locals.get(stream) or b""
            if isinstance(read, str):
                return read[-_KEPT_BYTES:].encode(errors="replace")
            return (read if isinstance(read, bytes) else b"".join(read))[-_KEPT_BYTES:]
    return b""


def on_exec(note: Callable[[bool], None]) -> Callable[[], None]:
    """Call `note` with True before each `exec`, and with False if that fails. Return a function that ends this."""
    os = sys.modules["os"]

    def noting(execute: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(execute)
        def note_and_execute(*arguments: Any, **keywords: Any) -> None:
            note(True)
            try:
                execute(*arguments, **keywords)
            finally:
                note(False)

        return note_and_execute

    # The rest of the family calls these two.
    wrappers: dict[str, Any] = {name: noting(getattr(os, name)) for name in ("execv", "execve")}
    vars(os).update(wrappers)

    def stop() -> None:
        for name, wrapper in wrappers.items():
            if getattr(os, name) is wrapper:
                setattr(os, name, wrapper.__wrapped__)

    return stop
