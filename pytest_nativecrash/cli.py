"""The command `pytest-nativecrash`. Each sub-command imports only what it needs, since `run` must start quickly."""

from __future__ import annotations

import argparse
import importlib
import sys
from collections.abc import Sequence

#: Each command has a module, the function in there that takes the remaining arguments, and a line of help.
_COMMANDS = {
    "explain": (".explain.command", "explain", "find and explain the crashes in saved logs and reports"),
    "known": (".explain.command", "known", "print entries for the list of known crashes"),
    "run": (".runners.script.parent", "main", "run a Python script or module, and report its native crash or hang"),
}


class _PrintVersion(argparse.Action):
    """Reads the version only when it is asked for. argparse's own action would slow down every `run`."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import PackageNotFoundError, version

        try:
            print(parser.prog, version("pytest-nativecrash"))
        except PackageNotFoundError:
            parser.exit(1, f"{parser.prog}: the version is unknown, because the package is not installed\n")
        parser.exit()


def main(argv: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(prog="pytest-nativecrash", description="Tools for native crashes.")
    parser.add_argument("--version", action=_PrintVersion, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, (_, _, text) in _COMMANDS.items():
        commands.add_parser(name, help=text)
    module, function, _ = _COMMANDS[parser.parse_args(words[:1]).command]
    status: int = getattr(importlib.import_module(module, __package__), function)(words[1:])
    return status
