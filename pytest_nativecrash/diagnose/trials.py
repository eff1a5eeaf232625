"""One rerun in a new interpreter, and whether it died in the same way."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import pytest

from ..analysis.command import Rerun
from ..analysis.frames import frame_label
from ..analysis.signature import generalised
from ..child.launcher import PytestLauncher
from ..integration.options import pinned_options
from ..integration.serialize import field_of
from ..model import Crash
from ..outcome.ending import death_of
from ..process import journal
from ..process.cancel import Cancellation
from ..process.invocation import Invocation
from ..process.journal import Death
from ..process.spec import Isolation
from ..process.stdlib import open, os, shutil, tempfile, time
from ..report.lines import clip
from ..settings import SETTINGS

_TERMINAL_BYTES = 1 << 14


class OutOfTime(Exception):
    """The text says why: the budget, or Ctrl-C."""


class Scenario(NamedTuple):
    #: Tests to run before the one that crashed.
    tests: tuple[str, ...] = ()
    #: Files to collect, although none of their tests is run.
    imports: tuple[str, ...] = ()


class Outcome(NamedTuple):
    #: The crash that is being diagnosed, if it came again.
    same: Crash | None
    #: Another crash, if that came instead.
    other: Crash | None
    #: Whether the test was reached at all.
    ran: bool
    #: How the rerun's own output begins.
    first_words: str = ""

    @property
    def not_reached(self) -> str:
        return "the test was not reached" + (f": {self.first_words}" if self.first_words else "")


class Trials:
    def __init__(
        self,
        config: pytest.Config,
        invocation: Invocation,
        death: Death,
        seconds: float,
        say: Callable[[str], None],
        cancellation: Cancellation,
    ) -> None:
        self._config, self.invocation, self._say, self._cancellation = config, invocation, say, cancellation
        self.settings = config.stash[SETTINGS]
        self.death, self.crash = death, death.crash
        self._isolation = (death.isolation or Isolation())._replace(expect=None, match=None)
        self._deadline = time.monotonic() + seconds
        self._launchers: dict[str, PytestLauncher] = {}
        self.folder = os.path.realpath(tempfile.mkdtemp(prefix="pytest-nativecrash-"))

    def __enter__(self) -> Trials:
        return self

    def __exit__(self, *_: object) -> None:
        for launcher in self._launchers.values():
            launcher.close()
        shutil.rmtree(self.folder, ignore_errors=True)

    def run(
        self,
        label: str,
        scenario: Scenario,
        env: Mapping[str, str] | None = None,
        launcher: Sequence[str] = (),
        under_gdb: bool = False,
    ) -> Outcome:
        self._check_time()
        self._say(f"diagnosing {self.crash.nodeid or self.crash.phase}: {label}")
        children = self._launcher("attach" if under_gdb else "off" if self.settings.gdb_mode == "off" else "auto")
        shared = children.shared
        shared.clear()
        shared.journal.cut()
        spec = children.spec(
            "trial",
            run_folder=None,
            files=self._files(scenario),
            nodeids=(*scenario.tests, *filter(None, [self.crash.nodeid if self.death.in_test else None])),
            isolation=self._isolation,
            pinned_options=pinned_options(self._config),
        )
        if launcher:  # A program that runs under valgrind cannot be read from outside, and is many times slower.
            spec = spec._replace(contact=None, isolation=None)
        with open(shared.path("terminal"), "wb") as output, self._cancellation.listening():
            process = children.spawn_pytest(spec, self._environment(env), launcher, output)
            returncode = children.wait_for_exit(process, self._deadline)
        death = death_of(shared, process.pid, returncode, self.invocation)
        self._check_time()
        events, _ = journal.read_events(shared)
        for name in ("scratch", "scratch-cache"):
            shutil.rmtree(shared.path(name), ignore_errors=True)
        words = shared.tail("terminal", _TERMINAL_BYTES).decode(errors="replace").split()
        return self._outcome(events, death)._replace(first_words=clip(" ".join(words), 300))

    def command(
        self,
        scenario: Scenario,
        env: Mapping[str, str] | None = None,
        flag: str | None = "--native-crash",
    ) -> str:
        """The same rerun, for the user's shell."""
        return self.rerun(scenario).command(flag, env)

    def rerun(self, scenario: Scenario) -> Rerun:
        targets = [*scenario.tests, self.crash.nodeid if self.crash.phase != "exit" else None]
        rerun = self.invocation.rerun(*targets)
        if scenario.imports:
            position = {file: number for number, file in enumerate(self.death.files)}
            together = [*scenario.imports, *filter(None, targets)]
            rerun = self.invocation.rerun(
                *sorted(together, key=lambda nodeid: position.get(file_of(nodeid), len(position)))
            )
            rerun = replace(rerun, options=(*rerun.options, *(f"--deselect={file}" for file in scenario.imports)))
        if len(scenario.tests) > 0 and self._config.pluginmanager.has_plugin("randomly"):
            rerun = replace(rerun, options=(*rerun.options, "-p", "no:randomly"))
        return replace(rerun, env={**rerun.env, **self._environment(None)})

    def _environment(self, env: Mapping[str, str] | None) -> dict[str, str]:
        return {**(self._isolation.env or {}), **(env or {})}

    def _files(self, scenario: Scenario) -> tuple[str, ...]:
        own = [self.crash.nodeid] if self.crash.nodeid else []
        wanted = dict.fromkeys(map(file_of, (*scenario.imports, *scenario.tests, *own)))
        # In the order of their first import, which may be the very cause.
        return (
            *(file for file in self.death.files if file in wanted),
            *(f for f in wanted if f not in self.death.files),
        )

    def _launcher(self, gdb_mode: str) -> PytestLauncher:
        if gdb_mode not in self._launchers:
            options = {"gdb_mode": gdb_mode, "cores": None, "announces": False}
            self._launchers[gdb_mode] = PytestLauncher(self._config, self._cancellation, self.folder, **options)
        return self._launchers[gdb_mode]

    def _check_time(self) -> None:
        if self._cancellation.signal:
            raise OutOfTime("the run was cancelled")
        if time.monotonic() >= self._deadline:
            budget = self.settings.diagnose_budget
            raise OutOfTime(f"the time budget of {budget:g} s is spent (--native-crash-diagnose-budget)")

    def _outcome(self, events: list[journal.Event], death: Death | None) -> Outcome:
        reports = [event.report for event in events if isinstance(event, journal.Logged | journal.Collected)]
        crashes = [Crash.from_json(data) for report in reports for data in field_of(report, "native_crashes")]
        if death:
            crashes += death.crashes
        same = next((crash for crash in crashes if _is_same(self.crash, crash)), None)
        begun = [event.nodeid for event in events if isinstance(event, journal.Began)]
        ran = not self.death.in_test or self.crash.nodeid in begun
        return Outcome(same, None if same or not crashes else crashes[-1], ran)


def file_of(nodeid: str) -> str:
    return nodeid.partition("::")[0]


def _is_same(original: Crash, rerun: Crash) -> bool:
    """Looser than the signature, since an experiment changes the callers."""
    if original.nodeid != rerun.nodeid:
        return False
    if not original.frames and not original.message:  # Only how it died is known.
        return (original.signal, original.exit_status) == (rerun.signal, rerun.exit_status)
    if original.kind != rerun.kind:
        return False
    if original.kind == "heap-corruption":  # It is noticed wherever the allocator happens to look.
        return True
    if original.culprit and rerun.culprit:
        return frame_label(original.culprit) == frame_label(rerun.culprit)
    return generalised(original.message or "") == generalised(rerun.message or "")
