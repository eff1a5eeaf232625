"""Shell commands that run tests again."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Rerun:
    #: The user's own options, without those that select tests or write reports.
    options: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()

    def command(
        self,
        flag: str | None = "--native-crash",
        env: Mapping[str, str] | None = None,
        launcher: Sequence[str] = ("pytest",),
    ) -> str:
        words = [*launcher, *([flag] if flag else []), *self.options, *self.targets]
        return " ".join([*assignments(env or {}), shlex.join(words)])


def assignments(env: Mapping[str, str]) -> list[str]:
    return [f"{name}={shlex.quote(value)}" for name, value in env.items()]
