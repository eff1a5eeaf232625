"""The user's command line, as far as a rerun needs it."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from ..system.stdlib import os

if TYPE_CHECKING:
    from ..analysis.command import Rerun


class Invocation(NamedTuple):
    options: tuple[str, ...]
    #: The paths that the user gave.
    targets: tuple[str, ...]
    root: str
    folder: str
    #: Of `pytest-nativecrash run`, whose targets are what follows `python`.
    is_program: bool = False

    def rerun(self, *nodeids: str | None) -> Rerun:
        """Of those tests, or of all that the user asked for."""
        from ..analysis.command import Rerun

        return Rerun(self.options, tuple(map(self._argument, filter(None, nodeids))) or self.targets, self.is_program)

    def _argument(self, nodeid: str) -> str:
        """Node ids start at the root folder, arguments at the current one."""
        file, separator, rest = nodeid.partition("::")
        try:
            path = os.path.relpath(os.path.join(self.root, file), self.folder)
        except ValueError:  # another drive
            path = os.path.join(self.root, file)
        return ("./" if path.startswith(("-", "@")) else "") + path + separator + rest
