"""Keeps as much of the user's command line and environment as a rerun needs."""

from __future__ import annotations

import re
import sys
from collections.abc import Collection
from typing import TYPE_CHECKING, NamedTuple

from ..backend import backend
from .checks import without_own_variables
from .stdlib import os

if TYPE_CHECKING:
    from ..analysis.command import Rerun

#: These variables replace or tune an allocator or a sanitizer, or order sets, and so decide whether a fault shows.
_DECISIVE_VARIABLE = re.compile(
    r"LD_PRELOAD|DYLD_INSERT_LIBRARIES|GLIBC_TUNABLES|PYTHONMALLOC|PYTHONDEVMODE|PYTHONHASHSEED"
    r"|(?:TC|MI)?MALLOC_\w+|Malloc[A-Z]\w+|(?:A|HWA|L|M|T|UB)SAN_OPTIONS"
)


def decisive_variables(checks: Collection[str] = ()) -> tuple[tuple[str, str], ...]:
    variables = {name: value for name, value in os.environ.items() if _DECISIVE_VARIABLE.fullmatch(name)}
    return tuple(sorted(without_own_variables(variables, checks).items()))


class Invocation(NamedTuple):
    options: tuple[str, ...]
    #: These are the paths that the user gave.
    targets: tuple[str, ...]
    root: str
    folder: str
    #: This is true for `pytest-nativecrash run`, whose targets are what follows `python`.
    is_program: bool = False
    #: The run began with these `decisive_variables`.
    variables: tuple[tuple[str, str], ...] = ()
    #: Records keep the arguments and locals of frames if this is true. pytest's traceback style decides.
    shows_values: bool = True
    #: The current folder is on `sys.path`, and no conftest of its own puts it there. `python -m pytest` does so.
    imports_from_folder: bool = False
    #: This names the latest test for which a plugin has drawn a seed, and the option that sets that seed.
    test_seed: tuple[str, str] | None = None

    def options_for(self, *nodeids: str | None) -> tuple[str, ...]:
        return (*self.options, self.test_seed[1]) if self.test_seed and self.test_seed[0] in nodeids else self.options

    def rerun(self, *nodeids: str | None) -> Rerun:
        """Describe a rerun of those tests, or of all that the user asked for."""
        from ..analysis.command import Rerun

        targets = tuple(dict.fromkeys(map(self._argument, filter(None, nodeids))))
        targets = targets or self.targets
        # pytest itself puts a test file's folder on the path.
        finds_folder = any(os.path.split(target.partition("::")[0])[0] == "" and ".py" in target for target in targets)
        launcher = (sys.executable, "-m", "pytest") if self.imports_from_folder and not finds_folder else ("pytest",)
        return Rerun(
            self.options_for(*nodeids),
            targets,
            self.is_program,
            env=dict(self.variables),
            launcher=launcher,
            on_windows=backend.shell == "powershell",
        )

    def _argument(self, nodeid: str) -> str:
        """Turn a node id, which starts at the root folder, into an argument, which starts at the current one."""
        file, separator, rest = nodeid.partition("::")
        if file.endswith(".ipynb"):  # A notebook's cell needs the cells before it.
            separator = rest = ""
        try:
            path = os.path.relpath(os.path.join(self.root, file), self.folder)
        except ValueError:  # It is on another drive.
            path = os.path.join(self.root, file)
        return ("./" if path.startswith(("-", "@")) else "") + path + separator + rest
