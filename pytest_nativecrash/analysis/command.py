"""Shell commands that run tests, or a program, again."""

from __future__ import annotations

import os
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

#: Python's own allocator hides its blocks from valgrind. A free-threaded Python will not start without it.
VALGRIND_ENV = {} if "t" in getattr(sys, "abiflags", "") else {"PYTHONMALLOC": "malloc"}
_PLAIN_ON_WINDOWS = re.compile(r"[\w.:/\\=+@-]+")


@dataclass(frozen=True)
class Rerun:
    #: The user's own options, without those that select tests or write reports.
    options: tuple[str, ...] = ()
    #: Node ids or, for a program, what follows `python` on its command line.
    targets: tuple[str, ...] = ()
    #: It is run by `pytest-nativecrash run`, which takes none of pytest's flags.
    is_program: bool = False
    on_windows: bool = os.name == "nt"

    def command(
        self,
        flag: str | None = "--native-crash",
        env: Mapping[str, str] | None = None,
        launcher: Sequence[str] = ("pytest",),
    ) -> str:
        if self.is_program:
            return shell_line(["pytest-nativecrash", "run", *self.options, *self.targets], env, self.on_windows)
        words = [*launcher, *([flag] if flag else []), *self.options, *self.targets]
        return shell_line(words, env, self.on_windows)

    def under(self, tool: Sequence[str], env: Mapping[str, str] | None = None) -> str:
        """A program by itself, under a tool such as gdb."""
        return shell_line([*tool, "python", *self.targets], env, self.on_windows)


def shell_line(words: Sequence[str], env: Mapping[str, str] | None = None, on_windows: bool = False) -> str:
    """For a POSIX shell, or for cmd.exe. Without words it only sets the variables."""
    settings = (env or {}).items()
    if on_windows:
        commands = [f"set {_for_cmd(f'{name}={value}', always=True)}" for name, value in settings]
        return " && ".join(filter(None, [*commands, " ".join(map(_for_cmd, words))]))
    assignments = [f"{name}={shlex.quote(value)}" for name, value in settings]
    return " ".join([*assignments, shlex.join(words)] if words else ["export", *assignments])


def _for_cmd(word: str, always: bool = False) -> str:
    """`subprocess.list2cmdline` quotes for the program alone, and would leave `&` or `%PATH%` to the shell."""
    if _PLAIN_ON_WINDOWS.fullmatch(word) and not always:
        return word
    # Only outside quotes can a percent sign be escaped. Before a quote, backslashes count in pairs.
    parts = (re.sub(r'(\\+)(?="|\Z)', r"\1\1", part).replace('"', '""') for part in word.split("%"))
    return "^%".join(f'"{part}"' for part in parts)
