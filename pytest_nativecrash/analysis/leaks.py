"""LeakSanitizer lists leaks by size, and the interpreter's own, which nobody here can mend, are among them."""

from __future__ import annotations

from dataclasses import replace

from ..evidence import Evidence
from ..model import Thread
from .roles import Role, role_of


def is_leak(message: str | None) -> bool:
    return (message or "").startswith("LeakSanitizer: detected memory leaks")


def is_extensions(stack: Thread) -> bool:
    return any(role_of(frame) is Role.EXTENSION for frame in stack.frames)


def with_extensions_leak_first(evidence: Evidence) -> Evidence:
    leak = next(filter(is_extensions, evidence.threads), None) if is_leak(evidence.message) else None
    if leak is None or leak.crashed:
        return evidence
    others = (replace(thread, crashed=False) for thread in evidence.threads if thread is not leak)
    return replace(evidence, threads=(replace(leak, crashed=True), *others))
