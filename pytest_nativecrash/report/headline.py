"""What happened, in one line and in one sentence."""

from __future__ import annotations

from ..analysis.names import base_name, frame_label
from ..analysis.roles import Role, role_of
from ..model import Crash
from .safety import clip, printable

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
    "panic": "Rust panic",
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
    """At most 300 characters, on one line."""
    if crash.signal:
        text = crash.signal
    elif crash.kind == "exit" and crash.exit_status is not None:
        text = f"Exit with status {crash.exit_status}"
    elif crash.kind == "unknown":
        text = "Unknown death"
    else:
        text = crash.kind.replace("-", " ").capitalize()
    if crash.culprit:
        text += f" in {clip(frame_label(crash.culprit), 150)}"
        if crash.culprit.function and crash.culprit.library:
            text += f" ({base_name(crash.culprit.library)})"
    if crash.message:
        text += ": " + crash.message.strip().partition("\n")[0]
    return clip(printable(" ".join(text.split())), 300)


def sentence(crash: Crash) -> str:
    text = _SENTENCES.get(crash.kind, crash.kind)
    if crash.fault_address and crash.kind in ("segfault", "bus-error"):
        text += f" at {crash.fault_address}"
        if (address := int(crash.fault_address, 16)) < _NULL_PAGE:
            text += " (close to null)" if address else " (a null pointer)"
    circumstances = [
        _thread(crash),
        "in a subprocess of the test" if crash.process == "subprocess" else "",
        _MOMENTS.get(crash.phase or "", ""),
        "" if crash.fatal else "raised as a Python exception",
    ]
    text = ", ".join([text, *filter(None, circumstances)]) + "."
    if crash.signal and crash.exit_status is not None:
        text += f" A handler then exited with status {crash.exit_status}."
    return text


def _thread(crash: Crash) -> str:
    if not crash.fatal:
        return ""
    if any("mxnet::engine::ThreadedEngine" in (frame.function or "") for frame in crash.frames):
        return "" if has_python(crash) else "in an MXNet engine thread"
    seen_whole = crash.stack_source in ("live", "gdb") and len(crash.threads) > 1
    in_interpreter = any(role_of(frame) is Role.INTERPRETER for frame in crash.frames)
    return "in a native thread" if seen_whole and not has_python(crash) and not in_interpreter else ""


def has_python(crash: Crash) -> bool:
    return any(frame.language == "python" for frame in crash.frames)
