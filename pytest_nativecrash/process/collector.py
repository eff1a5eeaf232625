"""Makes Python's garbage collector run early and often, at a cost that does not grow with the heap.

`gc.freeze` hides all existing objects from the collector. A collection then looks only at the objects that were made
since, and takes microseconds where a full one takes a tenth of a second.
"""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

from .stdlib import gc

__tracebackhide__ = True

_AT_EVERY_CHANCE = (1, 1, 1)
#: Garbage among the hidden objects is freed after this many tests at the latest.
_TESTS_BETWEEN_FULL_COLLECTIONS = 500


class Collector:
    """Frees each test's garbage before that test ends. With `stresses`, it also collects all through the test."""

    def __init__(self, stresses: bool) -> None:
        self._stresses = stresses
        self._is_in_test = False
        self._tests_until_full = _TESTS_BETWEEN_FULL_COLLECTIONS

    def stand_in(self, patch: Callable[[object, str, object], None]) -> None:
        """Replace the functions of `gc` through which a test would notice that objects are hidden."""
        for name in ("collect", "get_objects", "get_referrers"):
            patch(sys.modules["gc"], name, self._seeing_all(getattr(gc, name)))

    def begin_test(self) -> None:
        self._is_in_test = True
        _hide_existing()

    @contextlib.contextmanager
    def stressed(self) -> Iterator[None]:
        thresholds = gc.get_threshold()
        if self._stresses:
            gc.set_threshold(*_AT_EVERY_CHANCE)
        try:
            yield
        finally:
            if self._stresses:
                gc.set_threshold(*thresholds)

    def collect(self) -> None:
        gc.collect()

    def expect_old_garbage(self) -> None:
        """Have the end of this test look at all objects, since some that are hidden may have become garbage."""
        self._tests_until_full = 0

    def end_test(self) -> None:
        self._is_in_test = False
        self._tests_until_full -= 1
        if self._tests_until_full <= 0:
            self._tests_until_full = _TESTS_BETWEEN_FULL_COLLECTIONS
            gc.unfreeze()
        gc.collect()
        gc.unfreeze()

    def _seeing_all(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Any:
            if self._is_in_test:
                gc.unfreeze()
                self.expect_old_garbage()
            result = function(*arguments, **keywords)
            if self._is_in_test and self._stresses and function is gc.collect:
                _hide_existing()
            return result

        return call


def stress_program() -> None:
    """Collect at every chance for the rest of a program, among the objects that it has made since its last import."""
    modules = sys.modules
    known = len(modules)

    def hide_imported(*_: object) -> None:
        nonlocal known
        if len(modules) != known:
            known = len(modules)
            gc.freeze()

    _hide_existing()
    gc.callbacks.append(hide_imported)
    gc.set_threshold(*_AT_EVERY_CHANCE)


def _hide_existing() -> None:
    gc.freeze()
    # Python puts off a full collection until the heap has grown by a quarter of what the last one saw. This sees none.
    gc.collect()
