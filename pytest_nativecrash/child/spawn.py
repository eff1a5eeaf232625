"""Starts a child as a new interpreter, with the user's own command line. Nothing here is particular to Linux."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import IO, Any

import pytest

from ..compat.capture import uncaptured_input
from ..ipc.child_spec import PLUGIN_NAME, ChildSpec
from ..system.forking import flush_streams
from ..system.process import PACKAGE_PARENT
from ..system.stdlib import atexit, open, os, pickle, subprocess
from .leftovers import wait_for_threads

# The path comes first, since without it this package may not be importable.
_START = f"""
import pickle, sys
with open(sys.argv[1], "rb") as file:
    sys.path[:], sys.argv[:] = pickle.load(file)
    import {__name__} as spawn
    work = pickle.load(file)
sys.exit(spawn.main(*work))
"""


def spawn(
    config: pytest.Config,
    spec: ChildSpec,
    path: str,
    env: Mapping[str, str] | None,
    wrapper: Sequence[str],
    output: IO[bytes] | None,
) -> subprocess.Popen[bytes]:
    """`path` is for the spec, and `wrapper` runs the interpreter. With `output`, the child has no terminal."""
    parameters = config.invocation_params
    plugins = [plugin for plugin in parameters.plugins or () if isinstance(plugin, str)]
    with open(path, "wb") as file:
        search_path = [os.path.join(parameters.dir, entry) for entry in sys.path if isinstance(entry, str)]
        pickle.dump((list(dict.fromkeys([*search_path, PACKAGE_PARENT])), sys.argv), file)
        pickle.dump((spec, [str(word) for word in parameters.args], plugins), file)
    interpreter_flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    return subprocess.Popen(
        [*wrapper, sys.executable, *interpreter_flags, "-c", _START, path],
        cwd=parameters.dir,
        env={**os.environ, **(env or {})},
        stdin=subprocess.DEVNULL if output else uncaptured_input(config),
        stdout=output,
        stderr=output,
    )


class _Courier:
    """A plugin whose only job is to be found by ours."""

    __name__ = PLUGIN_NAME

    def __init__(self, spec: ChildSpec) -> None:
        self.spec = spec


def main(spec: ChildSpec, args: list[str], plugins: list[Any]) -> int:
    # A run that has this plugin from its conftest would load it too late for the child.
    exit_status = pytest.main(args, [*plugins, _Courier(spec), sys.modules["pytest_nativecrash"]])
    if spec.role != "guard" and not wait_for_threads():
        atexit._run_exitfuncs()
        flush_streams()
        os._exit(exit_status)
    return exit_status
