"""Lays out the report of one crash, as it stands in the terminal and in the JUnit body."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

from ..analysis.blame import is_users, python_location_of, runs_tests
from ..analysis.frames import frame_label
from ..analysis.hangs import idle_subprocesses
from ..model import STUCK_KINDS, Advice, Crash, Frame
from .headline import has_python, headline, in_other_python_thread, is_in_test, sentence
from .lines import Line, clip, counted, place, printable, values
from .output import without_message
from .summary import path_to_fault
from .threads import thread_lines

FRAMES_SHOWN = 30
_MESSAGE_LINES = 12
#: This advice says how to learn more, and nothing about the cause.
_ROUTINE_ADVICE = ("rerun", "symbols", "open-core")
_REPEATED_OUTPUT_LINES = 4
_WIDEST = 400
_WIDEST_VERBOSE = 2000
# Jenkins and GitLab cut or refuse bodies much above this.
LONGEST_BODY = 60_000


def render(
    crash: Crash, verbose: bool = False, root: str | None = None, frames_shown: int = FRAMES_SHOWN
) -> Iterator[Line]:
    """Yield the lines of a crash's report. `root` is the folder that paths are shown relative to."""
    advice = _unfollowed_advice(crash)
    # A hang has many stacks, and what explains it would be lost below them.
    leading = [one for one in advice if crash.kind in STUCK_KINDS and one.id not in _ROUTINE_ADVICE]
    return _laid_out(
        chain([Line(headline(crash), "headline")], _cause(crash)),
        findings(crash, root),
        _python_location(crash, root),
        _advice_lines(leading),
        thread_lines(crash, root, None if verbose else frames_shown),
        (Line(note) for note in crash.notes),
        _advice_lines(one for one in advice if one not in leading),
        chain(_versions(crash), [_signature(crash)]),
        _output(crash),
        widest=_WIDEST_VERBOSE if verbose else _WIDEST,
    )


def repeated(crash: Crash, first_test: str, root: str | None) -> Iterator[Line]:
    """Yield the short report of a crash whose stack has been printed already, for `first_test`."""
    lines = [Line(headline(crash), "headline"), Line(sentence(crash)), *_subtest(crash), _signature(crash)]
    if crash.python_location:
        # There may be hundreds of these, so the first of the values share the line.
        first, *rest = [*values(crash.python_location, "    ")] or [Line("")]
        lines += [Line(f"  {_with_source(crash.python_location, root)}{first.text}", "python"), *rest]
    lines.append(Line(f"  The stack is that of {first_test}, above.", "faint"))
    if crash.output:
        tail = crash.output.split("\n")[-_REPEATED_OUTPUT_LINES:]
        lines += _output(replace(crash, output="\n".join(tail)))
    return _laid_out(lines, widest=_WIDEST)


def _signature(crash: Crash) -> Line:
    return Line(f"Signature: {crash.signature}", "faint")


def _laid_out(*sections: Iterable[Line], widest: int) -> Iterator[Line]:
    for number, section in enumerate(filter(None, map(list, sections))):
        if number:
            yield Line("")
        for text, style in section:
            # A command that is cut short cannot be pasted.
            whole = style == "command" or text.startswith("Signature: ")
            for part in printable(text).split("\n"):
                yield Line(part if whole else clip(part, widest), style)


def plain(crash: Crash, verbose: bool = False, root: str | None = None) -> str:
    return body([crash], verbose, root)


def body(crashes: Sequence[Crash], verbose: bool, root: str | None) -> str:
    """Return the report of one test's crashes, with each signature once, short enough for any CI system."""
    reports = [
        "\n".join(line.text for line in (*render(crash, verbose, root), *repetition(count, crash)))
        for crash, count in distinct(crashes)
    ]
    text = "\n\n".join(reports)
    if len(text) > LONGEST_BODY:
        half = LONGEST_BODY // 2
        text = printable(f"{text[:half]}\n… (the JSON report has the rest)\n{text[-half:]}")
    return text


def distinct(crashes: Sequence[Crash]) -> list[tuple[Crash, int]]:
    """Return the crashes that a report shows, each with the number of those that are like it."""
    idle = idle_subprocesses(crashes)
    crashes = [crash for crash in crashes if all(crash is not other for other in idle)] or crashes[:1]
    # A stuck process is caught at any line of its loop.
    keys = [(crash.process, crash.signature, crash.kind in STUCK_KINDS or path_to_fault(crash)) for crash in crashes]
    counts = Counter(keys)
    shown = [(crash, count) for crash, key in zip(crashes, keys, strict=True) if (count := counts.pop(key, 0))]
    return _with_subprocess_advice_first(shown)


def _with_subprocess_advice_first(shown: list[tuple[Crash, int]]) -> list[tuple[Crash, int]]:
    """Move what explains a subprocess's hang up into the report of the test, which only waits for it."""
    if not shown or shown[0][0].kind not in STUCK_KINDS or shown[0][0].process == "subprocess":
        return shown
    test = shown[0][0]
    for index, (other, count) in enumerate(shown):
        moved = [advice for advice in other.advice if advice.id not in _ROUTINE_ADVICE]
        if moved and other.process == "subprocess" and other.nodeid == test.nodeid:
            moved.sort(key=lambda advice: advice.command is not None)  # A cause comes before an experiment.
            lead = Advice(
                "subprocess", f"{headline(replace(other, message=None))}, in a subprocess (its stack is below):"
            )
            shown[index] = replace(other, advice=tuple(one for one in other.advice if one not in moved)), count
            shown[0] = replace(test, advice=(lead, *moved, *test.advice)), shown[0][1]
            break
    return shown


def repetition(count: int, crash: Crash) -> Iterator[Line]:
    if count == 1:
        return
    if not crash.fatal:
        yield Line(f"This was reported {count} times.")
    else:
        yield Line(f"{count} subprocesses {'were stuck' if crash.kind in STUCK_KINDS else 'died'} in this way.")


def findings(crash: Crash, root: str | None) -> Iterator[Line]:
    if crash.experiments:
        yield Line("Diagnosis" + (f": {crash.verdict}" if crash.verdict else ""), "title")
    for experiment in crash.experiments:
        yield Line(f"  {experiment.id}: {experiment.finding}".replace("\n", "\n    "))
        if experiment.culprit:
            found = experiment.culprit
            yield Line(f"    {frame_label(found)}   {_with_source(found, root)}".rstrip(), "culprit")
        if experiment.python_location:
            yield Line(f"    {_with_source(experiment.python_location, root)}", "python")
        if experiment.command:
            yield Line(f"    {experiment.command}", "command")


def _with_source(frame: Frame, root: str | None) -> str:
    return f"{place(frame, root)}   {frame.source or ''}".rstrip()


def _cause(crash: Crash) -> Iterator[Line]:
    yield Line(sentence(crash))
    lines = (crash.message or "").splitlines()
    if lines and printable(" ".join(lines[0].split())) in headline(crash):
        del lines[0]
    for line in lines[:_MESSAGE_LINES]:
        yield Line(f"  {line}", "headline")
    if len(lines) > _MESSAGE_LINES:
        yield Line(f"  … {counted(len(lines) - _MESSAGE_LINES, 'more line')}", "faint")
    if crash.resident_bytes and crash.kind in ("killed", "out-of-memory"):
        yield Line(f"The process had {crash.resident_bytes / 2**20:,.0f} MiB resident when it was last seen.")
    yield from _subtest(crash)
    if crash.instruction:
        yield Line(f"Faulting instruction: {crash.instruction}")
    if crash.command:
        yield Line(f"Command: {' '.join(shlex.join(crash.command).splitlines())}")


def _subtest(crash: Crash) -> Iterator[Line]:
    """Describe the subtest as pytest does in the title of its failure."""
    parts = [f"[{crash.subtest}]"] if crash.subtest else []
    parts += [f"({', '.join(crash.subtest_parameters)})"] if crash.subtest_parameters else []
    if parts:
        yield Line(f"Subtest: {' '.join(' '.join(parts).splitlines())}", "python")


def _python_location(crash: Crash, root: str | None) -> Iterator[Line]:
    location = crash.python_location
    if location is None:
        return
    subject = "The test" if is_in_test(crash) else "Python"
    is_own = has_python(crash)
    if in_other_python_thread(crash):
        is_own = any(is_users(frame, crash.nodeid) for frame in crash.frames)
        subject = "That thread" if is_own else subject
    yield Line(f"{subject} was {'at' if is_own else 'waiting at'}", "title")
    yield Line(f"  {_with_source(location, root)}", "python")
    yield from values(location, "    ")
    tests = [thread for thread in crash.threads if runs_tests(thread)]
    if subject == "That thread" and (line := python_location_of(tuple(tests), crash.nodeid)):
        yield Line(f"  while the test stood at {place(line, root)}", "python")
        yield from values(line, "    ")


def _unfollowed_advice(crash: Crash) -> list[Advice]:
    """Return the advice that diagnosis has not followed already. Any other command makes the plain rerun needless."""
    done = {experiment.id for experiment in crash.experiments if experiment.runs}
    if done & {"valgrind", "debug-allocator"}:
        done.add("heap-check")
    if any(experiment.id == "valgrind" and experiment.crashes for experiment in crash.experiments):
        done.add("reference-count")
    has_command = any(advice.id != "rerun" and "pytest" in (advice.command or "") for advice in crash.advice)
    if has_command or done:
        done.add("rerun")
    return [advice for advice in crash.advice if advice.id not in done]


def _advice_lines(advice: Iterable[Advice]) -> Iterator[Line]:
    for one in advice:
        yield Line(one.text)
        if one.command:
            yield Line(f"  {one.command}", "command")


def _versions(crash: Crash) -> Iterator[Line]:
    if crash.environment and crash.environment.packages:
        named = [f"{name} {version}" for name, version in crash.environment.packages.items()]
        named += [f"Python {crash.environment.python}"] if crash.environment.python else []
        yield Line(f"Versions: {', '.join(named)}", "faint")


def _output(crash: Crash) -> Iterator[Line]:
    if lines := without_message(crash.output or "", crash.message):
        yield Line("Last output", "title")
        yield from (Line(f"| {line}".rstrip()) for line in lines)
