"""Picks from the user's command line what a rerun needs."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator, Mapping, Sequence

import pytest

from ..ipc.invocation import Invocation, decisive_variables
from ..system.debug_log import ignoring
from ..system.stdlib import os
from .options import not_in_rerun

_INVOCATION = pytest.StashKey[Invocation]()


def invocation_of(config: pytest.Config) -> Invocation:
    if _INVOCATION not in config.stash:
        targets = tuple(map(str, config.option.file_or_dir or ()))
        pyargs = ("--pyargs",) if config.option.pyargs else ()
        options = tuple(_kept_options(config, [str(word) for word in config.invocation_params.args], targets))
        config.stash[_INVOCATION] = early_invocation(config)._replace(
            options=options, targets=pyargs + targets, shows_values=_shows_values(config.option)
        )
    return config.stash[_INVOCATION]


def early_invocation(config: pytest.Config) -> Invocation:
    """Until the conftests have added their options, there is no telling a value from a path."""
    words = tuple(str(word) for word in config.invocation_params.args if word != "--native-crash")
    folder = str(config.invocation_params.dir)
    return Invocation(
        options=(),
        targets=words,
        root=str(config.rootpath),
        folder=folder,
        variables=decisive_variables(),
        shows_values=_shows_values(config.known_args_namespace),
        imports_from_folder=folder in sys.path and not os.path.exists(os.path.join(folder, "conftest.py")),
    )


def _shows_values(options: argparse.Namespace) -> bool:
    """pytest prints arguments in long tracebacks, and with `-l` it prints all locals in long and short ones."""
    style = "long" if getattr(options, "fulltrace", False) else getattr(options, "tbstyle", "auto")
    return style in ("auto", "long") or (style == "short" and getattr(options, "showlocals", False))


def _kept_options(config: pytest.Config, words: list[str], targets: Sequence[str]) -> Iterator[str]:
    parser = config._parser.optparser
    if parser.fromfile_prefix_chars:
        with ignoring(pytest.UsageError):  # The file may be gone, or its path may be relative to another folder.
            words = parser._read_args_from_files(words)
    left_out = not_in_rerun(config)
    for action, spelled in _options(words, parser._option_string_actions, targets):
        if action.dest == "native_crash_gdb":  # As one word, which advice can replace.
            yield "=".join(spelled)
        elif action.dest not in left_out:
            yield from spelled


def _options(
    words: list[str], actions: Mapping[str, argparse.Action], targets: Sequence[str]
) -> Iterator[tuple[argparse.Action, list[str]]]:
    """Yields each option with the words that spell it. A bundle such as `-xvp NAME` is taken apart."""
    rest = words[::-1]
    while rest and (word := rest.pop()) != "--":
        action = actions.get(word.partition("=")[0])
        if action is None and (action := actions.get(word[:2])) and action.nargs == 0:
            rest.append("-" + word[2:])
            word = word[:2]
        if action is None:
            continue
        spelled = [word]
        if word in actions and isinstance(count := 1 if action.nargs is None else action.nargs, int):
            spelled += [rest.pop() for _ in range(min(count, len(rest)))]
        elif word in actions:
            while rest and not rest[-1].startswith("-") and rest[-1] not in targets:
                spelled.append(rest.pop())
        yield action, spelled
