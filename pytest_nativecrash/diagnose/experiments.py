"""Chooses the experiments for a crash, runs them in order, and words what they have found.

A crash that comes each time gets the few experiments that its evidence calls for. Any other gets more runs and then
each check, until one has shown the cause.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from ..analysis.blame import culprit_of, suspects
from ..analysis.engines import ENGINES, Engine
from ..analysis.frames import base_name, frame_label
from ..analysis.roles import Role, role_of
from ..backend import backend
from ..integration.hypothesis import SEED_OPTION
from ..model import STUCK_KINDS, Crash, Experiment, Frame, Thread
from ..process.checks import tool_for, why_impossible
from ..process.stdlib import os
from ..report.headline import has_python, headline
from ..report.lines import counted, place
from .repeatability import Repeatability, command_for
from .trials import Outcome, OutOfTime, Scenario, Trials, file_of

#: Before the checks, a rare crash gets at most these runs and this share of the time. Afterwards it gets the second.
_MORE_RUNS, _LAST_RUNS = (30, 0.2), (300, 0.5)
#: This is the usual slowdown under valgrind, by which the number of earlier tests is chosen.
_VALGRIND_SLOWDOWN = 30
_VALGRIND_SHARE = 0.7
#: A crash that has come this many times in a row under `gc` is put down to the collector.
_STRESSED_RUNS = 3

_Step = Callable[[Scenario], Experiment]


def investigate(trials: Trials) -> tuple[str | None, list[Experiment]]:
    """Return the verdict and the experiments."""
    repeatability = Repeatability(trials)
    repeatability.begin()
    is_rare = not repeatability.certainty and repeatability.has_reached_test
    if is_rare:
        repeatability.run_more(*_MORE_RUNS)
    found = {name: _attempt(name, step, repeatability.scenario) for name, step in _called_for(trials)}
    was_provoked = False
    if repeatability.certainty != "deterministic" and repeatability.has_reached_test:
        for name, step in _checks(trials):
            if repeatability.certainty and name in ("gc-stress", "helgrind"):
                continue  # What comes each time after certain tests is no matter of timing.
            found[name] = found.get(name) or _attempt(name, step, repeatability.scenario)
            shows_fault = found[name].crashes > 0
            was_provoked = was_provoked or shows_fault
            # The debug allocators show no guilty line, and a frequent crash may come under `gc` by chance.
            by_chance = name == "gc-stress" and (repeatability.is_frequent or found[name].crashes < found[name].runs)
            if shows_fault and name != "debug-allocator" and not by_chance:
                break
    if is_rare and not (was_provoked or repeatability.has_crashed):
        repeatability.run_more(*_LAST_RUNS)
    return repeatability.verdict(was_provoked), [*repeatability.experiments(), *found.values()]


def _attempt(name: str, step: _Step, scenario: Scenario) -> Experiment:
    try:
        return step(scenario)
    except OutOfTime as reason:
        return Experiment(name, finding=f"left undone: {reason}")


def _called_for(trials: Trials) -> Iterator[tuple[str, _Step]]:
    """Yield the experiments that the crash's own evidence calls for."""
    crash, checks = trials.crash, dict(_checks(trials))
    advised = {advice.id for advice in crash.advice}
    for engine in ENGINES:
        if engine.id in advised:
            yield engine.id, partial(_synchronously, trials, engine)
    if "attach-gdb" in advised and backend.can_trace and not tool_for(trials.checks):
        yield "gdb", partial(_traced, trials)  # Stored reports know it by this id.
    has_examples = any(word.startswith(SEED_OPTION) for word in trials.context.options) or _is_in_hypothesis(crash)
    if has_examples and backend.can_fork and crash.fatal and crash.kind not in STUCK_KINDS:
        yield "shrink", partial(_shrunk, trials)
    wanted = ["debug-allocator"] if "heap-check" in advised else []
    wanted += ["valgrind"] if advised & {"heap-check", "reference-count"} else []
    yield from ((name, checks[name]) for name in wanted if name in checks)


def _checks(trials: Trials) -> Iterator[tuple[str, _Step]]:
    """Yield an experiment for each check that the crash has not happened under, the cheapest first."""
    own = trials.checks
    if "heap" not in own and not tool_for(own):
        yield "debug-allocator", partial(_with_debug_allocators, trials)
    if "gc" not in own:
        yield "gc-stress", partial(_with_gc_stress, trials)
    if "memory" not in own:
        # An object that is freed too early leaves readable memory behind, so `gc` alone often shows nothing.
        yield "valgrind", partial(_under_valgrind, trials, "valgrind", ("gc", "memory"))
    if "threads" not in own:
        yield "helgrind", partial(_under_valgrind, trials, "helgrind", ("threads",))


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
    """Tell whether the switch took effect. The program may overrule it, and the rerun then shows nothing new."""
    if any(_calls(thread, engine.overruled) for thread in crash.threads):
        return False
    # A line that waits for its own work may still have a pool's threads do it.
    asking = (thread for thread in crash.threads if any(frame.language == "python" for frame in thread.frames))
    return has_python(crash) or any(_calls(thread, engine.in_force) for thread in asking)


def _calls(thread: Thread, name: str | None) -> bool:
    return name is not None and any(name in (frame.function or "") for frame in thread.frames)


def _traced(trials: Trials, scenario: Scenario) -> Experiment:
    outcome = trials.run("traced", scenario, traces=True)
    finding = f"when traced it is {headline(outcome.same)}{_callers(outcome.same)}" if outcome.same else ""
    return _reported("gdb", trials.command(scenario, flag="--native-crash-trace"), outcome, finding)


def _is_in_hypothesis(crash: Crash) -> bool:
    files = (frame.file or "" for thread in crash.threads for frame in thread.frames)
    return any(file.replace("\\", "/").endswith("/hypothesis/core.py") for file in files)


def _shrunk(trials: Trials, scenario: Scenario) -> Experiment:
    outcome = trials.run("shrinking the input", scenario, shrinks=True)
    if not outcome.shrunk:
        finding = "no example crashed in a process of its own, or the test draws its input as it runs"
        return Experiment("shrink", None, 1, 0, finding if outcome.ran else outcome.not_reached)
    lead = "the time ran out, and the last input that crashed is" if outcome.was_stopped else "the smallest input is"
    return Experiment("shrink", None, 1, 1, f"{lead}\n{outcome.shrunk}")


def _with_debug_allocators(trials: Trials, scenario: Scenario) -> Experiment:
    checks = ("heap", *trials.checks)
    outcome = trials.run("debug-allocator", scenario, checks=checks)
    # They may stop an earlier test, whose damage the crashed one only met.
    stop = next((crash for crash in outcome.crashes if crash.kind == "heap-corruption"), outcome.same)
    finding = f"the debug allocators stop at {headline(stop)}{_in_other_test(trials, stop)}" if stop else ""
    return _reported("debug-allocator", command_for(trials, scenario, checks), outcome._replace(same=stop), finding)


def _with_gc_stress(trials: Trials, scenario: Scenario) -> Experiment:
    checks = (*trials.checks, "gc")
    outcomes = [trials.run("gc-stress", scenario, checks=checks)]
    with contextlib.suppress(OutOfTime):
        while outcomes[-1].same and len(outcomes) < _STRESSED_RUNS:
            outcomes.append(trials.run(f"gc-stress, run {len(outcomes) + 1}", scenario, checks=checks))
    runs, crashes = len(outcomes), sum(outcome.same is not None for outcome in outcomes)
    finding = f"crashed like this in {crashes} of {counted(runs, 'run')} with the collector running at every chance"
    experiment = _reported("gc-stress", command_for(trials, scenario, checks), outcomes[0], finding)
    return replace(experiment, runs=runs, crashes=crashes)


def _under_valgrind(trials: Trials, name: str, checks: tuple[str, ...], whole: Scenario) -> Experiment:
    if "threads" in checks and whole in trials.single_threaded and trials.crash.process == "test":
        return Experiment(name, finding="not needed: no other thread ran during these tests")
    if reason := why_impossible(checks):
        return Experiment(name, finding=f"left undone: {reason}")
    share = _VALGRIND_SHARE if name == "valgrind" else 1
    scenario = _affordable(trials, whole, share)
    outcome = trials.run(f"{name}, which is slow", scenario, checks=checks, share=share)
    command = command_for(trials, scenario, checks)
    limits = [] if scenario == whole else [f"there was time for only {counted(len(scenario.tests), 'earlier test')}"]
    findings = [crash for crash in outcome.crashes if crash.kind == "sanitizer"]
    if not findings:
        nothing = f"it found no {'bad access to a block' if name == 'valgrind' else 'data race'}"
        return Experiment(name, command, 1, 0, "; ".join([nothing if outcome.ran else outcome.not_reached, *limits]))
    # valgrind's allocator survives the damage, so the bad access stands for the crash.
    found = min(findings, key=lambda crash: (crash.nodeid != trials.crash.nodeid, not _names_extension(crash)))
    what, _, details = (found.message or "").partition("\n")
    lines = [f"{what} in {_where(found.frames)}{_in_other_test(trials, found)}", *details.splitlines(), *found.notes]
    lines += [f"{stack.name}: {_where(stack.frames)}" for stack in found.threads if stack.name and stack.frames]
    tests = (found.nodeid,) if found.nodeid else None
    return Experiment(name, command, 1, 1, "\n".join([*lines, *limits]), found.culprit, tests=tests)


def _affordable(trials: Trials, scenario: Scenario, share: float) -> Scenario:
    """Keep as many of the nearest earlier tests as valgrind has time for."""
    start = trials.seconds_of.get(Scenario(), 0) * _VALGRIND_SLOWDOWN
    whole = trials.seconds_of.get(scenario, 0) * _VALGRIND_SLOWDOWN
    seconds = trials.seconds_left * share
    # A difference that is small beside the start of pytest is only the noise of the measurement.
    if whole <= max(seconds, 2 * start):
        return scenario
    count = int(len(scenario.tests) * max(seconds - start, start) / (whole - start))
    tests = scenario.tests[-max(count, 1) :]
    return Scenario(tests, tuple(file for file in scenario.imports if file in set(map(file_of, tests))))


def _names_extension(crash: Crash) -> bool:
    return crash.culprit is not None and role_of(crash.culprit) is Role.EXTENSION


def _where(frames: Sequence[Frame]) -> str:
    frame = culprit_of(frames) or next(iter(frames), Frame())
    return f"{frame_label(frame)} {base_name(place(frame, None))}".rstrip()


def _in_other_test(trials: Trials, crash: Crash) -> str:
    return f", during {crash.nodeid}" if crash.nodeid and crash.nodeid != trials.crash.nodeid else ""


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
