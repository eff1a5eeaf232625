"""Reruns a crashed test in a new interpreter, and tells whether it died in the same way."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import pytest

from ..analysis.advice import with_checks
from ..analysis.command import Rerun
from ..analysis.frames import frame_label
from ..analysis.signature import generalised
from ..child.launcher import PytestLauncher
from ..child.selection import SHRUNK
from ..integration.options import is_known_option, pinned_options
from ..integration.serialize import field_of
from ..model import Context, Crash
from ..outcome.context import harmless
from ..outcome.ending import death_of
from ..process import journal
from ..process.cancel import Cancellation
from ..process.checks import tool_for
from ..process.invocation import Invocation
from ..process.journal import Death
from ..process.spec import Isolation
from ..process.stdlib import open, os, shutil, tempfile, time
from ..report.lines import clip
from ..settings import SETTINGS

_TERMINAL_BYTES = 1 << 14
_CHECK_OPTION = "--native-crash-check="


class OutOfTime(Exception):
    """Ends an experiment. The text says whether the budget or Ctrl-C is the reason."""


class Scenario(NamedTuple):
    #: These tests run before the one that crashed.
    tests: tuple[str, ...] = ()
    #: These files are collected, although none of their tests is run.
    imports: tuple[str, ...] = ()


class Outcome(NamedTuple):
    #: This is the crash that is being diagnosed, if it came again.
    same: Crash | None
    #: These are all crashes and findings of the rerun, in their order.
    crashes: tuple[Crash, ...]
    #: This tells whether the test was reached at all.
    ran: bool
    #: The rerun's own output begins with these words.
    first_words: str = ""
    #: With `shrinks`, these are the arguments of the last example that crashed.
    shrunk: str = ""
    #: The rerun was stopped before its end, when it had found something already.
    was_stopped: bool = False

    @property
    def other(self) -> Crash | None:
        """Return the crash that came in place of the one that is being diagnosed."""
        return self.crashes[-1] if self.crashes and not self.same else None

    @property
    def not_reached(self) -> str:
        return "the test was not reached" + (f": {self.first_words}" if self.first_words else "")


class Trials:
    """Runs the reruns for one crash, within the seconds that it is given."""

    def __init__(
        self,
        config: pytest.Config,
        invocation: Invocation,
        death: Death,
        seconds: float,
        say: Callable[[str], None],
        cancellation: Cancellation,
    ) -> None:
        self._config, self._say, self._cancellation = config, say, cancellation
        self.settings = config.stash[SETTINGS]
        self.death, self.crash = death, death.crash
        self.context = harmless(self.crash.context or Context())
        self._isolation = (death.isolation or Isolation())._replace(expect=None, match=None)
        self._options = [word for word in self.context.options if is_known_option(config, word)]
        recorded = [word.removeprefix(_CHECK_OPTION) for word in self._options if word.startswith(_CHECK_OPTION)]
        #: The crash happened under these checks, so each rerun has them unless it asks for others.
        self.checks = self.settings.checks or tuple(name for word in recorded for name in word.split(","))
        self._options = [word for word in self._options if not word.startswith(_CHECK_OPTION)]
        self._variables = dict(entry.split("=") for entry in self.context.variables)
        replaced = tuple(word.partition("=")[0] + "=" for word in self._options)
        options = (*(word for word in invocation.options if not word.startswith(replaced)), *self._options)
        self.invocation = invocation._replace(options=options, test_seed=None)
        self._deadline = time.monotonic() + seconds
        #: The latest plain rerun of each scenario took this long.
        self.seconds_of: dict[Scenario, float] = {}
        #: These scenarios have been seen to run to their end with no other thread at work.
        self.single_threaded: set[Scenario] = set()
        self._launchers: dict[tuple[bool, bool], PytestLauncher] = {}
        self._folder = os.path.realpath(tempfile.mkdtemp(prefix="pytest-nativecrash-"))

    def __enter__(self) -> Trials:
        return self

    def __exit__(self, *_: object) -> None:
        for launcher in self._launchers.values():
            launcher.close()
        shutil.rmtree(self._folder, ignore_errors=True)

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def run(
        self,
        label: str | None,
        scenario: Scenario,
        env: Mapping[str, str] | None = None,
        checks: Sequence[str] | None = None,
        traces: bool = False,
        shrinks: bool = False,
        share: float = 1,
    ) -> Outcome:
        """Rerun once, within that `share` of the time that is left. `label` is shown to the user."""
        self._check_time()
        if label:
            self._say(f"diagnosing {self.crash.nodeid or self.crash.phase}: {label} ({self.seconds_left:.0f} s left)")
        is_plain = not (env or checks or traces or shrinks)
        checks = self.checks if checks is None else checks
        children = self._launcher(traces, is_under_valgrind=bool(tool_for(checks)))
        shared = children.shared
        shared.clear()
        shared.journal.cut()
        spec = children.spec(
            "trial",
            run_folder=None,
            files=self._files(scenario),
            nodeids=(*scenario.tests, *filter(None, [self.crash.nodeid if self.death.in_test else None])),
            isolation=self._isolation,
            pinned_options=tuple(pair for pair in pinned_options(self._config) if not self._sets(pair[0])),
        )
        if shrinks:
            open(shared.path(SHRUNK), "w").close()
        began, give_up_at = time.monotonic(), time.monotonic() + share * self.seconds_left
        with open(shared.path("terminal"), "wb") as output, self._cancellation.listening():
            process = children.spawn_pytest(spec, self._environment(env), output, self._options, checks)
            returncode = children.wait_for_exit(process, give_up_at)
        if is_plain:
            self.seconds_of[scenario] = time.monotonic() - began
            if shared.progress.was_single_threaded:
                self.single_threaded.add(scenario)
        was_stopped = returncode != 0 and time.monotonic() >= give_up_at
        death = death_of(shared, process.pid, returncode, self.invocation)
        outcome = self._outcome(journal.read_events(shared)[0], death, was_stopped)
        words = shared.tail("terminal", _TERMINAL_BYTES).decode(errors="replace").split()
        shrunk = shared.tail(SHRUNK, _TERMINAL_BYTES).decode(errors="replace")
        for name in ("scratch", "scratch-cache"):
            shutil.rmtree(shared.path(name), ignore_errors=True)
        if shrinks:
            os.remove(shared.path(SHRUNK))
        if self._cancellation.signal or (was_stopped and (is_plain or not (outcome.crashes or shrunk))):
            self._check_time()
            raise OutOfTime("it did not end within its share of the time budget (--native-crash-diagnose-budget)")
        return outcome._replace(first_words=clip(" ".join(words), 300), shrunk=shrunk)

    def command(
        self,
        scenario: Scenario | None,
        env: Mapping[str, str] | None = None,
        flag: str = "--native-crash",
        checks: Sequence[str] | None = None,
    ) -> str:
        """Write the same rerun for the user's shell, or without a scenario the whole run."""
        return self.rerun(scenario, checks).command(flag, env)

    def rerun(self, scenario: Scenario | None, checks: Sequence[str] | None = None) -> Rerun:
        own = self.crash.nodeid if scenario is not None and self.crash.phase != "exit" else None
        scenario = scenario or Scenario()
        targets = [*scenario.tests, own]
        rerun = self.invocation.rerun(*targets)
        if scenario.imports:
            position = {file: number for number, file in enumerate(self.context.imported_files)}
            together = [*scenario.imports, *filter(None, targets)]
            rerun = self.invocation.rerun(
                *sorted(together, key=lambda nodeid: position.get(file_of(nodeid), len(position)))
            )
            rerun = replace(rerun, options=(*rerun.options, *(f"--deselect={file}" for file in scenario.imports)))
        if scenario.tests and self._config.pluginmanager.has_plugin("randomly"):
            rerun = replace(rerun, options=(*rerun.options, "--randomly-dont-reorganize"))
        rerun = with_checks(rerun, self.checks if checks is None else checks)
        return replace(rerun, env={**rerun.env, **self._environment(None)})

    def _sets(self, destination: str) -> bool:
        return any(word.startswith(f"--{destination.replace('_', '-')}=") for word in self._options)

    def _environment(self, env: Mapping[str, str] | None) -> dict[str, str]:
        return {**self._variables, **(self._isolation.env or {}), **(env or {})}

    def _files(self, scenario: Scenario) -> tuple[str, ...]:
        own, imported = [self.crash.nodeid] if self.crash.nodeid else [], self.context.imported_files
        wanted = dict.fromkeys(map(file_of, (*scenario.imports, *scenario.tests, *own)))
        # They are in the order of their first import, which may be the very cause.
        return (*(file for file in imported if file in wanted), *(file for file in wanted if file not in imported))

    def _launcher(self, traces: bool, is_under_valgrind: bool) -> PytestLauncher:
        key, settings = (traces, is_under_valgrind), self.settings
        if key not in self._launchers:
            self._launchers[key] = PytestLauncher(
                self._config,
                self._cancellation,
                self._folder,
                gdb_mode="off" if settings.gdb_mode == "off" or is_under_valgrind else "auto",
                trace=(traces or settings.trace or settings.gdb_mode == "attach") and not is_under_valgrind,
                memory_limit=0 if is_under_valgrind else settings.memory_limit,
                cores=None,
                announces=False,
            )
        return self._launchers[key]

    def _check_time(self) -> None:
        if self._cancellation.signal:
            raise OutOfTime("the run was cancelled")
        if self.seconds_left <= 0:
            budget = self.settings.diagnose_budget
            raise OutOfTime(f"the time budget of {budget:g} s is spent (--native-crash-diagnose-budget)")

    def _outcome(self, events: list[journal.Event], death: Death | None, was_stopped: bool) -> Outcome:
        reports = [event.report for event in events if isinstance(event, journal.Logged | journal.Collected)]
        crashes = [Crash.from_json(data) for report in reports for data in field_of(report, "native_crashes")]
        if death:  # The death of a rerun that we have stopped is our own doing.
            crashes += [*death.subprocess_crashes, *([] if was_stopped else [death.crash])]
        same = next((crash for crash in crashes if _is_same(self.crash, crash)), None)
        begun = [event.nodeid for event in events if isinstance(event, journal.Began)]
        ran = not self.death.in_test or self.crash.nodeid in begun
        return Outcome(same, tuple(crashes), ran, was_stopped=was_stopped)


def file_of(nodeid: str) -> str:
    return nodeid.partition("::")[0]


def _is_same(original: Crash, rerun: Crash) -> bool:
    """Compare more loosely than by the signature, since an experiment changes the callers."""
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
