"""The marker's limits on memory and CPU time."""

from __future__ import annotations

import sys

from ..ipc.child_spec import Isolation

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
