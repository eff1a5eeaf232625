"""The experiments that follow once it is known how to bring a crash back. The evidence chooses them."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Iterator
from functools import partial

from ..analysis.blame import suspects
from ..analysis.engines import ENGINES, Engine
from ..analysis.frames import frame_label
from ..backend import backend
from ..model import Crash, Experiment, Thread
from ..report.headline import has_python, headline
from .trials import Outcome, Scenario, Trials
from .valgrind import under_valgrind


def follow_ups(trials: Trials) -> Iterator[tuple[str, Callable[[Scenario], Experiment]]]:
    advised = {advice.id for advice in trials.crash.advice}
    for engine in ENGINES:
        if engine.id in advised:
            yield engine.id, partial(_synchronously, trials, engine)
    if "attach-gdb" in advised and backend.can_use_gdb:
        yield "gdb", partial(_under_gdb, trials)
    if "heap-check" in advised:
        yield "debug-allocator", partial(_with_debug_allocators, trials)
    if advised & {"heap-check", "reference-count"}:
        yield "valgrind", partial(under_valgrind, trials)


def _synchronously(trials: Trials, engine: Engine, scenario: Scenario) -> Experiment:
    env = {**engine.env, **engine.experiment_env}
    rerun = trials.rerun(scenario)
    command = (rerun.with_plugin(engine.plugin) if engine.plugin else rerun).command(env=env)
    if engine.plugin:
        env["PYTEST_PLUGINS"] = ",".join(filter(None, [os.environ.get("PYTEST_PLUGINS"), engine.plugin]))
    outcome = trials.run(engine.id, scenario, env)
    if outcome.same and not _ran_in_place(engine, outcome.same):
        return Experiment(engine.id, command, 1, 1, "it crashed again, but still apart from the line that asked for it")
    return _reported(engine.id, command, outcome, engine.finding)


def _ran_in_place(engine: Engine, crash: Crash) -> bool:
    """The program may overrule the switch, and the rerun then shows nothing new."""
    if any(_calls(thread, engine.overruled) for thread in crash.threads):
        return False
    # A line that waits for its own work may still have a pool's threads do it.
    asking = (thread for thread in crash.threads if any(frame.language == "python" for frame in thread.frames))
    return has_python(crash) or any(_calls(thread, engine.in_force) for thread in asking)


def _calls(thread: Thread, name: str | None) -> bool:
    return name is not None and any(name in (frame.function or "") for frame in thread.frames)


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
    callers = [frame_label(frame) for frame in suspects(crash.frames)[1:3]]
    return f", called from {' ← '.join(callers)}" if callers else ""


def _glibc_version() -> tuple[int, ...]:
    try:
        return tuple(map(int, (os.confstr("CS_GNU_LIBC_VERSION") or "").split()[1].split(".")[:2]))
    except (AttributeError, ValueError, OSError, IndexError):
        return ()
