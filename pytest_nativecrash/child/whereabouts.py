"""Notes the current doctest and subtest, and which test started each thread, for the report of a later death."""

from __future__ import annotations

import enum
import functools
import pathlib
import reprlib
import sys
import weakref
from collections.abc import Callable, Mapping
from threading import Thread, main_thread
from threading import enumerate as running_threads
from typing import Any

import pytest

from ..integration.notebooks import arm_kernels
from ..process.debug_log import ignoring
from ..process.journal import Doctest, LeftThread, Whereabouts, post_whereabouts
from .recorder import recorder_of

__tracebackhide__ = True

#: Each entry names the module, class and method with which a test opens a subtest.
_SUBTEST_OPENERS = (
    ("unittest", "TestCase", "subTest"),
    ("pytest", "Subtests", "test"),
    ("pytest_subtests.plugin", "SubTests", "test"),
)
_LONGEST_MESSAGE = 200


class WhereaboutsKeeper:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._nodeid: str | None = None
        self._origins: weakref.WeakKeyDictionary[Thread, str | None] = weakref.WeakKeyDictionary()
        self._subtests: list[_Subtest] = []
        self._patches = pytest.MonkeyPatch()
        self._follows_subtests = False
        config.add_cleanup(self._finish)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_finish(self) -> None:
        if recorder_of(self._config) and not self._follows_subtests:  # Its forked children then need not do this.
            self._follow_subtests()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if not recorder_of(self._config):
            return
        self._note_new_threads(item.nodeid)
        if not self._follows_subtests:
            self._follow_subtests()
        if isinstance(item, pytest.Function):
            return
        if isinstance(item, pytest.DoctestItem) and item.dtest.lineno is not None:
            offsets = tuple(item.dtest.lineno + example.lineno for example in item.dtest.examples)
            self._post(Whereabouts(doctest=Doctest(item.dtest.name, str(item.path), offsets)))
        elif item.path.suffix == ".ipynb":
            # nbval starts its kernel later in this setup, and nbmake in the call.
            item.stash[_UNDO] = arm_kernels()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> None:
        if _UNDO in item.stash:
            item.stash[_UNDO]()
            del item.stash[_UNDO]

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        self._note_new_threads(None)

    def enter_subtest(self, subtest: _Subtest) -> None:
        self._subtests.append(subtest)
        self._post_subtests()

    def leave_subtest(self, subtest: _Subtest) -> None:
        with ignoring(ValueError):
            self._subtests.remove(subtest)
        self._post_subtests()

    def _post_subtests(self) -> None:
        messages = [subtest.message for subtest in self._subtests if subtest.message]
        parameters = {name: text for subtest in self._subtests for name, text in subtest.parameters.items()}
        texts = tuple(f"{name}={text}" for name, text in parameters.items())
        self._post(Whereabouts(subtest=", ".join(messages) or None, subtest_parameters=texts or None))

    def _follow_subtests(self) -> None:
        """Wrap the methods that open a subtest, since no hook tells of one before it has ended."""
        self._follows_subtests = True
        for module, owner_name, name in _SUBTEST_OPENERS:
            if owner := getattr(sys.modules.get(module), owner_name, None):
                self._patches.setattr(owner, name, self._noting(getattr(owner, name)))

    def _noting(self, opener: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(opener)
        def open_subtest(owner: object, /, *arguments: Any, **parameters: Any) -> _Subtest:
            context = opener(owner, *arguments, **parameters)
            return _Subtest(self, context, arguments[0] if arguments else parameters.pop("msg", None), parameters)

        return open_subtest

    def _note_new_threads(self, next_nodeid: str | None) -> None:
        """Put the threads that have appeared since the last call down to the test that ran in between."""
        threads = running_threads()
        if len(threads) > 1:
            for thread in threads:
                if not thread.daemon:
                    with ignoring(TypeError):  # A subclass may have no hash.
                        self._origins.setdefault(thread, self._nodeid)
        self._nodeid = next_nodeid

    def _finish(self) -> None:
        self._patches.undo()
        self._note_new_threads(None)
        left = [
            LeftThread((thread.native_id, thread.ident), thread.name, nodeid)
            for thread, nodeid in self._origins.items()
            if thread is not main_thread() and thread.is_alive()
        ]
        if left:
            self._post(Whereabouts(threads=tuple(left)))

    def _post(self, whereabouts: Whereabouts) -> None:
        recorder = recorder_of(self._config)
        if recorder and recorder.is_in_own_process:
            with ignoring(OSError):
                post_whereabouts(recorder.shared, whereabouts)


_UNDO = pytest.StashKey[Callable[[], None]]()


class _Subtest:
    """Stands in for a subtest's context manager. The subtest's body runs with no frame of this on the stack."""

    def __init__(self, keeper: WhereaboutsKeeper, context: Any, message: object, parameters: Mapping[str, Any]) -> None:
        self._keeper, self._context = keeper, context
        self.message = message[:_LONGEST_MESSAGE] if isinstance(message, str) else _shown(message)
        self.message = "" if message is None else str.__str__(self.message)
        self.parameters = {name: _shown(value) for name, value in parameters.items()}

    def __enter__(self) -> Any:
        result = self._context.__enter__()
        self._keeper.enter_subtest(self)
        return result

    def __exit__(self, *error: object) -> Any:
        self._keeper.leave_subtest(self)
        return self._context.__exit__(*error)

    def __call__(self, function: Callable[..., Any]) -> Any:
        """Decorate a function, as unittest's context manager can."""
        return self._context(function)


class _PlainRepr(reprlib.Repr):
    """Shows values without running a `__repr__` of the user's, which plain pytest might not have run."""

    def repr1(self, x: Any, level: int) -> str:
        kind = type(x)
        if kind.__module__ == "builtins" and kind.__name__ in _PLAIN_TYPES:
            return super().repr1(x, level)
        if issubclass(kind, enum.Enum):
            return f"{kind.__name__}.{x.name}"
        if issubclass(kind, type):
            return str(x.__name__)
        is_value = issubclass(kind, pathlib.PurePath) or kind.__module__ in ("decimal", "fractions", "datetime")
        is_scalar = kind.__module__.startswith("numpy") and kind.__name__ != "ndarray"
        return super().repr1(x, level) if is_value or is_scalar else f"<{kind.__name__}>"


_PLAIN_TYPES = ("NoneType", "bool", "int", "float", "complex", "str", "bytes", "range", "tuple", "list", "set", "dict")


def _shown(value: object) -> str:
    shower = _PlainRepr()
    shower.maxstring = shower.maxother = _LONGEST_MESSAGE
    with ignoring(Exception):
        return shower.repr(value)
    return f"<{type(value).__name__}>"
