"""Runs the experiments for one crash, once for each signature."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import pytest

from ..analysis.masking import masked
from ..ipc.cancel import Cancellation
from ..ipc.death import Death
from ..ipc.invocation import Invocation
from ..model import Crash, Experiment
from ..outcome.records import secrets_of_run
from ..settings import SETTINGS
from .experiments import follow_ups
from .ledger import Ledger
from .repeatability import find_scenario
from .trials import OutOfTime, Trials


class Diagnostician:
    def __init__(
        self,
        config: pytest.Config,
        invocation: Invocation,
        run_folder: str,
        say: Callable[[str], None],
        cancellation: Cancellation,
    ) -> None:
        self._config, self._invocation, self._say, self._cancellation = config, invocation, say, cancellation
        self._ledger = Ledger(run_folder, config.stash[SETTINGS].diagnose_budget)

    def diagnose(self, death: Death) -> Crash:
        """The crash with its verdict and experiments. These are run once for each signature."""
        crash = death.crash
        try:
            found = self._ledger.once(crash.signature, lambda seconds: self._experiment(death, seconds))
        except Exception as error:  # A fault of ours must not cost the crash.
            return replace(crash, notes=(*crash.notes, f"Diagnosis failed: {error!r}"))
        notes = crash.notes
        if found.nodeid != crash.nodeid:
            notes += (f"The diagnosis is that of {found.nodeid}, which has the same signature.",)
        diagnosed = replace(crash, verdict=found.verdict, experiments=found.experiments, notes=notes)
        return masked(diagnosed, secrets_of_run(self._invocation, death.isolation))

    def _experiment(self, death: Death, seconds: float) -> Crash:
        with Trials(self._config, self._invocation, death, seconds, self._say, self._cancellation) as trials:
            verdict, scenario, experiments = find_scenario(trials)
            for name, experiment in follow_ups(trials):
                try:
                    experiments.append(experiment(scenario))
                except OutOfTime as reason:
                    experiments.append(Experiment(name, finding=f"left undone: {reason}"))
        return replace(death.crash, verdict=verdict, experiments=tuple(experiments))
