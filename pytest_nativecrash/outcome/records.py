"""Evidence to a record, with what only a live run knows: the test, the phase, the command and the source."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace

from ..analysis import analyse
from ..analysis.masking import masked, secrets_in_environment, secrets_in_record, secrets_in_words, without_values
from ..analysis.printed import with_printed
from ..evidence import Evidence
from ..ipc.child_spec import Isolation
from ..ipc.invocation import Invocation
from ..ipc.observation import Observation, one_for_each_process
from ..ipc.shared_state import SharedState
from ..model import Crash, Frame
from ..system.debug_log import ignoring
from ..system.stdlib import open, os
from ..traces import read_traces
from .environment import environment_of
from .numpy_abi import numpy_mismatch
from .output import dump_of, own_secrets, printed_lines
from .places import in_notebook


def record_of(
    evidence: Evidence,
    nodeid: str | None,
    phase: str | None,
    process: str,
    invocation: Invocation,
    secrets_of_process: frozenset[str] = frozenset(),
) -> Crash:
    evidence = in_notebook(evidence, nodeid, invocation.root)
    secrets = secrets_of_run(invocation) | secrets_in_record(evidence) | secrets_of_process
    # The evidence is masked too, so that the signature is the same whatever a secret's value is.
    evidence = masked(evidence if invocation.shows_values else without_values(evidence), secrets)
    crash = analyse(evidence, nodeid, invocation.rerun(nodeid))
    culprit, location = (with_source(frame, invocation.folder) for frame in (crash.culprit, crash.python_location))
    crash = replace(crash, phase=phase, process=process, culprit=culprit, python_location=location)
    advice = (*numpy_mismatch(crash, evidence.libraries), *crash.advice)
    return masked(replace(crash, advice=advice, environment=environment_of(crash)), secrets)


def secrets_of_run(invocation: Invocation, isolation: Isolation | None = None) -> set[str]:
    """Returns the secrets in the run's command line, in this process's environment and in a test's marker."""
    words = [*invocation.options, *invocation.targets]
    of_marker = secrets_in_environment(isolation.env) if isolation and isolation.env else set()
    return own_secrets() | secrets_in_words(words) | of_marker


def observed_record(observation: Observation, process: str, invocation: Invocation) -> Crash:
    phase = observation.phase.in_record
    crash = record_of(observation.evidence, observation.nodeid, phase, process, invocation, observation.secrets)
    return replace(crash, advice=crash.advice + observation.advice)


def subprocess_records(
    shared: SharedState, observations: Sequence[Observation], invocation: Invocation, output: Sequence[str] = ()
) -> list[Crash]:
    """`output` is what the test has printed since it was last read."""
    crashes = []
    for observation in one_for_each_process(observations):
        if observation.printed is None:
            lines = [*output, *printed_lines(shared, observation), *dump_of(shared, observation)]
        else:
            lines = b"\n".join([observation.printed, observation.dump]).decode(errors="replace").split("\n")
        printed = list(read_traces(lines))
        if observation.is_hearsay and not any(trace.signal == observation.evidence.signal for trace in printed):
            continue
        # The subprocesses share one stream, so with several messages in it there is no telling whose is whose.
        if len({trace.message for trace in printed if trace.message}) > 1:
            printed = list(read_traces(observation.dump.decode(errors="replace").splitlines()))
        evidence = with_printed(observation.evidence, printed)
        crashes.append(observed_record(observation._replace(evidence=evidence), "subprocess", invocation))
    return crashes


def with_source(frame: Frame | None, folder: str) -> Frame | None:
    if frame is None or not frame.file or not frame.line:
        return frame
    path = os.path.join(folder, frame.file)
    text = ""
    if os.path.isfile(path):
        with ignoring(OSError), open(path, encoding="utf-8", errors="replace") as file:
            text = next(itertools.islice(file, frame.line - 1, None), "").strip()
    return replace(frame, source=text[:200] or frame.source)
