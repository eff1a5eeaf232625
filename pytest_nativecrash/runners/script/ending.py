"""Reports the crashes of a program that has ended, on standard error and in the JSON report."""

from __future__ import annotations

import sys
from dataclasses import replace
from pathlib import Path

from ...model import Crash
from ...process.debug_log import ignoring
from ...process.invocation import Invocation
from ...process.journal import Died, read_events
from ...process.observation import Observation
from ...process.shared_state import SharedState
from ...process.status import Stage
from ...process.stdlib import signal
from ...report import files as document
from .command_line import Command

TIMED_OUT = 124
_LAST_EXIT_STATUS = 255
#: How much output before a subprocess's death may be its own, and how far the relay may have lagged behind it.
_BYTES_BEFORE, _BYTES_AFTER = 1 << 15, 1 << 13


def report_ending(
    command: Command,
    shared: SharedState,
    invocation: Invocation,
    ending: tuple[int, int] | None,
    cancelled_by: signal.Signals | None,
) -> int | None:
    """Report all crashes, and return the exit status that a death sets.

    `ending` holds the pid and the status of a program that may have died.
    """
    death = _death(shared, invocation, *ending) if ending else None
    raised = [event.death.crash for event in read_events(shared)[0] if isinstance(event, Died)]
    own = [replace(crash, command=(sys.executable, *command.program)) for crash in filter(None, [death, *raised])]
    crashes = own + _of_subprocesses(shared, invocation)
    if crashes:
        from ...analysis.masking import masked
        from ...outcome.records import secrets_of_run
        from ...report import text
        from ...report.output import only_unflushed

        secrets = secrets_of_run(invocation)
        crashes = [masked(crash, secrets) for crash in crashes]
        # The rest of the output is on the screen already.
        shown = [replace(crash, output=only_unflushed(crash.output)) for crash in crashes]
        _say("\n" + text.body(shown, command.verbose, invocation.folder))
    if command.json_path:
        try:
            document.write(Path(command.json_path), crashes)
        except OSError as error:
            _say(f"pytest-nativecrash run: --json: cannot write to {command.json_path!r}: {error.strerror}")
    return _exit_status(death, cancelled_by) if death else None


def _death(shared: SharedState, invocation: Invocation, pid: int, returncode: int) -> Crash | None:
    from ...outcome.ending import death_of
    from ...outcome.late import LateStacks

    if 0 < returncode <= _LAST_EXIT_STATUS and not shared.observed:
        shared.progress.stage = Stage.FINISHED  # The status is the program's choice, unless it has printed a crash.
    death = death_of(shared, pid, returncode, invocation)
    return LateStacks(invocation, _say).completed(death.crash) if death else None


def _of_subprocesses(shared: SharedState, invocation: Invocation) -> list[Crash]:
    if not shared.inbox:
        return []
    from ...outcome.records import subprocess_records

    observations = [_with_output_of_then(observation, shared) for observation in shared.inbox.read()[0]]
    return subprocess_records(shared, observations, invocation)


def _with_output_of_then(observation: Observation, shared: SharedState) -> Observation:
    """Add the output from around the subprocess's death, since the program may have gone on for days."""
    if observation.printed is not None:
        return observation
    start = max(observation.stderr_size - _BYTES_BEFORE, 0)
    with Path(shared.path("stderr")).open("rb") as file:
        file.seek(start)
        return observation._replace(printed=file.read(observation.stderr_size - start + _BYTES_AFTER))


def _exit_status(death: Crash, cancelled_by: signal.Signals | None) -> int | None:
    """Give the status that the death stands for. The process's own says nothing, since the watcher has killed it."""
    if death.kind == "timeout":
        return TIMED_OUT
    if death.exit_status is not None:
        return death.exit_status
    number = getattr(signal, death.signal or "", None) or (cancelled_by if death.kind == "killed" else None)
    return 128 + number if number else None


def _say(text: str) -> None:
    with ignoring(OSError):
        sys.stderr.write(text + "\n")
        sys.stderr.flush()
