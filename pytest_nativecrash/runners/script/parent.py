"""Starts the program in a plain `python`, and watches it as the guard watches pytest."""

from __future__ import annotations

import json
import sys
from collections.abc import Sequence

from ...process.checks import slowdown, start_for, tool_for
from ...process.debug_log import ignoring
from ...process.forking import PACKAGE_PARENT, Process, keep_exit_statuses
from ...process.invocation import Invocation, decisive_variables
from ...process.launcher import Launcher, WatchOptions, interpreter_flags
from ...process.shared_state import SharedState
from ...process.status import Phase
from ...process.stdlib import gc, os, signal
from .command_line import Command, parse
from .relay import Relay
from .signals import ProgramSignals

_BOOT = os.path.join(os.path.dirname(os.path.abspath(__file__)), "boot")
#: With one of these, Python would not look into `_BOOT`.
_ISOLATING_FLAGS = ("-E", "-I", "-S")
#: A program that ends of one of these was told to.
_ORDINARY_ENDS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGPIPE", "SIGALRM", "SIGUSR1", "SIGUSR2")


def main(words: Sequence[str]) -> int:
    command = parse(words)
    try:
        shared = SharedState.create(None)
    except OSError as error:
        print(f"pytest-nativecrash run: cannot use the temporary folder; set TMPDIR: {error}", file=sys.stderr)
        return 2
    keep_exit_statuses()
    signals = ProgramSignals(shared.progress)
    options = WatchOptions(with_locals=command.verbose, trace=command.trace, watches_script=True)
    launcher = Launcher(options, shared, signals)
    try:
        folder, variables = os.getcwd(), decisive_variables(command.checks)
        invocation = Invocation(command.rerun_options, command.program, folder, folder, True, variables)
        pid, returncode = _watch(command, launcher, invocation, signals)
        if tool_for(command.checks):
            from ...outcome.findings import post_findings_of_program

            if post_findings_of_program(shared, pid, invocation) and returncode == 0 and not shared.observed:
                shared.progress.enter(Phase.EXIT)
                returncode = 1
        may_have_died = _may_have_died(shared, returncode)
        if not (may_have_died or shared.inbox or shared.journal or command.json_path):
            return _as_in_a_shell(returncode)
        from .ending import report_ending

        status = report_ending(
            command, shared, invocation, (pid, returncode) if may_have_died else None, signals.signal
        )
        return _as_in_a_shell(returncode) if status is None else status
    finally:
        launcher.close()
        gc.freeze()  # Python's last collections would only keep the caller waiting.


def _watch(command: Command, launcher: Launcher, invocation: Invocation, signals: ProgramSignals) -> tuple[int, int]:
    relay = Relay(launcher.shared)
    process = _start(command, launcher, invocation, relay)
    signals.follow(process.pid)
    relay.start()
    if terminal := relay.terminal:

        def resize(*_: object) -> None:
            terminal.copy_size()
            with ignoring(ProcessLookupError):  # It may have asked for the size before we had copied it.
                os.kill(process.pid, signal.SIGWINCH)

        signal.signal(signal.SIGWINCH, resize)
    try:
        return process.pid, launcher.wait_for_exit(process)
    finally:
        signals.close()
        relay.finish()


def _start(command: Command, launcher: Launcher, invocation: Invocation, relay: Relay) -> Process:
    python_path = os.environ.get("PYTHONPATH")
    order = {
        "python_path": python_path,
        "package_parent": PACKAGE_PARENT,
        "first_on_path": command.first_on_path,
        "shared": launcher.shared.address,
        "contact": launcher.contact,
        "timeout": command.timeout * slowdown(command.checks),
        "checks": command.checks,
        # The arguments may be too long for one variable, and are there anyway.
        "invocation": invocation._replace(targets=()),
        "words": len(command.program),
    }
    wrapper, variables = start_for(command.checks, launcher.shared.folder, (), os.environ)
    return launcher.spawn(
        [*(flag for flag in interpreter_flags() if flag not in _ISOLATING_FLAGS), *command.program],
        wrapper,
        env={
            **os.environ,
            **variables,
            "PYTHONPATH": os.pathsep.join(filter(None, [_BOOT, python_path])),
            "PYTEST_NATIVECRASH_RUN": json.dumps(order),
        },
        stdout=relay.stdout,
        stderr=relay.stderr,
        close_fds=False,
    )


def _may_have_died(shared: SharedState, returncode: int) -> bool:
    if shared.observed:
        return True
    if returncode < 0:
        return not any(-returncode == getattr(signal, name, None) for name in _ORDINARY_ENDS)
    # Without Python's shutdown, it may be a sanitizer's or a handler's `_exit`.
    return returncode > 0 and shared.progress.phase != Phase.EXIT


def _as_in_a_shell(returncode: int) -> int:
    return returncode if returncode >= 0 else 128 - returncode
