"""Finds the message of a death whose captured output holds no trace in a known format."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from ..analysis.blame import logging_depth
from ..analysis.dying import dying_quotes, last_words, matching_line, quoted_text
from ..analysis.kind import kind_in_frames
from ..analysis.merge import Source, has_same_culprit, merge, merge_printed
from ..analysis.roles import is_sanitizer
from ..evidence import Evidence
from ..logs import read_traces
from ..model import STUCK_KINDS

#: pytest-qt keeps Qt's messages from standard error. They are copied to the log with their level in front.
_QT_FATAL = "QtFatalMsg: "
#: Without capture, pytest's progress stands in front of the first line that a test prints.
_PROGRESS = re.compile(r"^(?:\S+\.py(?:::\S+)? )?(?:\.+(?![./]))?", re.MULTILINE)
_FROM_SHARED_FILE = "The output was not captured, so the message is the last of its kind in pytest's own log."
_FROM_CODE = (
    "The output was not captured, so the message is the text in the library's code. "
    "Run with --capture=fd to get it as it was printed."
)


def with_message(evidence: Evidence, stderr: str | None, log: str = "") -> Evidence:
    """Add a message if there is none yet. `stderr` is the process's own, or None if that was not captured."""
    if evidence.message or evidence.kind in STUCK_KINDS:
        return evidence
    if evidence.signal == "SIGABRT":
        _, is_fatal, by_qt = log.rpartition(_QT_FATAL)
        if text := (by_qt if is_fatal else evidence.recovered.runtime_message).strip():
            evidence = merge_printed(evidence, list(read_traces(text.splitlines())))
            return _with_words(evidence, text)
    if stderr is None:
        return next((found for found in _without_capture(evidence) if found.message), evidence)
    stderr += evidence.recovered.unflushed_stderr
    if words := last_words(evidence, stderr):
        return _with_words(evidence, words)
    # Nothing ties the last line to the dying code, so it counts only if it tells of a failure of a known kind.
    told = _as_in_a_log(evidence, stderr.rstrip().rpartition("\n")[2])
    return merge(evidence, told, Source.LAST_WORDS) if told.kind else evidence


def _without_capture(evidence: Evidence) -> Iterator[Evidence]:
    """Yield the evidence with the message from each place that may have it, the surest first."""
    recovered = evidence.recovered
    own, of_callers = (dying_quotes(evidence, with_callers) for with_callers in (False, True))

    def if_failure(words: str | None) -> str | None:
        # A caller's words may be an earlier line of progress, so they count only if they tell of a failure.
        return words if words and _as_in_a_log(evidence, words).kind else None

    on_stack = matching_line(own, recovered.on_stack) or if_failure(matching_line(of_callers, recovered.on_stack))
    yield _with_words(evidence, on_stack)
    # A trace may be from an earlier test or another process, so the stack must show its kind. No fault prints one.
    shown = [kind_in_frames(evidence)] if evidence.signal not in ("SIGSEGV", "SIGBUS") else []
    of_logger = ["abort", "check-failed"] if shown and logging_depth(evidence.frames) else []
    innermost_first = (trace for line in recovered.on_stack.splitlines() for trace in read_traces([line]))
    yield _with_trace(evidence, innermost_first, shown + of_logger)
    shared_file = _PROGRESS.sub("", recovered.stderr_file)
    in_file = list(read_traces(shared_file.splitlines()))
    if any(map(is_sanitizer, evidence.frames)):
        own_reports = [trace for trace in in_file if trace.kind == "sanitizer" and has_same_culprit(evidence, trace)]
        yield merge_printed(evidence, own_reports)
    yield _with_trace(evidence, reversed(in_file), shown, _FROM_SHARED_FILE)
    yield _with_words(evidence, last_words(evidence, shared_file, is_shared=True))
    yield _with_words(evidence, if_failure(matching_line(of_callers, shared_file.rstrip().rpartition("\n")[2])))
    if not shared_file and (text := quoted_text(own) or if_failure(quoted_text(of_callers))):
        yield merge(_with_words(evidence, text), Evidence(notes=(_FROM_CODE,)), Source.LAST_WORDS)


def _with_trace(evidence: Evidence, traces: Iterable[Evidence], kinds: Sequence[str | None], *notes: str) -> Evidence:
    """Take the message of the first trace that has one of these kinds."""
    for trace in traces:
        if trace.message and trace.kind and trace.kind in kinds:
            return merge(evidence, Evidence(trace.kind, message=trace.message, notes=notes), Source.LAST_WORDS)
    return evidence


def _with_words(evidence: Evidence, words: str | None) -> Evidence:
    if not words:
        return evidence
    return merge(evidence, Evidence(_as_in_a_log(evidence, words).kind, message=words), Source.LAST_WORDS)


def _as_in_a_log(evidence: Evidence, words: str) -> Evidence:
    """Return what `explain` makes of these words before an abort, so that it and a live run agree on the kind."""
    if evidence.signal == "SIGABRT":
        for trace in read_traces([*words.splitlines(), "Fatal Python error: Aborted"], saved=True):
            if trace.fatal and trace.signal in (None, "SIGABRT") and trace.kind not in (None, "abort"):
                return Evidence(trace.kind, message=trace.message, notes=trace.notes)
    return Evidence()
