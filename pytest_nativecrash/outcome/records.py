"""Turns evidence into a record, and adds what only a live run knows.

That is the test, its phase, the command that runs it again, the lines of source, and the releases that are installed.
"""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..analysis import analyse
from ..analysis.frames import base_name
from ..analysis.masking import masked, secrets_in_environment, secrets_in_record, secrets_in_words, without_values
from ..analysis.merge import Source, merge, merge_printed
from ..evidence import Evidence
from ..logs import read_traces
from ..model import STUCK_KINDS, Advice, Crash, Frame
from ..process.debug_log import ignoring
from ..process.invocation import Invocation
from ..process.observation import Observation
from ..process.shared_state import SharedState
from ..process.spec import Isolation
from ..process.stdlib import mmap, open, os
from .environment import environment_of
from .messages import with_message
from .output import dump_of, own_secrets, printed_lines, unflushed_output
from .places import in_notebook

# NumPy 2 moved this library from `numpy/core`. NumPy 1.26 has only Python files in `numpy/_core`.
_NUMPY_2 = re.compile(r"/numpy/_core/_multiarray_umath\.[^/]*so$")
# An extension holds the name of the module from which it takes NumPy's C API. The headers of NumPy 2, and pybind11
# from 2.12 on, also hold the new name.
_OLD_NAMES = (b"numpy.core._multiarray_umath\0", b"numpy.core.multiarray\0")
_NEW_NAME = b"numpy._core"
_LARGEST_SEARCHED = 1 << 28


def numpy_mismatch(crash: Crash, libraries: Sequence[str]) -> Iterator[Advice]:
    """Advise on an extension that was built for NumPy 1, if NumPy 2 is among the loaded `libraries`."""
    library = crash.culprit.library if crash.culprit else None
    if library and crash.kind not in STUCK_KINDS and any(map(_NUMPY_2.search, libraries)) and _needs_numpy_1(library):
        yield Advice(
            "numpy-abi",
            f"{base_name(library)} was built for NumPy 1, and NumPy 2 is loaded, whose C structures differ. "
            "Rebuild it against NumPy 2 (with pybind11 2.12 or later, if it uses that), or install 'numpy<2'.",
        )


@functools.lru_cache(maxsize=64)
def _needs_numpy_1(library: str) -> bool:
    with (
        ignoring(OSError, ValueError),
        open(library, "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        is_old = len(data) <= _LARGEST_SEARCHED and any(data.find(name) >= 0 for name in _OLD_NAMES)
        return is_old and data.find(_NEW_NAME) < 0
    return False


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
    """Return the secrets in the run's command line, in this process's environment and in a test's marker."""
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
    """Return a record for each subprocess that died. `output` is what the test has printed since it was last read."""
    crashes = []
    for observation in _one_for_each_process(observations):
        if observation.printed is None:
            lines = [*output, *printed_lines(shared, observation), *dump_of(shared, observation)]
        else:
            lines = b"\n".join([observation.printed, observation.dump]).decode(errors="replace").split("\n")
        printed = list(read_traces(lines))
        if observation.signal_from_shell_status and not any(
            trace.signal == observation.evidence.signal for trace in printed
        ):
            continue
        # The subprocesses share one stream, so with several messages in it there is no telling whose is whose.
        if len({trace.message for trace in printed if trace.message}) > 1:
            printed = list(read_traces(observation.dump.decode(errors="replace").splitlines()))
        own_stderr = observation.printed.decode(errors="replace") if observation.printed else None
        evidence = with_message(merge_printed(observation.evidence, printed), own_stderr)
        crash = observed_record(observation._replace(evidence=evidence), "subprocess", invocation)
        crashes.append(replace(crash, output=unflushed_output(observation, crash)))
    return crashes


def _one_for_each_process(observations: Sequence[Observation]) -> list[Observation]:
    """Join the watcher's reading of a program with its parent's account, which has the command and the output."""
    merged: list[Observation] = []
    ended_on_purpose = {observation.pid for observation in observations if observation.was_sent}
    for new in (observation for observation in observations if observation.pid not in ended_on_purpose):
        if new.signal_from_shell_status and any(
            old.evidence.signal == new.evidence.signal and old.evidence.threads for old in merged
        ):
            continue  # The shell's own child has been read.
        for index, old in enumerate(merged):
            if new.pid and (old.pid, old.evidence.kind) == (new.pid, new.evidence.kind):
                evidence = merge(old.evidence, new.evidence, Source.PARENT)
                merged[index] = old._replace(evidence=evidence, printed=new.printed)
                break
        else:
            merged.append(new)
    return merged


def with_source(frame: Frame | None, folder: str) -> Frame | None:
    if frame is None or not frame.file or not frame.line:
        return frame
    path = os.path.join(folder, frame.file)
    text = ""
    if os.path.isfile(path):
        with ignoring(OSError), open(path, encoding="utf-8", errors="replace") as file:
            text = next(itertools.islice(file, frame.line - 1, None), "").strip()
    return replace(frame, source=text[:200] or frame.source)
