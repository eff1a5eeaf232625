"""Every use of the private API of pytest and pluggy. When an upgrade breaks the plugin, look here first."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from types import FrameType
from typing import Any, TextIO

import pytest

from ..capture.stdlib import open, os, time

__tracebackhide__ = True

Proceed = Callable[[], Any]
#: Gets the rest of the hook call and its arguments, and may change, replace or skip it.
Interceptor = Callable[[Proceed, dict[str, Any]], Any]


# Hooks


def intercept(config: pytest.Config, interceptors: Mapping[str, Interceptor]) -> Callable[[], None]:
    """Puts each interceptor outside all implementations of its hook, and returns how to take them off.

    A hook wrapper cannot do this job: it cannot skip the wrappers inside it, nor be sure to be the outermost.
    """
    callers = {name: getattr(config.pluginmanager.hook, name) for name in interceptors}
    originals = {name: caller._hookexec for name, caller in callers.items()}
    for name, caller in callers.items():
        caller._hookexec = _chained(interceptors[name], originals[name])

    def restore() -> None:
        for name, caller in callers.items():
            caller._hookexec = originals[name]

    return restore


def _chained(interceptor: Interceptor, rest: Callable[..., Any]) -> Callable[..., Any]:
    def call(name: str, implementations: list[Any], arguments: dict[str, Any], first_result: bool) -> Any:
        return interceptor(partial(rest, name, implementations, arguments, first_result), arguments)

    return call


def leave_out_modules(proceed: Any, prefixes: tuple[str, ...]) -> None:
    """Drops the implementations in those modules from one intercepted call."""
    implementations = proceed.args[1]
    implementations[:] = [one for one in implementations if not one.function.__module__.startswith(prefixes)]


def run_protocol_plainly(item: pytest.Item, nextitem: pytest.Item | None) -> None:
    from _pytest.runner import pytest_runtest_protocol

    pytest_runtest_protocol(item, nextitem)


# Start-up


def _callers_of_prepareconfig() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_name != "_prepareconfig":
        frame = frame.f_back
    while frame and (frame := frame.f_back):
        yield frame


def early_workerinput() -> dict[str, Any] | None:
    """xdist sets `config.workerinput` only after the conftests are loaded, which is too late to arm."""
    caller = next(_callers_of_prepareconfig(), None)
    is_worker = caller and caller.f_globals.get("__name__") == "__channelexec__"
    return caller.f_globals.get("workerinput") if caller and is_worker else None


def started_from_console() -> bool:
    nearest = (frame.f_code.co_name for frame, _ in zip(_callers_of_prepareconfig(), range(2), strict=False))
    return any(name.endswith("console_main") for name in nearest)


def override_ini(config: pytest.Config, name: str, value: object) -> None:
    config._inicache[name] = value


def option_actions(config: pytest.Config) -> Mapping[str, Any]:
    """Option string -> its argparse action."""
    return config._parser.optparser._option_string_actions


# Fixtures


def tear_down_for(item: pytest.Item, nextitem: pytest.Item | None) -> None:
    item.session._setupstate.teardown_exact(nextitem)


def has_anything_set_up(session: pytest.Session) -> bool:
    return bool(session._setupstate.stack)


def disown_fixtures(item: pytest.Item) -> list[object]:
    """In a forked child: what the parent has set up stays usable, and stays the parent's to tear down.

    Returns what must be kept alive: a generator that is freed runs its `finally`.
    """
    kept: list[object] = []
    lists = [finalizers for finalizers, _ in item.session._setupstate.stack.values()]
    # A parametrized fixture is also torn down when its parameter changes.
    for definitions in getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {}).values():
        lists += [definition._finalizers for definition in definitions]
        kept += [definition.cached_result for definition in definitions]
    for finalizers in lists:
        kept += finalizers
        finalizers.clear()
    return kept


def evaluate_xfail(item: pytest.Item) -> None:
    from _pytest.skipping import evaluate_xfail_marks, xfailed_key

    item.stash[xfailed_key] = evaluate_xfail_marks(item)


def failed_subtests(config: pytest.Config) -> dict[Any, int]:
    """A test that passes is failed by a count of its failed subtests, which no report carries."""
    key = getattr(sys.modules.get("_pytest.subtests"), "failed_subtests_key", None)
    return config.stash.get(key, {}) if key else {}


def restore_subtest_arguments(report: Any, serialized: dict[str, Any]) -> None:
    """pytest takes the `repr` of each a second time when it rebuilds a report."""
    if "_subtest.context" in serialized:
        object.__setattr__(report.context, "kwargs", serialized["_subtest.context"]["kwargs"])


def is_subtest(report: object) -> bool:
    return type(report).__name__.lower() == "subtestreport"


# Temporary folders


def basetemp(config: pytest.Config) -> str | None:
    factory = getattr(config, "_tmp_path_factory", None)
    return str(factory.getbasetemp()) if factory else None


def on_basetemp_made(config: pytest.Config, note: Callable[[str], None]) -> None:
    factory: Any = getattr(config, "_tmp_path_factory", None)

    def first_use() -> Any:
        del factory.getbasetemp
        path = factory.getbasetemp()
        note(str(path))
        return path

    if factory and factory._basetemp is None:
        factory.getbasetemp = first_use


def allow_folders_of_others(config: pytest.Config) -> None:
    """A session fixture runs again in each process, and may ask for an unnumbered folder that it made in another."""
    factory: Any = getattr(config, "_tmp_path_factory", None)
    if factory is None or "mktemp" in vars(factory):
        return
    make = factory.mktemp
    made_here: set[str] = set()

    def mktemp(basename: str, numbered: bool = True) -> Any:
        if numbered or basename in made_here:
            return make(basename, numbered)
        made_here.add(basename)
        try:
            return make(basename, False)
        except FileExistsError:
            path = make("again") / basename
            path.mkdir(mode=0o700)
            return path

    factory.mktemp = mktemp


def adopt_basetemp(config: pytest.Config, path: str, unlock: bool) -> None:
    from pathlib import Path

    if factory := getattr(config, "_tmp_path_factory", None):
        os.makedirs(path, mode=0o700, exist_ok=True)
        factory._basetemp = Path(path)
        if unlock:  # The lock of a dead process would keep pytest from ever removing the folder.
            config.add_cleanup(partial(Path(path, ".lock").unlink, missing_ok=True))


# Capture and logging


def capture_into(config: pytest.Config, open_file: Callable[[str], int]) -> bool:
    """Swaps the files behind pytest's descriptor capture. False when descriptors are not captured."""
    manager = config.pluginmanager.get_plugin("capturemanager")
    if manager is None or manager._method != "fd" or manager._global_capturing is None:
        return False
    for name, capture in (
        ("stdout", manager._global_capturing.out),
        ("stderr", manager._global_capturing.err),
    ):
        file = open_file(name)
        os.dup2(file, capture.tmpfile.fileno(), inheritable=False)
        if capture._state == "started":
            os.dup2(file, capture.targetfd)
        os.close(file)
        capture.snap = partial(_snap_unless_empty, capture)
    return True


def _snap_unless_empty(capture: Any) -> Any:
    """pytest truncates each file after each phase, which costs much more for a file that has a name."""
    capture.tmpfile.flush()
    return type(capture).snap(capture) if os.fstat(capture.tmpfile.fileno()).st_size else capture.EMPTY_BUFFER


def uncaptured_input(config: pytest.Config) -> int | None:
    """The descriptor that stdin was before capture, which a child's debugger needs."""
    capturing = getattr(config.pluginmanager.get_plugin("capturemanager"), "_global_capturing", None)
    return getattr(getattr(capturing, "in_", None), "targetfd_save", None)


@contextlib.contextmanager
def capturing_teardown(item: pytest.Item) -> Iterator[None]:
    manager = item.config.pluginmanager.get_plugin("capturemanager")
    with manager.item_capture("teardown", item) if manager else contextlib.nullcontext():
        yield


@contextlib.contextmanager
def capture_suspended(config: pytest.Config) -> Iterator[None]:
    manager = config.pluginmanager.get_plugin("capturemanager")
    with manager.global_and_fixture_disabled() if manager else contextlib.nullcontext():
        yield


def copy_log_records(config: pytest.Config, copy: Callable[[str], None]) -> None:
    """Adds no handler, which the code under test could see."""
    if plugin := config.pluginmanager.get_plugin("logging-plugin"):
        handler = plugin.report_handler

        def format_and_copy(record: object) -> str:
            text: str = type(handler).format(handler, record)
            copy(text)
            return text

        handler.format = format_and_copy


def append_to_log_file(config: pytest.Config, path: str) -> None:
    if plugin := config.pluginmanager.get_plugin("logging-plugin"):
        plugin.log_file_handler.setStream(open(path, "a", encoding="utf-8")).close()


def seek_to_end_of_log_file(config: pytest.Config) -> None:
    if plugin := config.pluginmanager.get_plugin("logging-plugin"):
        with contextlib.suppress(OSError, AttributeError):
            plugin.log_file_handler.stream.seek(0, os.SEEK_END)


# The terminal and the reports


def swap_terminal_file(config: pytest.Config, file: TextIO) -> TextIO:
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    if reporter is None:
        return file
    previous: TextIO = reporter._tw._file
    reporter._tw._file = file
    return previous


def backdate_session(config: pytest.Config, started: float) -> None:
    """Makes the terminal's and the XML's duration cover the children before this one."""
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    for owner, instant, number in (
        (reporter, "_session_start", "_sessionstarttime"),
        (junit_log(config), "suite_start", "suite_start_time"),
    ):
        if hasattr(owner, instant):
            object.__setattr__(getattr(owner, instant), "time", started)
            object.__setattr__(getattr(owner, instant), "perf_count", time.perf_counter() - (time.time() - started))
        elif owner:
            setattr(owner, number, started)


def count_as_collected(config: pytest.Config) -> None:
    """Or the progress would pass 100%."""
    session = getattr(config.pluginmanager.get_plugin("terminalreporter"), "_session", None)
    if session and session.testscollected:
        session.testscollected += 1


def forget_last_failed(config: pytest.Config, nodeid: str) -> None:
    failed = getattr(config.pluginmanager.get_plugin("lfplugin"), "lastfailed", {})
    for key in [key for key in failed if str(key) == nodeid]:
        del failed[key]


def junit_log(config: pytest.Config) -> Any:
    from _pytest.junitxml import xml_key

    return config.stash.get(xml_key, None)


def new_junit_log(path: str, prefix: str | None, suite_name: str, family: str) -> Any:
    from _pytest.junitxml import LogXML

    log_class: Any = LogXML
    return log_class(path, prefix, suite_name, family=family)


def plain_longrepr(text: str, path: str, line: int, message: str) -> Any:
    """A failure text that xdist can carry, with the one-line message that JUnit XML and the summary use."""
    from _pytest._code.code import ReprEntryNative, ReprExceptionInfo, ReprFileLocation, ReprTraceback

    traceback = ReprTraceback([ReprEntryNative([text])], extraline=None, style="native")
    return ReprExceptionInfo(reprtraceback=traceback, reprcrash=ReprFileLocation(path, line, message))


def prepend_to_longrepr(longrepr: Any, text: str) -> None:
    from _pytest._code.code import ReprEntryNative

    traceback = longrepr.chain[0][0] if getattr(longrepr, "chain", None) else longrepr.reprtraceback
    traceback.reprentries = [ReprEntryNative([text + "\n"]), *traceback.reprentries]
