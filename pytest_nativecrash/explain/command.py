"""The commands `explain` and `known`, which work on saved logs and reports."""

from __future__ import annotations

import argparse
import contextlib
import io
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ..analysis.known import can_be_known, new_entry
from ..analysis.masking import masked, secrets_in_environment
from ..backend import Symbols, backend
from ..model import STUCK_KINDS, Crash
from ..report import files as document
from ..report import summary, text
from ..report.lines import counted, printable
from . import BadInput, read_saved
from .compare import Comparison, compare, with_current_signatures
from .markdown import bug_report

FOUND, NONE_FOUND, BAD_INPUT = 0, 1, 2
MOST_CRASHES = 5_000
#: Past this many frames in all, a crash keeps only what the first of its signature does not tell.
MOST_FRAMES = 25_000
_STACK_DROPPED = "The stack is left out to save memory; an earlier crash with this signature has one."
_UNFINISHED = "its run was cut off, so it lacks the crashes of the tests that did not finish"


def explain(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="pytest-nativecrash explain",
        description="Find and explain the native crashes in saved logs, JUnit XML and JSON reports.",
        epilog="Exit status: 0 if a crash was found (with --baseline, a new one), 1 if none was, 2 for bad input.",
    )
    parser.add_argument("files", nargs="+", metavar="FILE", help="a file, gzipped or not; - is standard input")
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("--json", action="store_true", help="print the JSON record of every crash")
    formats.add_argument("--markdown", action="store_true", help="print a bug report to paste into a tracker")
    parser.add_argument(
        "--baseline",
        action="append",
        metavar="OLD",
        help="tell the new crashes from those in this earlier report; repeat it for each shard",
    )
    parser.add_argument(
        "--symbols",
        action="append",
        metavar="DIR",
        help="name the frames of a JSON report from the debug files or unstripped libraries under DIR",
    )
    parser.add_argument("-v", "--verbose", action="count", help="show all frames and threads, with full names")
    return _run(_explain, parser.parse_args(argv))


def known(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="pytest-nativecrash known",
        description="Print an entry for each distinct crash, to append to the list of --native-crash-known.",
        epilog="Exit status: 0, or 2 for bad input.",
    )
    parser.add_argument("files", nargs="+", metavar="REPORT", help="a JSON report, JUnit XML or log")
    parser.add_argument("--all", action="store_true", help="include the crashes that were known in their run")
    return _run(_print_entries, parser.parse_args(argv))


def _run(command: Callable[[argparse.Namespace], int], options: argparse.Namespace) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        status = command(options)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough. Python would complain again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FOUND
    except KeyboardInterrupt:
        return 130
    return status


def _explain(options: argparse.Namespace) -> int:
    symbols = _symbol_folders(options.symbols) if options.symbols else None
    if options.symbols and symbols is None:
        return BAD_INPUT
    for name in (*options.files, *options.baseline) if options.baseline else ():
        if os.path.isfile(name) and not os.path.getsize(name):
            _complain(name, "the file is empty, so there is nothing to compare")
            return BAD_INPUT
    found, baseline = _Collection(options.files, symbols), _Collection(options.baseline or [], symbols)
    if options.baseline and (found.has_bad_input or baseline.has_bad_input):
        return BAD_INPUT  # The missing file's crashes would be called new or gone.
    comparison = compare(baseline.crashes, found.crashes) if options.baseline else None
    crashes, verbose = comparison.new if comparison else found.crashes, bool(options.verbose)
    if found.has_bad_input and not crashes:
        return BAD_INPUT
    if options.json:
        sys.stdout.write(document.dumps(crashes, not found.is_unfinished))
    elif options.markdown and crashes:
        folders = [Path.cwd(), *(Path(name).absolute().parent for name in options.files)]
        print("\n\n".join(bug_report(members, verbose, folders) for members in _by_stack(crashes)))
    elif comparison:
        print(*_compared(comparison, verbose), sep="\n")
    else:
        print(*_report(crashes, verbose) if crashes else ["No native crash found."], sep="\n")
    return BAD_INPUT if found.has_bad_input else FOUND if crashes else NONE_FOUND


def _print_entries(options: argparse.Namespace) -> int:
    found = _Collection(options.files)
    if found.has_bad_input:
        return BAD_INPUT  # Nothing is printed, so that the command can be run again without doubling any entry.
    crashes = [crash for crash in with_current_signatures(found.crashes) if options.all or not crash.known]
    if left_out := len(found.crashes) - len(crashes):
        _complain(
            "known", f"left out {counted(left_out, 'record')} whose crash was known already; --all includes those"
        )
    for signature in summary.group(crash for crash in crashes if not can_be_known(crash)):
        _complain(signature, "this crash keeps the tests from running, so no entry can excuse it")
    for members in summary.group(filter(can_be_known, crashes)).values():
        sys.stdout.write(new_entry(members))
    if not found.crashes:
        _complain("known", "no native crash found")
    return 0


def _symbol_folders(folders: list[str]) -> Symbols | None:
    try:
        return backend.symbols_in(folders)
    except ImportError as error:
        _complain("--symbols", f"this needs pystack and pyelftools, on Linux: {error}")
    except OSError as error:
        _complain(error.filename or "--symbols", error.strerror or str(error))
    return None


class _Collection:
    """Reads the crashes of some files, within the limits, and tells the user what it could not read."""

    def __init__(self, names: Sequence[str], symbols: Symbols | None = None) -> None:
        self.crashes: list[Crash] = []
        self.has_bad_input = self.is_unfinished = False
        self._signatures: set[str] = set()
        self._frames = 0
        for name in names:
            try:
                if limit := next(filter(None, map(self._add, self._read(name))), None):
                    _complain(name, f"stopped at the limit of {limit}; the rest was not read")
                    break
            except BadInput as error:
                _complain(name, str(error))
                self.has_bad_input = True
        if symbols:
            self.crashes = [symbols.named(crash) for crash in self.crashes]

    def _add(self, crash: Crash) -> str | None:
        """Return the limit that has been reached, if any."""
        if len(self.crashes) == MOST_CRASHES:
            return f"{MOST_CRASHES:,} crashes"
        size = sum(len(thread.frames) for thread in crash.threads)
        if size and self._frames > MOST_FRAMES and crash.signature in self._signatures:
            crash, size = replace(crash, threads=(), notes=(*crash.notes, _STACK_DROPPED)), 0
        self._frames += size
        self._signatures.add(crash.signature)
        self.crashes.append(crash)
        return f"{2 * MOST_FRAMES:,} frames" if self._frames > 2 * MOST_FRAMES else None

    def _read(self, name: str) -> Iterator[Crash]:
        def note_unfinished() -> None:
            self.is_unfinished = True
            _complain(name, _UNFINISHED)

        secrets = secrets_in_environment(os.environ)
        try:
            with contextlib.nullcontext(sys.stdin.buffer) if name == "-" else open(name, "rb") as stream:
                yield from (masked(crash, secrets) for crash in read_saved(stream, note_unfinished))
        except OSError as error:
            raise BadInput(error.strerror or str(error)) from None


def _complain(name: str, reason: str) -> None:
    line = f"pytest-nativecrash: {'standard input' if name == '-' else name}: {reason}"
    print(printable(" ".join(line.splitlines())), file=sys.stderr)


def _by_stack(crashes: Sequence[Crash]) -> Iterator[list[Crash]]:
    """Group crashes by signature, the new ones first, and then by the author's lines that led to the fault."""
    for members in sorted(summary.group(crashes).values(), key=lambda members: all(one.known for one in members)):
        stacks: dict[tuple[str, ...], list[Crash]] = {}
        for crash in sorted(members, key=lambda crash: not crash.frames):
            # A stuck process is caught at any line of its loop, and a record without a stack has none to show.
            is_told_apart = crash.frames and crash.kind not in STUCK_KINDS
            stacks.setdefault(summary.path_to_fault(crash) if is_told_apart else next(iter(stacks), ()), []).append(
                crash
            )
        yield from stacks.values()


def _report(crashes: Sequence[Crash], verbose: bool) -> Iterator[str]:
    for number, members in enumerate(_by_stack(crashes)):
        if number:
            yield "\n" + "-" * 72 + "\n"
        fullest = max(members, key=lambda crash: len(crash.frames))
        yield from (line.text for line in text.render(fullest, verbose))
    if len(crashes) > 1 or crashes[0].nodeid:
        yield ""
        yield from summary.table(crashes)


def _compared(comparison: Comparison, verbose: bool) -> Iterator[str]:
    for number, (title, crashes) in enumerate(comparison._asdict().items()):
        heading = f" {title.capitalize()}: {counted(len(summary.group(crashes)), 'signature')} ".center(72, "=")
        yield "\n" + heading if number else heading
        if crashes:
            yield from _report(crashes, verbose) if title == "new" else summary.table(crashes)
