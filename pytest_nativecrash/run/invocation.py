"""The user's command line, as far as a rerun needs it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import pytest

from ..capture.stdlib import os
from . import private
from .options import not_in_rerun

if TYPE_CHECKING:
    from ..analysis.command import Rerun


class Invocation(NamedTuple):
    options: tuple[str, ...]
    #: The paths that the user gave.
    targets: tuple[str, ...]
    root: str
    folder: str

    def rerun(self, *nodeids: str | None) -> Rerun:
        """Of those tests, or of all that the user asked for."""
        from ..analysis.command import Rerun

        return Rerun(self.options, tuple(map(self._argument, filter(None, nodeids))) or self.targets)

    def _argument(self, nodeid: str) -> str:
        """Node ids start at the root folder, arguments at the current one."""
        file, separator, rest = nodeid.partition("::")
        try:
            path = os.path.relpath(os.path.join(self.root, file), self.folder)
        except ValueError:  # another drive
            path = os.path.join(self.root, file)
        return ("./" if path.startswith(("-", "@")) else "") + path + separator + rest


def invocation_of(config: pytest.Config, parsed: bool = True) -> Invocation:
    """Until the conftests have added their options, there is no telling a value from a path."""
    words = [str(word) for word in config.invocation_params.args]
    places = str(config.rootpath), str(config.invocation_params.dir)
    if not parsed:
        return Invocation((), tuple(word for word in words if word != "--native-crash"), *places)
    targets = tuple(map(str, config.option.file_or_dir or ()))
    pyargs = ("--pyargs",) if config.option.pyargs else ()
    return Invocation(tuple(_kept_options(config, words, targets)), pyargs + targets, *places)


def _kept_options(config: pytest.Config, words: list[str], targets: Sequence[str]) -> Iterator[str]:
    actions = private.option_actions(config)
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
