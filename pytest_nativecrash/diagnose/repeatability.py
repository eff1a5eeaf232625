"""`alone` and `bisect`: does the crash come again, and what does it take?

The smallest part of a list that still has an effect.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..model import Experiment
from ..process.debug_log import ignoring
from ..report.headline import headline
from ..report.lines import counted
from .trials import Outcome, OutOfTime, Scenario, Trials, file_of

_MOST_RUNS = 5
_RUNS_WHEN_ALL_CRASH = 3
_NAMES_SHOWN = 10


def find_scenario(trials: Trials) -> tuple[str | None, Scenario, list[Experiment]]:
    """The verdict, the least that brings the crash back, and the experiments that showed it."""
    crash, death = trials.crash, trials.death
    own_file = file_of(crash.nodeid or "")
    everything = Scenario(death.earlier, tuple(file for file in death.files if file != own_file))
    # A crash at shutdown belongs to no test, so "alone" is all that its process ran.
    at_exit = crash.phase == "exit"
    least = everything if at_exit else Scenario()
    alone, verdict = _alone(trials, least)
    must_bisect = verdict == ("deterministic" if at_exit else "not-reproduced")
    if not (must_bisect and any(everything)):
        return verdict, least, [alone]
    bisection = _Bisection(trials, everything, known_to_crash=at_exit)
    experiment = bisection.run()
    if bisection.least is None:
        return (verdict if experiment.runs else None), least, [alone, experiment]
    return (verdict if at_exit else "order-dependent"), bisection.least, [alone, experiment]


def _alone(trials: Trials, scenario: Scenario) -> tuple[Experiment, str | None]:
    outcomes: list[Outcome] = []
    cut_short = ""
    try:
        while len(outcomes) < _MOST_RUNS and all(outcome.ran for outcome in outcomes):
            if len(outcomes) == _RUNS_WHEN_ALL_CRASH and all(outcome.same for outcome in outcomes):
                break
            outcomes.append(trials.run(f"alone, run {len(outcomes) + 1}", scenario))
    except OutOfTime as reason:
        cut_short = f"left undone: {reason}"
    runs, crashes = len(outcomes), sum(outcome.same is not None for outcome in outcomes)
    other = next((outcome.other for outcome in outcomes if outcome.other), None)
    findings = [f"crashed like this in {crashes} of {counted(runs, 'run')}" if runs else ""]
    if other:
        findings.append(f"a run died of something else: {headline(other)}")
    reached = all(outcome.ran for outcome in outcomes)
    if not reached:
        findings.append("a new interpreter did not get as far as the test")
    verdict = None
    if 0 < crashes < runs:
        verdict = "flaky"
    elif reached and (runs > 1 or not cut_short):
        verdict = "deterministic" if crashes else "not-reproduced"
    command = trials.invocation.rerun().command() if any(scenario) else trials.command(scenario)
    return Experiment("alone", command, runs, crashes, "; ".join(filter(None, [*findings, cut_short]))), verdict


class _Bisection:
    def __init__(self, trials: Trials, everything: Scenario, known_to_crash: bool) -> None:
        self._trials, self._everything = trials, everything
        #: The smallest scenario that has crashed so far.
        self.least = everything if known_to_crash else None
        self._outcomes: dict[Scenario, Outcome] = {}

    def run(self) -> Experiment:
        everything = self._everything
        unfinished = ""
        try:
            if self.least or self._crashes(everything):
                tests = smallest(everything.tests, lambda some: self._crashes(everything._replace(tests=some)))
                others = [file for file in everything.imports if file not in set(map(file_of, tests))]
                self.least = Scenario(tests, smallest(others, lambda some: self._crashes(Scenario(tests, some))))
        except OutOfTime as reason:
            unfinished = f"left undone: {reason}"
        runs = len(self._outcomes)
        crashes = sum(outcome.same is not None for outcome in self._outcomes.values())
        if self.least is None:
            return Experiment("bisect", None, runs, crashes, unfinished or self._why_not())
        finding = "\n".join(filter(None, [self._finding(self.least), unfinished]))
        command = self._trials.command(self.least) if not unfinished or len(self.least.tests) <= _NAMES_SHOWN else None
        return Experiment("bisect", command, runs, crashes, finding, tests=(*self.least.imports, *self.least.tests))

    def _crashes(self, scenario: Scenario) -> bool:
        if scenario not in self._outcomes:
            label = (
                f"bisect, with {counted(len(scenario.tests), 'test')} and {counted(len(scenario.imports), 'import')}"
            )
            self._outcomes[scenario] = self._trials.run(label, scenario)
        crashed = self._outcomes[scenario].same is not None
        if crashed and (self.least is None or sum(map(len, scenario)) < sum(map(len, self.least))):
            self.least = scenario
        return crashed

    def _why_not(self) -> str:
        finding = "it did not crash like this after the earlier tests and imports either"
        with ignoring(StopIteration):
            other = next(outcome.other for outcome in self._outcomes.values() if outcome.other)
            finding += f"; the run died of something else: {headline(other)}"
        return finding

    def _finding(self, least: Scenario) -> str:
        causes = [*(f"importing {file}" for file in least.imports), *least.tests]
        if not causes:
            return "it takes no test and no test file: look at the conftests and plugins"
        if len(causes) > _NAMES_SHOWN:
            causes[_NAMES_SHOWN:] = [f"and {len(causes) - _NAMES_SHOWN} more"]
        lead = "it is left behind by" if self._trials.crash.phase == "exit" else "it crashes after"
        return f"{lead} {causes[0]}" if len(causes) == 1 else "\n".join([f"{lead} all of", *causes])


def smallest(candidates: Sequence[str], has_effect: Callable[[tuple[str, ...]], bool]) -> tuple[str, ...]:
    """All of `candidates` together are known to have it. One to blame takes at most 2 log₂ n + 1 calls."""

    def holds(indexes: list[int]) -> bool:
        return has_effect(tuple(candidates[index] for index in sorted(indexes)))

    def shrink(indexes: list[int], kept: list[int]) -> list[int]:
        if len(indexes) == 1:
            return indexes
        first, second = indexes[: len(indexes) // 2], indexes[len(indexes) // 2 :]
        for half in (second, first):  # The nearer half is the likelier.
            if holds(kept + half):
                return shrink(half, kept)
        needed = shrink(first, kept + second)
        return needed + shrink(second, kept + needed)

    if not candidates or holds([]):
        return ()
    return tuple(candidates[index] for index in shrink(list(range(len(candidates))), []))
