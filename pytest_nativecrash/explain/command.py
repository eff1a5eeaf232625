"""`python -m pytest_nativecrash explain`: the plugin's analysis, for saved logs and reports."""

from __future__ import annotations

import argparse
import contextlib
import io
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..analysis.masking import masked, secrets_in_environment
from ..backend import Symbols, backend
from ..model import Crash
from ..report import files as document
from ..report import summary, text
from ..report.lines import printable
from . import BadInput, read_saved

FOUND, NONE_FOUND, BAD_INPUT = 0, 1, 2
MOST_CRASHES = 5_000
#: Past this many frames in all, a crash keeps only what the first of its signature does not tell.
MOST_FRAMES = 25_000
_STACK_DROPPED = "The stack is left out to save memory; an earlier crash with this signature has one."


def main(argv: Sequence[str]) -> int:
    options = _parser().parse_args(argv)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        symbols = _symbol_folders(options.symbols) if options.symbols else None
        if options.symbols and symbols is None:
            return BAD_INPUT
        crashes, complete = _collect(options.files)
        if symbols:
            crashes = [symbols.named(crash) for crash in crashes]
        if options.json and (crashes or complete):
            sys.stdout.write(document.dumps(crashes))
        elif crashes:
            for line in _report(crashes, options.verbose):
                print(line)
        elif complete:
            print("No native crash found.")
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough. Python would complain again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FOUND
    except KeyboardInterrupt:
        return 130
    return BAD_INPUT if not complete else FOUND if crashes else NONE_FOUND


def _parser() -> argparse.ArgumentParser:
    explain = argparse.ArgumentParser(
        prog="pytest-nativecrash explain",
        description="Find and explain the native crashes in saved logs, JUnit XML and JSON reports.",
        epilog="Exit status: 0 if a crash was found, 1 if none was, 2 for bad input.",
    )
    explain.add_argument("files", nargs="+", metavar="FILE", help="a file, gzipped or not; - is standard input")
    explain.add_argument("--json", action="store_true", help="print the JSON record of every crash")
    explain.add_argument(
        "--symbols",
        action="append",
        metavar="DIR",
        help="name the frames of a JSON report from the debug files or unstripped libraries under DIR",
    )
    explain.add_argument("-v", "--verbose", action="count", help="show all frames and threads, with full names")
    return explain


def _symbol_folders(folders: list[str]) -> Symbols | None:
    try:
        return backend.symbols_in(folders)
    except ImportError as error:
        _complain("--symbols", f"this needs pystack and pyelftools, on Linux: {error}")
    except OSError as error:
        _complain(error.filename or "--symbols", error.strerror or str(error))
    return None


def _collect(names: Sequence[str]) -> tuple[list[Crash], bool]:
    """The crashes, and whether every file could be read."""
    crashes: list[Crash] = []
    signatures: set[str] = set()
    frames, complete = 0, True
    for name in names:
        try:
            for crash in _read(name):
                if len(crashes) == MOST_CRASHES:
                    _complain(name, f"stopped at the limit of {MOST_CRASHES:,} crashes; the rest was not read")
                    return crashes, complete
                size = sum(len(thread.frames) for thread in crash.threads)
                if size and frames > MOST_FRAMES and crash.signature in signatures:
                    crash, size = replace(crash, threads=(), notes=(*crash.notes, _STACK_DROPPED)), 0
                frames += size
                signatures.add(crash.signature)
                crashes.append(crash)
                if frames > 2 * MOST_FRAMES:
                    _complain(name, f"stopped at the limit of {2 * MOST_FRAMES:,} frames; the rest was not read")
                    return crashes, complete
        except BadInput as error:
            _complain(name, str(error))
            complete = False
    return crashes, complete


def _read(name: str) -> Iterator[Crash]:
    secrets = secrets_in_environment(os.environ)
    try:
        with contextlib.nullcontext(sys.stdin.buffer) if name == "-" else open(name, "rb") as stream:
            yield from (masked(crash, secrets) for crash in read_saved(stream))
    except OSError as error:
        raise BadInput(error.strerror or str(error)) from None


def _complain(name: str, reason: str) -> None:
    line = f"pytest-nativecrash: {'standard input' if name == '-' else name}: {reason}"
    print(printable(" ".join(line.splitlines())), file=sys.stderr)


def _report(crashes: list[Crash], verbose: int | None) -> Iterator[str]:
    for number, members in enumerate(summary.group(crashes).values()):
        if number:
            yield "\n" + "-" * 72 + "\n"
        fullest = max(members, key=lambda crash: len(crash.frames))
        yield from (line.text for line in text.render(fullest, bool(verbose)))
    if len(crashes) > 1 or crashes[0].nodeid:
        yield ""
        yield from summary.table(crashes)
