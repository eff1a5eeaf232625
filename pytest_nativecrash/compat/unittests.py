"""unittest runs `tearDown` within pytest's call phase, before the test's own failure has been reported."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import TracebackType
from typing import Any

import pytest

from ..system.debug_log import ignoring

__tracebackhide__ = True

OnFailure = Callable[[object, BaseException], None]


def on_unittest_failure(config: pytest.Config, note: OnFailure) -> None:
    """Call `note` with the test case and the exception as soon as a part of a unittest test has failed."""
    if case := sys.modules.get("unittest.case"):
        original = case._Outcome.testPartExecutor

        def executor(outcome: Any, test_case: object, *arguments: Any, **keywords: Any) -> _Part:
            return _Part(original(outcome, test_case, *arguments, **keywords), outcome, test_case, note)

        case._Outcome.testPartExecutor = executor
        config.add_cleanup(lambda: setattr(case._Outcome, "testPartExecutor", original))


class _Part:
    """This is no generator, which would add a frame of ours to the failure's traceback."""

    def __init__(self, executor: Any, outcome: Any, test_case: object, note: OnFailure) -> None:
        self._executor, self._outcome, self._test_case, self._note = executor, outcome, test_case, note

    def __enter__(self) -> None:
        self._executor.__enter__()

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> Any:
        is_skip = isinstance(error, sys.modules["unittest.case"].SkipTest)
        if isinstance(error, Exception | pytest.fail.Exception) and not (is_skip or self._outcome.expecting_failure):
            with ignoring(Exception):
                self._note(self._test_case, error)
        return self._executor.__exit__(kind, error, traceback)
