"""The marker's limits on memory and CPU time."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator

from ..ipc.child_spec import Isolation
from ..system.debug_log import ignoring

if sys.platform != "win32":
    from ..system.stdlib import resource


def limit_resources(isolation: Isolation) -> str | None:
    """Returns why the test cannot run as its marker says, if the system refuses a limit."""
    if sys.platform == "win32" or not (isolation.mem_limit or isolation.cpu_limit):
        return None
    # A new interpreter's start-up is not the test's time.
    cpu = isolation.cpu_limit and isolation.cpu_limit + int(sum(resource.getrusage(resource.RUSAGE_SELF)[:2]))
    limits = ("mem_limit", resource.RLIMIT_DATA, isolation.mem_limit), ("cpu_limit", resource.RLIMIT_CPU, cpu)
    for name, kind, limit in limits:
        if not limit:
            continue
        hard = resource.getrlimit(kind)[1]
        try:
            # The hard limit stays: at the soft one comes SIGXCPU, which leaves a stack.
            resource.setrlimit(kind, (limit if hard == resource.RLIM_INFINITY else min(limit, hard), hard))
        except (OSError, ValueError):  # macOS refuses RLIMIT_DATA, and Python's text blames the hard limit.
            return f"this system refuses {name}={getattr(isolation, name)}; give None for it here"
    return None


@contextlib.contextmanager
def limited(isolation: Isolation) -> Iterator[str | None]:
    """Gives the system's refusal, if any. The next test in this child has limits of its own."""
    before = {}
    if sys.platform != "win32" and (isolation.mem_limit or isolation.cpu_limit):
        before = {kind: resource.getrlimit(kind) for kind in (resource.RLIMIT_DATA, resource.RLIMIT_CPU)}
    try:
        yield limit_resources(isolation)
    finally:
        for kind, limits in before.items():
            with ignoring(ValueError):  # The test has lowered the hard limit.
                resource.setrlimit(kind, limits)
