"""Tells this process's plugins about tests that ran in another.

The log hooks get the recorded reports and warnings. Plugins that remember tests in `pytest_runtest_protocol`,
`pytest_runtest_makereport` or `pytest_exception_interact` are taken through those hooks too. That is an *echo*: it
runs no test and no fixture, changes no report, and has no effect outside the process.

What the plugins of a spawned child must know of the earlier tests. A forked child has it in its memory.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pytest
from pluggy import HookImpl

from ..integration.adapters import adapters_of
from ..integration.hooks import Interceptor, call_each, intercept, is_interactive, is_wrapper, outermost, skip, through
from ..integration.listeners import echo_listeners, refuse, without_side_effects
from ..integration.serialize import (
    errors_of,
    is_subtest,
    nodeid_of,
    outcome_of,
    pack_error,
    pack_report,
    phase_of,
    plain_marks,
    unpack_report,
    unpack_warning,
)
from ..process.journal import Death, Event, Logged, PluginState, Warned

__tracebackhide__ = True


_LOG_HOOKS = ("pytest_runtest_logstart", "pytest_runtest_logreport", "pytest_runtest_logfinish")

_TRANSCRIPT = pytest.StashKey["Transcript"]()


class DeadTest(NamedTuple):
    death: Death
    #: Logs the reports that the test made before it died, unless they have been logged here already.
    replay_reports: Callable[[], None] | None = None


def by_test(events: Iterable[Event]) -> tuple[list[list[Event]], list[Event]]:
    """Split events into those of each test, with all its attempts, and those of a last test that has not ended."""
    tests: list[list[Event]] = [[]]
    nodeid, has_ended, is_rerun = None, True, False
    for event in events:
        if isinstance(event, Logged):
            phase = phase_of(event.report)
            if has_ended or nodeid_of(event.report) != nodeid:
                tests.append([])
            is_rerun = outcome_of(event.report) == "rerun" or (is_rerun and phase != "setup")
            nodeid, has_ended = nodeid_of(event.report), phase == "teardown" and not is_rerun
        tests[-1].append(event)
    return (tests, []) if has_ended else (tests[:-1], tests[-1])


class Replay:
    def __init__(self, config: pytest.Config, items: Mapping[str, pytest.Item], logs: bool = True) -> None:
        """Without `logs`, this process only learns of the tests, and another reports them."""
        self._config, self._items, self._logs = config, items, logs
        self._hooks_by_file: dict[str, tuple[Any, dict[str, list[HookImpl]]]] = {}

    def log(
        self,
        events: Iterable[Event],
        started: bool = False,
        log_report: Callable[[Logged, pytest.TestReport, Any], None] | None = None,
    ) -> None:
        """Call the log hooks alone. `started` says that the first test's start has been logged already."""
        for event in events:
            if isinstance(event, Logged):
                report = unpack_report(self._config, event.report)
                if event.error:
                    errors_of(self._config)[report] = event.error
                hooks, _ = self._hooks_for(report.nodeid)
                if report.when == "setup" and not started:
                    hooks.pytest_runtest_logstart(nodeid=report.nodeid, location=report.location)
                started = False
                if log_report:
                    log_report(event, report, hooks)
                else:
                    hooks.pytest_runtest_logreport(report=report)
                if report.when == "teardown":
                    hooks.pytest_runtest_logfinish(nodeid=report.nodeid, location=report.location)
            elif isinstance(event, Warned):
                arguments = unpack_warning(event.warning)
                self._hooks_for(arguments["nodeid"])[0].pytest_warning_recorded.call_historic(kwargs=arguments)
            elif isinstance(event, PluginState):
                for adapter in adapters_of(self._config):
                    if type(adapter).__name__ == event.adapter:
                        adapter.restore(event.state)

    def log_and_echo(
        self,
        events: Sequence[Event],
        nextitem: pytest.Item | None = None,
        started: bool = False,
        finish: Callable[[pytest.TestReport], None] | None = None,
    ) -> None:
        """Replay one test, with its hooks in pytest's order. `finish` may add to the report of its last teardown."""
        logged = [event for event in events if isinstance(event, Logged)]
        echo = self._echo_of(logged)

        def log_report(event: Logged, report: pytest.TestReport, hooks: Any) -> None:
            if finish and event is logged[-1]:
                finish(report)
            with echo.around(event, report) if echo else contextlib.nullcontext():
                hooks.pytest_runtest_logreport(report=report)

        if echo:
            echo.protocol(nextitem, partial(self.log, events, started, log_report))
        else:
            self.log(events, started, log_report)

    def echo(self, events: Iterable[Event]) -> None:
        """Let plugins remember tests that another process has reported, without logging them."""
        for of_test in by_test(events)[0]:
            if echo := self._echo_of([event for event in of_test if isinstance(event, Logged)]):
                echo.protocol(None, echo.all_reports)

    def _echo_of(self, logged: list[Logged]) -> _Echo | None:
        if not logged or (nodeid := nodeid_of(logged[0].report)) not in self._items:
            return None
        _, listeners = self._hooks_for(nodeid)
        return _Echo(self._items[nodeid], logged, listeners) if any(listeners.values()) else None

    def _hooks_for(self, nodeid: str) -> tuple[Any, dict[str, list[HookImpl]]]:
        """A conftest hears only of the tests below it. Finding out which is slow, and the same for a whole file."""
        file = nodeid.partition("::")[0]
        if file not in self._hooks_by_file:
            hooks = self._items[nodeid].ihook if nodeid in self._items else self._config.hook
            self._hooks_by_file[file] = hooks, echo_listeners(self._config, hooks, self._logs)
        return self._hooks_by_file[file]


class _Echo:
    """The echo of one test."""

    def __init__(self, item: pytest.Item, logged: list[Logged], listeners: dict[str, list[HookImpl]]) -> None:
        self._item, self._logged, self._listeners = item, logged, listeners
        self._last_attempt = {phase_of(event.report): event for event in logged}
        #: True once a plugin has run the protocol by itself, and so has been given the reports.
        self._is_taken_over = False

    def protocol(self, nextitem: pytest.Item | None, inside: Callable[[], None]) -> None:
        """Call `inside` within the plugins' protocol hooks. It alone may have effects."""
        listeners, arguments = self._listeners["pytest_runtest_protocol"], {"item": self._item, "nextitem": nextitem}
        if not listeners:
            inside()
            return
        with contextlib.ExitStack() as harmless:

            def innermost() -> bool:
                self._is_taken_over = call_each(listeners, arguments, first_result=True) is not None
                harmless.close()
                try:
                    inside()
                finally:
                    harmless.enter_context(self._harmless())
                return True

            harmless.enter_context(self._harmless())
            through([*filter(is_wrapper, listeners)], arguments, innermost)

    def all_reports(self) -> None:
        for event in self._logged:
            with self.around(event, None):
                pass

    @contextlib.contextmanager
    def around(self, event: Logged, final: pytest.TestReport | None) -> Iterator[None]:
        """Make the report before the block, and show its exception after it, as pytest does around logging it."""
        report = self._copy_of(event)
        if self._is_taken_over or is_subtest(report):
            yield
            return
        if final and final.failed:  # The parent's own teardown may have failed since.
            report.outcome, report.longrepr = final.outcome, final.longrepr
        call = pytest.CallInfo.from_call(partial(_raise_recorded, event), report.when or "call")
        call.start, call.stop, call.duration = report.start, report.stop, report.duration
        if self._listeners["pytest_runtest_makereport"]:
            with self._harmless():
                self._make_report(report, {"item": self._item, "call": call})
        yield
        if self._listeners["pytest_exception_interact"] and is_interactive(call, report):
            with self._harmless():
                self._interact({"node": self._item, "call": call, "report": report})

    def _copy_of(self, event: Logged) -> pytest.TestReport:
        """The plugins have changed the logged report already, so they get one of their own."""
        report: pytest.TestReport = unpack_report(self._item.config, event.report)
        if str(report.outcome) == "rerun":
            report.outcome = "failed"
        return report

    def _make_report(self, report: pytest.TestReport, arguments: dict[str, Any]) -> Any:
        listeners = self._listeners["pytest_runtest_makereport"]
        return through(
            [*filter(is_wrapper, listeners)],
            arguments,
            lambda: call_each(listeners, arguments, first_result=True) or report,
        )

    def _interact(self, arguments: dict[str, Any]) -> Any:
        listeners = self._listeners["pytest_exception_interact"]
        return through([*filter(is_wrapper, listeners)], arguments, partial(call_each, listeners, arguments))

    @contextlib.contextmanager
    def _harmless(self) -> Iterator[None]:
        """A plugin that runs the test by itself gets the recorded results, and its log calls reach nobody."""
        item, last = self._item, self._last_attempt

        def run_phase(phase: str, *_: object) -> None:
            return _raise_recorded(last[phase]) if phase in last else refuse()

        def make_report(_: object, arguments: dict[str, Any]) -> Any:
            event = last.get(arguments["call"].when)
            return self._make_report(self._copy_of(event), arguments) if event else refuse()

        interceptors: dict[str, Interceptor] = {
            **{f"pytest_runtest_{phase}": partial(run_phase, phase) for phase in ("setup", "call", "teardown")},
            **dict.fromkeys(_LOG_HOOKS, skip),
            "pytest_runtest_makereport": make_report,
            "pytest_exception_interact": lambda _, arguments: self._interact(arguments),
        }
        with without_side_effects(item.config), pytest.MonkeyPatch.context() as patch:
            patch.setitem(vars(item), "setup", refuse)
            patch.setitem(vars(item), "runtest", refuse)
            restore = intercept(item.config, interceptors)
            try:
                yield
            finally:
                restore()


def _raise_recorded(event: Logged) -> None:
    if event.error:
        from .exception import rebuilt_error

        raise rebuilt_error(event.error, event.report)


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
