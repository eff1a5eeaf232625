"""Option changes for a pytest that is not the first of its run, so that it spoils nothing of the first."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

import pytest

from . import private
from .private import Proceed


def override(config: pytest.Config, **values: object) -> None:
    """Sets those of the options that exist, before and after the command line is parsed for good."""

    def apply(namespace: object) -> None:
        vars(namespace).update({name: value for name, value in values.items() if hasattr(namespace, name)})

    def main(proceed: Proceed, _: object) -> Any:
        apply(config.option)
        return proceed()

    apply(config.known_args_namespace)
    private.intercept(config, {"pytest_cmdline_main": main})


def without_xdist(config: pytest.Config) -> None:
    override(config, numprocesses=0, dist="no", distload=False, tx=[])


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
    override(config, cov_append=True, cacheclear=False, log_file=os.devnull, **dict(pinned_options))

    def start_session(proceed: Proceed, _: object) -> Any:
        if basetemp:
            private.adopt_basetemp(config, basetemp, unlock=takes_over)
        if log_file:
            private.append_to_log_file(config, str(config.invocation_params.dir / log_file))
        return proceed()

    private.intercept(config, {"pytest_sessionstart": start_session})
