"""Option changes for a pytest that is not the first of its run, so that it spoils nothing of the first."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import pytest

from . import private
from .options import values_for
from .private import Proceed


def override(config: pytest.Config, *roles: str, **values: object) -> None:
    """Sets the options of those roles and `values`, before and after the command line is parsed for good."""

    def apply(namespace: object) -> None:
        wanted = {**values_for(config, *roles), **values}
        vars(namespace).update({name: value for name, value in wanted.items() if hasattr(namespace, name)})

    def main(proceed: Proceed, _: object) -> Any:
        apply(config.option)
        return proceed()

    apply(config.known_args_namespace)
    private.intercept(config, {"pytest_cmdline_main": main})


def continue_run(
    config: pytest.Config,
    basetemp: str | None,
    pinned_options: Iterable[tuple[str, object]],
    takes_over: bool,
) -> None:
    """Keeps the temporary folders, the log file, the cache and the coverage data that the run has so far."""
    log_file = None
    if config.pluginmanager.has_plugin("logging"):
        log_file = getattr(config.known_args_namespace, "log_file", None) or config.getini("log_file")
    override(config, "continuing", **dict(pinned_options))

    def start_session(proceed: Proceed, _: object) -> Any:
        if basetemp:
            private.adopt_basetemp(config, basetemp, unlock=takes_over)
        if log_file:
            private.append_to_log_file(config, str(config.invocation_params.dir / log_file))
        return proceed()

    private.intercept(config, {"pytest_sessionstart": start_session})
