"""Shell commands that run tests, or a program, again."""

from __future__ import annotations

import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

#: Python's own allocator hides its blocks from valgrind. A free-threaded Python will not start without it.
VALGRIND_ENV = {} if "t" in getattr(sys, "abiflags", "") else {"PYTHONMALLOC": "malloc"}
#: Without the first, CPython's harmless reads of uninitialised memory bury the report.
VALGRIND_OPTIONS = ("--undef-value-errors=no", "--fair-sched=yes", "--num-callers=30")
_GDB_OPTION = "--native-crash-gdb="
_PLAIN_ON_WINDOWS = re.compile(r"[\w.:/\\=+@-]+")


@dataclass(frozen=True)
class Rerun:
    #: The user's own options, without those that select tests or write reports.
    options: tuple[str, ...] = ()
    #: Node ids or, for a program, what follows `python` on its command line.
    targets: tuple[str, ...] = ()
    #: It is run by `pytest-nativecrash run`, which takes none of pytest's flags.
    is_program: bool = False
    on_windows: bool = False
    #: The variables of the run that decide whether a fault shows, such as `LD_PRELOAD`.
    env: Mapping[str, str] = field(default_factory=dict)
    #: The interpreter's own path. `python` may be a script such as pyenv's shim, which a tool would examine instead.
    python: str = sys.executable
    #: The words that start pytest.
    launcher: tuple[str, ...] = ("pytest",)

    def with_plugin(self, name: str) -> Rerun:
        return replace(self, options=("-p", name, *self.options))

    def command(
        self,
        flag: str | None = "--native-crash",
        env: Mapping[str, str] | None = None,
    ) -> str:
        """`flag` is None when another tool watches the tests."""
        env = {**self.env, **(env or {})}
        if self.is_program:
            return shell_line(["pytest-nativecrash", "run", *self.options, *self.targets], env, self.on_windows)
        keeps_gdb_mode = flag is not None and not flag.startswith(_GDB_OPTION)
        options = [option for option in self.options if keeps_gdb_mode or not option.startswith(_GDB_OPTION)]
        words = [*self.launcher, *([flag] if flag else []), *options, *self.targets]
        return shell_line(words, env, self.on_windows)

    def under_valgrind(self) -> str:
        words = ["valgrind", "-q", *VALGRIND_OPTIONS, self.python]
        if self.is_program:
            return shell_line([*words, *self.targets], {**self.env, **VALGRIND_ENV}, self.on_windows)
        return replace(self, launcher=(*words, "-m", "pytest")).command(None, VALGRIND_ENV)

    def under_debugger(self, debugger: Sequence[str]) -> str:
        """Runs a program. The variables follow the debugger's name, which must not preload their libraries itself."""
        variables = ["env", *(f"{name}={value}" for name, value in self.env.items())] if self.env else []
        return shell_line([*debugger, *variables, self.python, *self.targets], None, self.on_windows)


def shell_line(words: Sequence[str], env: Mapping[str, str] | None = None, on_windows: bool = False) -> str:
    """For a POSIX shell, or for cmd.exe. Without words it only sets the variables."""
    settings = (env or {}).items()
    if on_windows:
        commands = [f"set {quoted_for_cmd(f'{name}={value}', always=True)}" for name, value in settings]
        return " && ".join(filter(None, [*commands, " ".join(map(quoted_for_cmd, words))]))
    assignments = [f"{name}={shlex.quote(value)}" for name, value in settings]
    return " ".join([*assignments, shlex.join(words)] if words else ["export", *assignments])


def quoted_for_cmd(word: str, always: bool = False) -> str:
    """`subprocess.list2cmdline` quotes for the program alone, and would leave `&` or `%PATH%` to the shell."""
    if _PLAIN_ON_WINDOWS.fullmatch(word) and not always:
        return word
    # Only outside quotes can a percent sign be escaped. Before a quote, backslashes count in pairs.
    parts = (re.sub(r'(\\+)(?="|\Z)', r"\1\1", part).replace('"', '""') for part in word.split("%"))
    return "^%".join(f'"{part}"' for part in parts)
