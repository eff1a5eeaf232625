"""Picks from the user's command line what a rerun needs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import pytest

from ..ipc.invocation import Invocation
from .options import not_in_rerun

_INVOCATION = pytest.StashKey[Invocation]()


def invocation_of(config: pytest.Config) -> Invocation:
    if _INVOCATION not in config.stash:
        targets = tuple(map(str, config.option.file_or_dir or ()))
        pyargs = ("--pyargs",) if config.option.pyargs else ()
        options = tuple(_kept_options(config, [str(word) for word in config.invocation_params.args], targets))
        config.stash[_INVOCATION] = early_invocation(config)._replace(options=options, targets=pyargs + targets)
    return config.stash[_INVOCATION]


def early_invocation(config: pytest.Config) -> Invocation:
    """Until the conftests have added their options, there is no telling a value from a path."""
    words = tuple(str(word) for word in config.invocation_params.args if word != "--native-crash")
    return Invocation((), words, str(config.rootpath), str(config.invocation_params.dir))


def _kept_options(config: pytest.Config, words: list[str], targets: Sequence[str]) -> Iterator[str]:
    actions = config._parser.optparser._option_string_actions
    left_out = not_in_rerun(config)
    keeping = False
    expects_value = False
    for word in words:
        action = actions.get(word.partition("=")[0]) or (None if word.startswith("--") else actions.get(word[:2]))
        if action and not expects_value:
            keeping = action.dest not in left_out
            expects_value = word in actions and action.nargs in (None, 1)
        elif word in targets and not expects_value:
            keeping = False
        else:
            expects_value = False
        if keeping:
            yield word
