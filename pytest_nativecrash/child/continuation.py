"""For a pytest that goes on with a run that another process has begun."""

from __future__ import annotations

from collections.abc import Generator, Iterable

import pytest

from ..compat.capture import append_to_log_file
from ..compat.hooks import outermost
from ..compat.options import override
from ..compat.temp_folders import adopt_basetemp


class Continuation:
    """Keeps the temporary folders, the log file, the cache and the coverage data that the run has so far."""

    def __init__(
        self, config: pytest.Config, basetemp: str | None, pinned: Iterable[tuple[str, object]], takes_over: bool
    ) -> None:
        self._config, self._basetemp, self._takes_over = config, basetemp, takes_over
        self._log_file = None
        if config.pluginmanager.has_plugin("logging"):
            self._log_file = getattr(config.known_args_namespace, "log_file", None) or config.getini("log_file")
        override(config, "continuing", **dict(pinned))

    @outermost
    def pytest_sessionstart(self) -> Generator[None]:
        if self._basetemp:
            adopt_basetemp(self._config, self._basetemp, unlock=self._takes_over)
        if self._log_file:
            append_to_log_file(self._config, str(self._config.invocation_params.dir / self._log_file))
        return (yield)
