"""What the plugins of a spawned child must know of the earlier tests. A forked child has it in its memory."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from ..compat.hooks import outermost
from ..compat.listeners import echo_listeners
from ..compat.serialize import pack_error, pack_report, plain_marks
from ..ipc.journal import Logged
from .replay import Replay

__tracebackhide__ = True

_TRANSCRIPT = pytest.StashKey["Transcript"]()


class EarlierTest(NamedTuple):
    nodeid: str
    path: str
    #: The name, arguments and keywords of each mark.
    marks: list[tuple[str, Any, Any]]
    reports: list[Logged]


class Transcript:
    """A plugin that remembers each report, of the tests that ran here and, by their echo, of those that did not."""

    hears_echoes = True

    def __init__(self) -> None:
        self.tests: list[EarlierTest] = []

    @outermost
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if call.when == "setup" or not self.tests:
            self.tests.append(EarlierTest(item.nodeid, str(item.path), plain_marks(item), []))
        error = call.excinfo and pack_error(call.excinfo.value)
        self.tests[-1].reports.append(Logged(pack_report(item.config, report), error))
        return report


def keep_transcript(config: pytest.Config) -> None:
    """Start one, unless no plugin of this run would listen to it."""
    if any(echo_listeners(config, config.hook, is_logged=False).values()):
        config.stash[_TRANSCRIPT] = Transcript()
        config.pluginmanager.register(config.stash[_TRANSCRIPT])


def earlier_tests(config: pytest.Config) -> Sequence[EarlierTest]:
    return config.stash[_TRANSCRIPT].tests if _TRANSCRIPT in config.stash else ()


def echo_earlier_tests(tests: Sequence[EarlierTest], collected: Sequence[pytest.Item]) -> None:
    """The child has collected one file, so a test of any other is represented by an item with its id and marks."""
    items = {item.nodeid: item for item in collected}
    folders = [node for node in collected[0].listchain() if isinstance(node, pytest.Session | pytest.Directory)]
    for test in tests:
        if test.nodeid not in items:
            path = Path(test.path)
            parent = next((node for node in reversed(folders) if path.is_relative_to(node.path)), folders[0])
            name = test.nodeid.rpartition("::")[2]
            item = items[test.nodeid] = _NotCollected.from_parent(parent, name=name, nodeid=test.nodeid, path=path)
            for mark, arguments, keywords in test.marks:
                item.add_marker(getattr(pytest.mark, mark).with_args(*arguments, **keywords))
    Replay(collected[0].config, items, logs=False).echo(event for test in tests for event in test.reports)


class _NotCollected(pytest.Item):
    def runtest(self) -> None:
        raise RuntimeError("this item only stands for a test that another process has run")
