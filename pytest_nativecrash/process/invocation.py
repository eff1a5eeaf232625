"""The user's command line, as far as a rerun needs it."""

from __future__ import annotations

import re
import sys
from typing import TYPE_CHECKING, NamedTuple

from ..backend import backend
from .stdlib import os

if TYPE_CHECKING:
    from ..analysis.command import Rerun

#: The variables that replace or tune an allocator or a sanitizer, and so decide whether a fault shows.
_DECISIVE_VARIABLE = re.compile(
    r"LD_PRELOAD|DYLD_INSERT_LIBRARIES|GLIBC_TUNABLES|PYTHONMALLOC|PYTHONDEVMODE"
    r"|(?:TC|MI)?MALLOC_\w+|Malloc[A-Z]\w+|(?:A|HWA|L|M|T|UB)SAN_OPTIONS"
)


def decisive_variables() -> tuple[tuple[str, str], ...]:
    return tuple(sorted(entry for entry in os.environ.items() if _DECISIVE_VARIABLE.fullmatch(entry[0])))


class Invocation(NamedTuple):
    options: tuple[str, ...]
    #: The paths that the user gave.
    targets: tuple[str, ...]
    root: str
    folder: str
    #: Of `pytest-nativecrash run`, whose targets are what follows `python`.
    is_program: bool = False
    #: The `decisive_variables` that the run began with.
    variables: tuple[tuple[str, str], ...] = ()
    #: Whether records keep the arguments and locals of frames. pytest's traceback style decides.
    shows_values: bool = True
    #: The current folder is on `sys.path`, and no conftest of its own puts it there. `python -m pytest` does so.
    imports_from_folder: bool = False

    def rerun(self, *nodeids: str | None) -> Rerun:
        """Of those tests, or of all that the user asked for."""
        from ..analysis.command import Rerun

        targets = tuple(dict.fromkeys(map(self._argument, filter(None, nodeids))))
        targets = targets or self.targets
        # pytest itself puts a test file's folder on the path.
        finds_folder = any(os.path.split(target.partition("::")[0])[0] == "" and ".py" in target for target in targets)
        launcher = (sys.executable, "-m", "pytest") if self.imports_from_folder and not finds_folder else ("pytest",)
        return Rerun(
            self.options,
            targets,
            self.is_program,
            env=dict(self.variables),
            launcher=launcher,
            on_windows=backend.shell == "powershell",
        )

    def _argument(self, nodeid: str) -> str:
        """Node ids start at the root folder, arguments at the current one."""
        file, separator, rest = nodeid.partition("::")
        if file.endswith(".ipynb"):  # A notebook's cell needs the cells before it.
            separator = rest = ""
        try:
            path = os.path.relpath(os.path.join(self.root, file), self.folder)
        except ValueError:  # another drive
            path = os.path.join(self.root, file)
        return ("./" if path.startswith(("-", "@")) else "") + path + separator + rest
