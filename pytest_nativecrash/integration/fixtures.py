"""Reaches into a test's setup and teardown: its fixtures, its `xfail` marks, and the parts of a unittest test."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from types import TracebackType
from typing import Any, cast

import pytest
from _pytest import skipping
from _pytest.nodes import Node

from ..process.debug_log import ignoring
from .capture import capturing
from .serialize import pack_value, unpack_value

__tracebackhide__ = True


OnFailure = Callable[[object, BaseException], None]


def tear_down_for(item: pytest.Item, nextitem: pytest.Item | None) -> None:
    with capturing(item, "teardown"):
        item.session._setupstate.teardown_exact(nextitem)


def report_of_teardown(item: pytest.Item, nextitem: pytest.Item | None) -> pytest.TestReport:
    """Tear down what `nextitem` does not need, outside any protocol."""
    work = partial(tear_down_for, item, nextitem)
    call = pytest.CallInfo.from_call(work, "teardown", reraise=(pytest.exit.Exception, KeyboardInterrupt))
    return pytest.TestReport.from_item_and_call(item, call)


def add_teardown(report: pytest.TestReport, later: pytest.TestReport) -> None:
    """Add the output and the failure of a later part of a test's teardown to the report of the first."""
    report.sections += [section for section in later.sections if section not in report.sections]
    if later.failed:
        report.longrepr = f"{report.longrepr}\n\n{later.longrepr}" if report.failed else later.longrepr
        report.outcome = "failed"
        vars(report).pop("wasxfail", None)


def has_anything_set_up(session: pytest.Session) -> bool:
    return bool(session._setupstate.stack)


def would_tear_down_for(nextitem: pytest.Item) -> bool:
    stack = nextitem.session._setupstate.stack
    return bool(stack) and not stack.keys() <= set(nextitem.listchain())


def _definitions(item: pytest.Item) -> Mapping[str, Sequence[Any]]:
    return getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {})


def scope_of_fixture(item: pytest.Item, name: str) -> str | None:
    """Give the fixture's scope, or None if the test can see no fixture of that name."""
    definitions = _definitions(item).get(name)
    if not definitions:
        node = item if pytest.version_tuple >= (8, 1) else item.nodeid
        definitions = cast(Any, item.session._fixturemanager).getfixturedefs(name, node)
    return str(definitions[-1].scope) if definitions else None


def needs_setting_up(item: pytest.Item, names: Sequence[str]) -> bool:
    """Tell whether one of those fixtures is not cached, or any of the test's is cached with another parameter."""
    parameters = getattr(getattr(item, "callspec", None), "params", {})
    cached = {name: definitions[-1].cached_result for name, definitions in _definitions(item).items() if definitions}
    is_stale = any(result and result[1] is not parameters.get(name) for name, result in cached.items())
    return is_stale or not all(map(cached.get, names))


@contextlib.contextmanager
def only_setting_up(item: Any, names: Sequence[str]) -> Iterator[None]:
    """Make the test's setup stop after those fixtures. They stay set up after the block, and the test does not."""

    def set_up() -> None:
        for name in names:
            item._request.getfixturevalue(name)

    item._initrequest()
    item.setup, item.teardown = set_up, lambda: None
    try:
        yield
    finally:
        item.session._setupstate.teardown_exact(item.parent)
        del item.setup, item.teardown
        item._initrequest()


def forget_captured_output(item: pytest.Item) -> None:
    item._report_sections.clear()


def disown_fixtures(items: list[pytest.Item]) -> list[object]:
    """Leave what the parent has set up usable in a forked child, and the parent's to tear down.

    Return what must be kept alive, since a generator that is freed runs its `finally`.
    """
    kept: list[object] = []
    lists = [finalizers for finalizers, _ in items[0].session._setupstate.stack.values()]
    # A parametrized fixture is also torn down when its parameter changes.
    for definitions in (definitions for item in items for definitions in _definitions(item).values()):
        lists += [definition._finalizers for definition in definitions]
        kept += [definition.cached_result for definition in definitions]
    for finalizers in lists:
        kept += finalizers
        finalizers.clear()
    return kept


def evaluate_xfail(item: pytest.Item) -> None:
    item.stash[skipping.xfailed_key] = skipping.evaluate_xfail_marks(item)


def pack_xfail(item: pytest.Item) -> Any:
    """Give the keywords of the `xfail` mark whose condition holds, or None, packed for another process."""
    xfail = skipping.evaluate_xfail_marks(item)
    return xfail and pack_value({"reason": xfail.reason, "strict": xfail.strict, "raises": xfail.raises})


def apply_xfail(item: pytest.Item, packed: Any) -> None:
    keywords = unpack_value(packed)
    # What could not be loaded here has come as its text. It is then unknown whether it admits a crash.
    if not isinstance(keywords["raises"], str):
        item.add_marker(pytest.mark.xfail(**keywords))
        evaluate_xfail(item)


def on_xfail_added(config: pytest.Config, note: Callable[[], None]) -> None:
    """Call `note` after a mark of that name has been added to any node, for which pytest has no hook."""
    original = Node.add_marker

    def add_marker(node: Node, marker: Any, append: bool = True) -> None:
        original(node, marker, append)
        if getattr(marker, "name", marker) == "xfail" and node.config is config:
            note()

    Node.add_marker = add_marker  # type: ignore[method-assign,assignment]
    config.add_cleanup(partial(setattr, Node, "add_marker", original))


def on_unittest_failure(config: pytest.Config, note: OnFailure) -> None:
    """Call `note` with the test case and the exception as soon as a part of a unittest test has failed.

    unittest runs `tearDown` within pytest's call phase, before the test's own failure has been reported.
    """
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
