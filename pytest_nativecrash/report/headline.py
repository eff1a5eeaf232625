"""Says what happened, in one line and in one sentence."""

from __future__ import annotations

from ..analysis.blame import is_runner, runs_tests
from ..analysis.frames import base_name, frame_label
from ..analysis.hangs import Wait, deadlock, wait_in
from ..analysis.roles import Role, role_of
from ..model import STUCK_KINDS, Crash, Thread
from .lines import clip, printable

_SENTENCES = {
    "segfault": "Invalid memory access",
    "stack-overflow": "Stack overflow",
    "bus-error": "Bus error (a truncated mapped file, full shared memory or a misaligned access)",
    "arithmetic-error": "Arithmetic error (an integer division by zero or overflow)",
    "illegal-instruction": "Illegal instruction (a trap, or code built for another processor)",
    "abort": "The process aborted",
    "pure-virtual": "Pure virtual function called, on an object that is half built or half destroyed",
    "uncaught-exception": "Uncaught C++ exception",
    "check-failed": "A check failed",
    "heap-corruption": "Heap corruption",
    "panic": "The code panicked",
    "out-of-memory": "Out of memory",
    "sanitizer": "A memory checker found an error",
    "exit": "The process exited",
    "killed": "The process was killed",
    "timeout": "Time ran out",
    "load-error": "A library could not be loaded",
    "unknown": "The log does not show how the process died",
}
_MOMENTS = {
    "startup": "while pytest was starting",
    "collect": "during collection",
    "setup": "during setup",
    "teardown": "during teardown",
    "exit": "at shutdown",
}
_NULL_PAGE = 4096


def headline(crash: Crash) -> str:
    """Sum a crash up in one line of at most 300 characters."""
    message = (crash.message or "").strip().partition("\n")[0]
    if circle := deadlock(crash.threads):
        # A thread that waits for itself has no other stack to point to.
        text = f"Deadlock{_place(crash) if len(circle) == 1 else ''}: {_describe(circle)}"
        text += f" ({message})" if message else ""
    else:
        text = _title(crash) + _place(crash) + (f": {message}" if message else "")
    return clip(printable(" ".join(text.split())), 300)


def _title(crash: Crash) -> str:
    if crash.signal:
        return crash.signal
    if crash.kind == "exit" and crash.exit_status is not None:
        return f"Exit with status {crash.exit_status}"
    return "Unknown death" if crash.kind == "unknown" else crash.kind.replace("-", " ").capitalize()


def _place(crash: Crash) -> str:
    culprit, line = crash.culprit, crash.python_location
    in_extension = culprit is not None and role_of(culprit) is Role.EXTENSION
    # Which of the interpreter's functions a sleep or a lock ends up in is of no interest.
    if crash.kind in STUCK_KINDS and not in_extension and line and line.file and line.line:
        return f" at {base_name(line.file)}:{line.line}"
    if culprit is None:
        return ""
    library = f" ({base_name(culprit.library)})" if culprit.function and culprit.library else ""
    return f" in {clip(frame_label(culprit), 150)}{library}"


def _describe(circle: list[Thread]) -> str:
    if len(circle) == 1:
        return "a thread waits for a mutex that it holds itself"
    waits = {wait_in(thread.frames) for thread in circle}
    if waits == {Wait.MUTEX}:
        return f"{len(circle)} threads wait for each other's mutex"
    return f"{len(circle)} threads wait for each other" + (", one of them for the GIL" if Wait.GIL in waits else "")


def sentence(crash: Crash) -> str:
    text = _SENTENCES.get(crash.kind, crash.kind)
    if crash.fault_address and crash.kind in ("segfault", "bus-error"):
        meaning = _meaning_of(int(crash.fault_address, 16), crash)
        text += f" at {crash.fault_address}" + (f" ({meaning})" if meaning else "")
    circumstances = [_thread(crash), _process(crash), _MOMENTS.get(crash.phase or "", ""), _outcome(crash)]
    text = ", ".join([text, *filter(None, circumstances)]) + "."
    if crash.signal and crash.exit_status is not None:
        text += f" A handler then exited with status {crash.exit_status}."
    return text


def _meaning_of(address: int, crash: Crash) -> str:
    if crash.fault_access == "execute":
        # A call leaves its caller on the stack. A return to an overwritten address leaves none.
        if address == 0 and any(frame.library for frame in crash.frames[1:2]):
            return "a call through a null function pointer"
        return "a jump to where there is no code: a bad function pointer or an overwritten return address"
    if address < _NULL_PAGE:
        return "close to null" if address else "a null pointer"
    return ""


def _process(crash: Crash) -> str:
    if crash.process != "subprocess":
        return ""
    return "in a subprocess of the test" if crash.nodeid else "in a subprocess"


def _outcome(crash: Crash) -> str:
    if crash.fatal:
        return ""
    return "and the process went on" if crash.kind == "sanitizer" else "raised as a Python exception"


def _thread(crash: Crash) -> str:
    if not crash.fatal:
        return ""
    if state := next((thread.state for thread in crash.threads if thread.crashed), None):
        return f"with the thread {state}"
    if any("mxnet::engine::ThreadedEngine" in (frame.function or "") for frame in crash.frames):
        return "" if has_python(crash) else "in an MXNet engine thread"
    if in_other_python_thread(crash):
        return "in a thread other than the test's" if is_in_test(crash) else "in a thread other than the main one"
    seen_whole = crash.stack_source in ("live", "gdb") and len(crash.threads) > 1
    in_interpreter = any(role_of(frame) is Role.INTERPRETER for frame in crash.frames)
    return "in a native thread" if seen_whole and not has_python(crash) and not in_interpreter else ""


def is_in_test(crash: Crash) -> bool:
    return crash.phase == "call" and crash.process == "test"


def has_python(crash: Crash) -> bool:
    return any(frame.language == "python" for frame in crash.frames)


def in_other_python_thread(crash: Crash) -> bool:
    """Tell whether the crashed thread came from `threading`, or from native code while another runs the tests."""
    python = [frame for frame in crash.frames if frame.language == "python"]
    if not python or any(map(is_runner, python)):
        return False
    by_threading = base_name(python[-1].file or "") == "threading.py"
    return by_threading or any(runs_tests(thread) for thread in crash.threads)
