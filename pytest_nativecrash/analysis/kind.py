"""Chooses the most specific kind of death that the evidence shows."""

from __future__ import annotations

import itertools
import re
from dataclasses import replace

from ..evidence import Evidence
from ..model import Thread
from .blame import native_call
from .frames import short_name
from .roles import Role, role_of

KIND_OF_SIGNAL = {
    "SIGSEGV": "segfault",
    "SIGBUS": "bus-error",
    "SIGFPE": "arithmetic-error",
    "SIGILL": "illegal-instruction",
    "SIGSYS": "illegal-instruction",
    "SIGABRT": "abort",
    "SIGTRAP": "abort",
    "SIGXCPU": "timeout",
}

# These are looked for between the fault and the program's own code. The most telling come first.
KIND_OF_FUNCTION = tuple(
    (kind, re.compile(pattern))
    for kind, pattern in (
        ("sanitizer", r"^__asan_report_|^__asan::(?:Report|ScopedInErrorReport)"),
        ("pure-virtual", r"__cxa_(?:pure|deleted)_virtual|^_purecall$"),
        ("out-of-memory", r"__throw_bad_alloc|handle_alloc_error|rust_oom"),
        ("panic", r"rust_panic|(?:core|std)::panicking::"),
        ("check-failed", r"__assert_(?:fail|rtn)|__glibcxx_assert_fail|LogMessageFatal|LogMessage::Fail"),
        ("check-failed", r"^_w?assert$|Py_FatalError|^fatal_error$|^qt_assert|^g_assertion_message"),
        ("uncaught-exception", r"__cxa_(?:re)?throw|__verbose_terminate_handler|rethrow_exception|^_CxxThrow"),
        ("heap-corruption", r"^(?:__GI_)?_*(?:libc_|int_)?(?:c?free|[mc]alloc|realloc|(?:posix_)?memalign)$"),
        (
            "heap-corruption",
            r"^malloc_(?:printerr|consolidate|error_break|v?report)|^unlink_chunk|^tcache_get",
        ),
        ("heap-corruption", r"^pymalloc_(?:alloc|free)$|^_PyObject_(?:Malloc|Free)$|^Rtl(?:Free|(?:Re)?Allocate)Heap$"),
    )
)
_VAGUE = ("abort", "uncaught-exception", "exit", "unknown")
_TOLD_BY_MESSAGE = {kind for kind, _ in KIND_OF_FUNCTION}
_DEEP_RECURSION = 200
# Python's debug allocator ends the process as for any failed check.
_DEBUG_ALLOCATOR = re.compile(r"bad (?:leading|trailing) pad byte|bad ID: Allocated using API")


def kind_of(evidence: Evidence) -> str:
    if _DEBUG_ALLOCATOR.search(evidence.message or ""):
        return "heap-corruption"
    if evidence.kind and evidence.kind not in _VAGUE:
        return evidence.kind
    if _overflowed_stack(evidence):
        return "stack-overflow"
    if shown := kind_in_frames(evidence):
        return shown
    if evidence.signal and evidence.kind in (None, "unknown"):
        return KIND_OF_SIGNAL.get(evidence.signal, "killed")
    if evidence.kind:
        return evidence.kind
    return "exit" if evidence.exit_status is not None else "abort"


def may_be(expected: str, evidence: Evidence) -> bool:
    """Tell whether a death can turn out to be of that signal or kind, once its last words have been read."""
    kind = kind_of(evidence)
    return expected in (kind, evidence.signal) or (kind in _VAGUE and expected in _TOLD_BY_MESSAGE)


def _overflowed_stack(evidence: Evidence) -> bool:
    if evidence.signal not in ("SIGSEGV", "SIGBUS"):
        return False
    deep = any((frame.repeats or 0) >= _DEEP_RECURSION for frame in evidence.frames)
    if evidence.fault_address is None or evidence.stack_pointer is None:
        return deep and evidence.fault_address is None
    # Further above the stack pointer lies a buffer overrun, unless the stack is known to be deep.
    reach = 1 << 20 if deep else 1 << 12
    return -(1 << 16) <= evidence.fault_address - evidence.stack_pointer <= reach


def kind_in_frames(evidence: Evidence) -> str | None:
    if evidence.signal and evidence.signal not in KIND_OF_SIGNAL:
        return None
    inner = itertools.takewhile(lambda frame: role_of(frame) is not Role.EXTENSION, native_call(evidence.frames))
    names = [short_name(frame.function) for frame in inner if frame.function]
    faulted = evidence.signal in ("SIGSEGV", "SIGBUS", "SIGFPE")
    for kind, pattern in KIND_OF_FUNCTION:
        # A fault while reporting an error is still a fault; a fault in the allocator is damage to the heap.
        if (kind == "heap-corruption" or not faulted) and any(map(pattern.search, names)):
            return kind
    return None


def is_leak(message: str | None) -> bool:
    return (message or "").startswith("LeakSanitizer: detected memory leaks")


def is_extensions(stack: Thread) -> bool:
    return any(role_of(frame) is Role.EXTENSION for frame in stack.frames)


def with_extensions_leak_first(evidence: Evidence) -> Evidence:
    """Blame an extension's leak. LeakSanitizer lists leaks by size, and the interpreter's own are among them."""
    leak = next(filter(is_extensions, evidence.threads), None) if is_leak(evidence.message) else None
    if leak is None or leak.crashed:
        return evidence
    others = (replace(thread, crashed=False) for thread in evidence.threads if thread is not leak)
    return replace(evidence, threads=(replace(leak, crashed=True), *others))
