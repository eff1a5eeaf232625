"""Reads the arguments of `pytest-nativecrash run`."""

from __future__ import annotations

import argparse
import zipimport
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

from ...process.checks import CHECKS, tool_for, why_impossible, why_valgrind_fails
from ...process.files import why_not_writable
from ...process.stdlib import os

_TAKE_A_VALUE = ("--timeout", "--json", "--check")


class Command(NamedTuple):
    #: What follows `python`.
    program: tuple[str, ...]
    #: The limit in seconds, or 0 for none.
    timeout: float
    json_path: str | None
    verbose: bool
    trace: bool
    checks: tuple[str, ...]

    @property
    def rerun_options(self) -> tuple[str, ...]:
        timeout = [f"--timeout={self.timeout:g}"] if self.timeout else []
        checks = [f"--check={','.join(self.checks)}"] if self.checks else []
        return (*timeout, *(["--trace"] if self.trace else []), *checks)

    @property
    def first_on_path(self) -> str:
        """Give the folder that Python puts at the start of `sys.path`."""
        first = self.program[0]
        if first.startswith("-"):
            return os.getcwd()
        return first if os.path.isdir(first) or _is_in_archive(first) else os.path.dirname(os.path.realpath(first))


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {' '.join(message.splitlines())}\n")


def parse(words: Sequence[str]) -> Command:
    """Read the arguments, or exit with status 2 and one line if they are wrong."""
    parser = _parser()
    own, program = _split(words)
    options = parser.parse_args(own)
    if not program or program == ["-m"]:
        parser.error("give a SCRIPT, or -m MODULE")
    if not program[0].startswith("-") and not os.path.exists(program[0]) and not _is_in_archive(program[0]):
        parser.error(f"cannot open {program[0]!r}: no such file")
    if options.json is not None and (reason := why_not_writable(options.json)):
        parser.error(f"--json: {reason}")
    checks = options.check
    if options.trace and tool_for(checks):
        parser.error("--check: a process under valgrind cannot be traced")
    if checks and (reason := why_impossible(checks) or why_valgrind_fails(checks, ())):
        parser.error(f"--check: {reason}")
    return Command(tuple(program), options.timeout, options.json, bool(options.verbose), options.trace, checks)


def _parser() -> _Parser:
    parser = _Parser(
        prog="pytest-nativecrash run",
        usage="%(prog)s [--timeout S] [--trace] [--check LIST] [--json PATH] [-v] (SCRIPT | -m MODULE) [ARGS]",
        description="Run a Python script or module, and report its native crash or hang on standard error.",
        epilog="Exit status: the program's own, 128 plus its signal, 124 after a timeout, or 1 after a finding.",
        allow_abbrev=False,
    )
    parser.add_argument("--timeout", type=_seconds, default=0.0, metavar="S", help="take all stacks after S seconds")
    parser.add_argument("--trace", action="store_true", help="trace it and its programs, so that any death has a stack")
    parser.add_argument("--check", type=_checks, default=(), metavar="LIST", help=f"any of {', '.join(CHECKS)}")
    parser.add_argument("--json", metavar="PATH", help="write a record of each crash to this file")
    parser.add_argument("-v", "--verbose", action="count", help="show all frames and threads, and Python's locals")
    return parser


def _split(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """Split our arguments from the program's. argparse would take options and `--` out of the latter."""
    index = 0
    while index < len(words) and words[index].startswith("-") and not words[index].startswith("-m"):
        if words[index] == "-":  # The script is on standard input.
            break
        if words[index] == "--":
            program = list(words[index + 1 :])
            if program and program[0].startswith("-"):
                program[0] = os.path.join(os.curdir, program[0])
            return list(words[:index]), program
        index += 2 if words[index] in _TAKE_A_VALUE else 1
    return list(words[:index]), list(words[index:])


def _is_in_archive(path: str) -> bool:
    """Tell whether the path names a zip file, or a folder inside one, whose `__main__.py` Python would run."""
    try:
        zipimport.zipimporter(path)
    except (ImportError, OSError, EOFError):
        return False
    return True


def _checks(text: str) -> tuple[str, ...]:
    if unknown := [name for name in text.split(",") if name not in CHECKS]:
        raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(CHECKS)}")
    return tuple(name for name in CHECKS if name in text.split(","))


def _seconds(text: str) -> float:
    try:
        if 0 <= (seconds := float(text)) < 1e9:
            return seconds
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 to a billion")
