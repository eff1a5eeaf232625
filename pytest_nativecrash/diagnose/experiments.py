"""The experiments that follow once it is known how to bring a crash back. The evidence chooses them."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Iterator
from functools import partial

from ..analysis.engines import ENGINES, Engine
from ..model import Crash, Experiment
from ..report.headline import headline
from ..system import CAN_HOLD
from .trials import Outcome, Scenario, Trials
from .valgrind import under_valgrind


def follow_ups(trials: Trials) -> Iterator[tuple[str, Callable[[Scenario], Experiment]]]:
    advised = {advice.id for advice in trials.crash.advice}
    for engine in ENGINES:
        if engine.id in advised:
            yield engine.id, partial(_synchronously, trials, engine)
    if "attach-gdb" in advised and CAN_HOLD:
        yield "gdb", partial(_under_gdb, trials)
    if "heap-check" in advised:
        yield "debug-allocator", partial(_with_debug_allocators, trials)
        yield "valgrind", partial(under_valgrind, trials)


def _synchronously(trials: Trials, engine: Engine, scenario: Scenario) -> Experiment:
    env = {**engine.env, **engine.experiment_env}
    outcome = trials.run(engine.id, scenario, env)
    return _reported(engine.id, trials.command(scenario, env), outcome, engine.finding)


def _under_gdb(trials: Trials, scenario: Scenario) -> Experiment:
    if not shutil.which(trials.settings.gdb_program):
        return Experiment("gdb", finding="left undone: gdb is not installed")
    outcome = trials.run("gdb", scenario, under_gdb=True)
    finding = f"under gdb it is {headline(outcome.same)}{_callers(outcome.same)}" if outcome.same else ""
    return _reported("gdb", trials.command(scenario, flag="--native-crash-gdb=attach"), outcome, finding)


def _with_debug_allocators(trials: Trials, scenario: Scenario) -> Experiment:
    env = {"PYTHONMALLOC": "debug", "MALLOC_CHECK_": "3", "MALLOC_PERTURB_": "165"}
    if _glibc_version() >= (2, 34):  # Its checks have moved to a library of their own.
        env["LD_PRELOAD"] = " ".join([*os.environ.get("LD_PRELOAD", "").split(), "libc_malloc_debug.so.0"])
    outcome = trials.run("debug-allocator", scenario, env)
    finding = f"the debug allocators stop at {headline(outcome.same)}" if outcome.same else ""
    return _reported("debug-allocator", trials.command(scenario, env), outcome, finding)


def _reported(name: str, command: str, outcome: Outcome, finding: str) -> Experiment:
    crash = outcome.same or outcome.other
    if crash is None:
        return Experiment(name, command, 1, 0, "it did not crash this way" if outcome.ran else outcome.not_reached)
    if outcome.same is None:
        finding = f"the run died of something else: {headline(crash)}"
    return Experiment(name, command, 1, int(crash is outcome.same), finding, crash.culprit, crash.python_location)


def _callers(crash: Crash) -> str:
    callers = crash.signature.split(" | ")[2:]
    return f", called from {' ← '.join(callers)}" if callers else ""


def _glibc_version() -> tuple[int, ...]:
    try:
        return tuple(map(int, (os.confstr("CS_GNU_LIBC_VERSION") or "").split()[1].split(".")[:2]))
    except (AttributeError, ValueError, OSError, IndexError):
        return ()
