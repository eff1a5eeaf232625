"""Lists the runtimes that do work later or elsewhere than the line that asks for it, each with its switch."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

OPENMP_LIBRARY = re.compile(r"lib(?:gomp|omp|iomp5)[.-]")


@dataclass(frozen=True)
class Engine:
    #: This is the id of both the advice and the experiment.
    id: str
    #: This is searched for in the crashed thread's functions and libraries, the message and the error type.
    involved: re.Pattern[str]
    env: Mapping[str, str]
    text: str
    #: This says what it means when the crash comes again with the switch in force.
    finding: str
    #: These are set in the experiment only.
    experiment_env: Mapping[str, str] = field(default_factory=dict)
    #: Where no variable sets the switch, this pytest plugin does, and so does this statement in a program.
    plugin: str | None = None
    statement: str | None = None
    #: These parts of function names show that the switch is in force on a Python thread, or that it was overruled.
    in_force: str | None = None
    overruled: str | None = None


ENGINES = (
    Engine(
        "cuda-launch-blocking",
        re.compile(r"CUDA(?: error|:)|cudaError|CUDA_ERROR|device-side assert|libcu(?:da|dart|dnn|blas)[._-]"),
        {"CUDA_LAUNCH_BLOCKING": "1"},
        "CUDA runs kernels later than the line that launches them. To see that line:",
        "this line launched the kernel",
    ),
    Engine(
        "naive-engine",
        re.compile(r"libmxnet|mxnet::|MXNetError|MXNET_ENGINE_TYPE"),
        {"MXNET_ENGINE_TYPE": "NaiveEngine"},
        "MXNet runs operators later than the line that asks for them. To see that line:",
        "this line queued the operator",
        {"DMLC_LOG_STACK_TRACE_DEPTH": "30"},
        in_force="NaiveEngine::",
        overruled="ThreadedEngine",
    ),
    Engine(
        "jax-sync-dispatch",
        re.compile(r"jaxlib/|libjax_common"),
        {},
        "JAX runs computations later than the line that dispatches them. To see that line, on the CPU:",
        "this line dispatched the computation",
        plugin="pytest_nativecrash.sync_jax",
        statement='jax.config.update("jax_cpu_enable_async_dispatch", False)',
        in_force="Executable::Execute",
    ),
    Engine(
        "openmp-one-thread",
        re.compile(rf"{OPENMP_LIBRARY.pattern}|\._omp_fn\.|\.omp_outlined"),
        {"OMP_NUM_THREADS": "1"},
        "This ran in an OpenMP team. With one thread the stack reaches its caller, and a race goes away:",
        "it crashes with one thread too, so it is no race within the team",
        # The code's own `num_threads` beats OMP_NUM_THREADS, but not this.
        {"OMP_THREAD_LIMIT": "1"},
    ),
)
