"""The marker's limits on memory and CPU time."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator

from ..ipc.child_spec import Isolation
from ..system.debug_log import ignoring

if sys.platform != "win32":
    from ..system.stdlib import resource


def limit_resources(isolation: Isolation) -> None:
    if sys.platform == "win32" or not (isolation.mem_limit or isolation.cpu_limit):
        return
    # A new interpreter's start-up is not the test's time.
    cpu = isolation.cpu_limit and isolation.cpu_limit + int(sum(resource.getrusage(resource.RUSAGE_SELF)[:2]))
    for kind, limit in ((resource.RLIMIT_DATA, isolation.mem_limit), (resource.RLIMIT_CPU, cpu)):
        hard = resource.getrlimit(kind)[1]
        if limit:
            # The hard limit stays: at the soft one comes SIGXCPU, which leaves a stack.
            resource.setrlimit(kind, (limit if hard == resource.RLIM_INFINITY else min(limit, hard), hard))


@contextlib.contextmanager
def limited(isolation: Isolation) -> Iterator[None]:
    """The next test in this child has limits of its own."""
    before = {}
    if sys.platform != "win32" and (isolation.mem_limit or isolation.cpu_limit):
        before = {kind: resource.getrlimit(kind) for kind in (resource.RLIMIT_DATA, resource.RLIMIT_CPU)}
    limit_resources(isolation)
    try:
        yield
    finally:
        for kind, limits in before.items():
            with ignoring(ValueError):  # The test has lowered the hard limit.
                resource.setrlimit(kind, limits)
