"""Finds out how often a crash comes again, and which of the earlier tests and imports it takes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..model import Experiment
from ..report.headline import headline
from ..report.lines import counted
from .trials import Outcome, OutOfTime, Scenario, Trials, file_of

_RUNS_WHEN_ALL_CRASH, _FIRST_RUNS = 3, 5
#: A crash rate is told well enough by this many crashes.
_ENOUGH_CRASHES = 5
_NAMES_SHOWN = 10


class Series:
    """Counts the crashes in repeated runs of one scenario."""

    def __init__(self, trials: Trials, name: str, scenario: Scenario) -> None:
        self._trials, self._name, self.scenario = trials, name, scenario
        self._outcomes: list[Outcome] = []
        self._left_undone = ""

    @property
    def runs(self) -> int:
        return len(self._outcomes)

    @property
    def crashes(self) -> int:
        return sum(outcome.same is not None for outcome in self._outcomes)

    @property
    def can_run(self) -> bool:
        """Tell whether time is left, and whether a new interpreter gets as far as the test."""
        return not self._left_undone and (not self._outcomes or self.has_reached_test)

    @property
    def has_reached_test(self) -> bool:
        return any(outcome.ran for outcome in self._outcomes)

    def run(self) -> None:
        number = self.runs + 1
        label = f"{self._name}, run {number}" if number <= _FIRST_RUNS or number % 10 == 0 else None
        try:
            self._outcomes.append(self._trials.run(label, self.scenario))
        except OutOfTime as reason:
            self._left_undone = f"left undone: {reason}"

    def always_crashes(self, runs: int) -> bool:
        """Run until one run does not crash, or until that many have."""
        while self.can_run and self.crashes == self.runs < runs:
            self.run()
        return self.crashes == self.runs > 1

    def experiment(self) -> Experiment:
        findings = [f"crashed like this in {self.crashes} of {counted(self.runs, 'run')}" if self.runs else ""]
        if self._name != "alone" and self.runs:
            tests, imports = self.scenario
            findings[0] += f", after {counted(len(tests), 'test')} and {counted(len(imports), 'other file')}"
        if other := next((outcome.other for outcome in self._outcomes if outcome.other), None):
            findings.append(f"a run died of something else: {headline(other)}")
        if self._outcomes and not self.has_reached_test:
            findings.append(self._outcomes[0].not_reached)
        finding = "; ".join(filter(None, [*findings, self._left_undone]))
        return Experiment(self._name, command_for(self._trials, self.scenario), self.runs, self.crashes, finding)


class Repeatability:
    """Runs the test alone and after its predecessors, and gives the verdict."""

    def __init__(self, trials: Trials) -> None:
        self._trials, context = trials, trials.context
        own_file = file_of(trials.crash.nodeid or "")
        everything = Scenario(context.earlier_tests, tuple(file for file in context.imported_files if file != own_file))
        # A crash at shutdown belongs to no test, so "alone" is all that its process ran.
        self._is_at_exit = trials.crash.phase == "exit"
        self._alone = Series(trials, "alone", everything if self._is_at_exit else Scenario())
        self._in_order = Series(trials, "in-order", everything) if everything != self._alone.scenario else None
        self._bisection: Experiment | None = None
        #: This is the least that is known to bring the crash back, or else all that came before it.
        self.scenario = everything
        #: This is "deterministic" or "order-dependent", once the crash is known to come each time.
        self.certainty: str | None = None

    @property
    def _series(self) -> list[Series]:
        """List the series that are worth running. The earlier tests do not matter to a test that crashes alone."""
        return [self._alone, self._in_order] if self._in_order and not self._alone.crashes else [self._alone]

    @property
    def has_crashed(self) -> bool:
        return any(series.crashes for series in self._series)

    @property
    def is_frequent(self) -> bool:
        return any(4 * series.crashes > series.runs for series in self._series)

    @property
    def has_reached_test(self) -> bool:
        return any(series.has_reached_test for series in self._series)

    def begin(self) -> None:
        """Make the few runs that settle a crash which comes each time."""
        alone, in_order = self._alone, self._in_order
        if alone.always_crashes(_RUNS_WHEN_ALL_CRASH):
            self.certainty, self.scenario = "deterministic", alone.scenario
            if self._is_at_exit and any(alone.scenario):
                self._bisect()
            return
        while alone.can_run and alone.runs < _FIRST_RUNS:
            alone.run()
        if alone.crashes:
            self.scenario = alone.scenario
        elif in_order and in_order.always_crashes(_RUNS_WHEN_ALL_CRASH):
            self.certainty = "order-dependent"
            self._bisect()

    def run_more(self, most_runs: int, share: float) -> None:
        """Measure a rare crash's rate, in that share of the time that is left."""
        trials = self._trials
        reserve = trials.seconds_left * (1 - share)

        def is_worthwhile(series: Series) -> bool:
            has_time = trials.seconds_left - trials.seconds_of.get(series.scenario, 0) > reserve
            return has_time and series.can_run and series.runs < most_runs and series.crashes < _ENOUGH_CRASHES

        while candidates := list(filter(is_worthwhile, self._series)):
            min(candidates, key=lambda series: (not series.crashes, series.runs)).run()
            if self._in_order and self._in_order.crashes >= _ENOUGH_CRASHES and self._alone.runs >= self._in_order.runs:
                break
        if self._alone.crashes:
            self.scenario = self._alone.scenario

    def verdict(self, was_provoked: bool) -> str | None:
        """Give the verdict, or None if too little could be run. `was_provoked` says that a check showed a fault."""
        if self.certainty:
            return self.certainty
        if was_provoked or any(0 < series.crashes < series.runs for series in self._series):
            return "flaky"
        has_tried = all(series.runs for series in self._series) and self._alone.runs > 1 and self.has_reached_test
        return "not-reproduced" if has_tried and not self.has_crashed else None

    def experiments(self) -> list[Experiment]:
        if self._bisection:
            return [self._alone.experiment(), self._bisection]
        tried = [self._in_order] if self._in_order and (self._in_order.runs or not self._in_order.can_run) else []
        return [series.experiment() for series in (self._alone, *tried)]

    def _bisect(self) -> None:
        bisection = _Bisection(self._trials, self.scenario)
        self._bisection = bisection.run()
        self.scenario = bisection.least


def command_for(trials: Trials, scenario: Scenario, checks: Sequence[str] | None = None) -> str:
    """Write a rerun for the user's shell. For a long list of tests, this is the run as it was asked for."""
    return trials.command(scenario if sum(map(len, scenario)) <= _NAMES_SHOWN else None, checks=checks)


class _Bisection:
    def __init__(self, trials: Trials, everything: Scenario) -> None:
        """`everything` is known to bring the crash back."""
        self._trials, self._everything = trials, everything
        #: This is the smallest scenario that has crashed so far.
        self.least = everything
        self._crashed = {everything: True}

    def run(self) -> Experiment:
        everything, unfinished = self._everything, ""
        try:
            tests = smallest(everything.tests, lambda some: self._crashes(everything._replace(tests=some)))
            others = [file for file in everything.imports if file not in set(map(file_of, tests))]
            self.least = Scenario(tests, smallest(others, lambda some: self._crashes(Scenario(tests, some))))
        except OutOfTime as reason:
            unfinished = f"left undone: {reason}"
        least, finding = self.least, "\n".join(filter(None, [self._finding(), unfinished]))
        command = command_for(self._trials, least) if unfinished else self._trials.command(least)
        runs, crashes = len(self._crashed), sum(self._crashed.values())
        return Experiment("bisect", command, runs, crashes, finding, tests=(*least.imports, *least.tests))

    def _crashes(self, scenario: Scenario) -> bool:
        if scenario not in self._crashed:
            size = f"{counted(len(scenario.tests), 'test')} and {counted(len(scenario.imports), 'import')}"
            self._crashed[scenario] = self._trials.run(f"bisect, with {size}", scenario).same is not None
        if self._crashed[scenario] and sum(map(len, scenario)) < sum(map(len, self.least)):
            self.least = scenario
        return self._crashed[scenario]

    def _finding(self) -> str:
        causes = [*(f"importing {file}" for file in self.least.imports), *self.least.tests]
        if not causes:
            return "it takes no test and no test file: look at the conftests and plugins"
        if len(causes) > _NAMES_SHOWN:
            causes[_NAMES_SHOWN:] = [f"and {len(causes) - _NAMES_SHOWN} more"]
        lead = "it is left behind by" if self._trials.crash.phase == "exit" else "it crashes after"
        return f"{lead} {causes[0]}" if len(causes) == 1 else "\n".join([f"{lead} all of", *causes])


def smallest(candidates: Sequence[str], has_effect: Callable[[tuple[str, ...]], bool]) -> tuple[str, ...]:
    """Find a smallest part of `candidates` that has the effect which all of them together are known to have.

    If one of them is to blame, this takes at most 2 log₂ n + 1 calls.
    """

    def suffices(indexes: list[int]) -> bool:
        return has_effect(tuple(candidates[index] for index in sorted(indexes)))

    def shrink(indexes: list[int], kept: list[int]) -> list[int]:
        if len(indexes) == 1:
            return indexes
        first, second = indexes[: len(indexes) // 2], indexes[len(indexes) // 2 :]
        for half in (second, first):  # The nearer half is the likelier.
            if suffices(kept + half):
                return shrink(half, kept)
        needed = shrink(first, kept + second)
        return needed + shrink(second, kept + needed)

    if not candidates or suffices([]):
        return ()
    return tuple(candidates[index] for index in shrink(list(range(len(candidates))), []))
