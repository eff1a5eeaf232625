"""Writes the shell commands that run tests, or a program, again."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

# PowerShell splits a word that begins with a single dash at a dot or a colon.
_PLAIN_ON_WINDOWS = re.compile(r"(?!-(?!-).*[.:])[\w.:/\\=+-]+")
# PowerShell or cmd.exe would act on these even between double quotes.
_SPECIAL_IN_DOUBLE_QUOTES = re.compile(r'[$`%!"“”„\n]|\\\Z|\A\Z')
_SINGLE_QUOTE = re.compile("['‘’‚‛]")
# PowerShell 7.3 has changed how these reach a program. A setting brings back the way of all earlier versions.
_NEEDS_OWN_QUOTES = re.compile(r'"|\s.*\\\Z|\A\Z', re.DOTALL)
_AS_BEFORE_7_3 = "$PSNativeCommandArgumentPassing = 'Legacy'"


@dataclass(frozen=True)
class Rerun:
    """Holds what is needed to write a command that repeats a run."""

    #: These are the user's own options, without those that select tests or write reports.
    options: tuple[str, ...] = ()
    #: These are node ids or, for a program, what follows `python` on its command line.
    targets: tuple[str, ...] = ()
    #: It is run by `pytest-nativecrash run`, which takes none of pytest's flags.
    is_program: bool = False
    on_windows: bool = False
    #: These variables of the run decide whether a fault shows, such as `LD_PRELOAD`.
    env: Mapping[str, str] = field(default_factory=dict)
    #: These words start pytest.
    launcher: tuple[str, ...] = ("pytest",)

    def with_plugin(self, name: str) -> Rerun:
        return replace(self, options=("-p", name, *self.options))

    def command(self, flag: str = "--native-crash", env: Mapping[str, str] | None = None) -> str:
        """Write the command, with that flag of ours for pytest and with those variables added."""
        added = [name for name in env or {} if name not in self.env]
        env = {**self.env, **(env or {})}
        if self.is_program:
            return shell_line(["pytest-nativecrash", "run", *self.options, *self.targets], env, self.on_windows, added)
        words = [*self.launcher, flag, *self.options, *self.targets]
        return shell_line(words, env, self.on_windows, added)


def shell_line(
    words: Sequence[str], env: Mapping[str, str] | None = None, on_windows: bool = False, added: Sequence[str] = ()
) -> str:
    """Write a command for a POSIX shell or for PowerShell. Without words, it only sets the variables.

    `added` names the variables that the user's shell does not have yet, and is not to keep.
    """
    if on_windows:
        return _powershell_line(words, env or {}, added)
    assignments = [f"{name}={shlex.quote(value)}" for name, value in (env or {}).items()]
    return " ".join([*assignments, shlex.join(words)] if words else ["export", *assignments])


def _powershell_line(words: Sequence[str], env: Mapping[str, str], added: Sequence[str]) -> str:
    """Write a line that cmd.exe reads too where that is possible. Any other line says that it is for PowerShell."""
    quoted = [quoted_for_powershell(word) for word in words]
    command = plain = " ".join(quoted)
    if quoted and quoted[0] != words[0]:  # PowerShell would only print a string.
        command = f"& {command}"
    if any(map(_NEEDS_OWN_QUOTES.search, words)):
        command = f"& {{ {_AS_BEFORE_7_3}; {command} }}"
    if not env and command == plain and not any(word.startswith("'") for word in quoted):
        return command
    settings = [f"$env:{name} = {_single_quoted(value)}" for name, value in env.items()]
    # A switch that stayed set would hide the crash from the user's next run.
    removals = [f"$env:{name} = $null" for name in added]
    return "; ".join(filter(None, [*settings, command, *removals])) + "  # PowerShell"


def quoted_for_powershell(word: str) -> str:
    if _PLAIN_ON_WINDOWS.fullmatch(word):
        return word
    if not _SPECIAL_IN_DOUBLE_QUOTES.search(word):
        return f'"{word}"'
    if _NEEDS_OWN_QUOTES.search(word):
        # These quotes are for the program, which counts the backslashes before a quote in pairs.
        word = '"' + re.sub(r'(\\+)(?="|\Z)', r"\1\1", word).replace('"', '""') + '"'
    return _single_quoted(word)


def _single_quoted(text: str) -> str:
    """Quote a text for PowerShell, which takes typographic quotes for quotes too."""
    return "'" + _SINGLE_QUOTE.sub(r"\g<0>\g<0>", text) + "'"
