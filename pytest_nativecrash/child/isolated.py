"""In the child of an isolated test or an experiment: runs a test, and leaves all reporting to the parent."""

from __future__ import annotations

import contextlib
import multiprocessing.process
import sys
import traceback
from collections.abc import Generator
from typing import Any, NoReturn

import pytest

from ..compat.adapters import adapters_of
from ..compat.fixtures import disown_fixtures, tear_down_for
from ..compat.hooks import outermost, run_protocol
from ..ipc.child_spec import ChildSpec, Isolation
from ..ipc.journal import StopAsked
from ..ipc.shared_state import SharedState
from ..ipc.status import Stage
from ..system.debug_log import ignoring
from ..system.forking import flush_streams
from ..system.stdlib import atexit, open, os
from .leftovers import wait_for_threads
from .limits import limit_resources
from .recorder import Recorder, follow

__tracebackhide__ = True


def run_in_forked_child(item: pytest.Item, spec: ChildSpec, shared: SharedState) -> NoReturn:
    try:
        recorder = follow(item.config, spec, shared)
        recorder.keep_output()
        recorder.keep_log_records()
        for adapter in adapters_of(item.config):
            adapter.after_fork()
        processes: Any = multiprocessing.process
        # Freeing what the parent owns would run its finalizers here, so this frame keeps it until the end.
        _inherited = disown_fixtures(item), processes._children
        processes._children = set()
        # Exit handlers run last to first, so the parent's are never reached.
        atexit.register(_leave, recorder)
        with contextlib.suppress(pytest.exit.Exception, KeyboardInterrupt):  # The journal has told the parent.
            run_here(recorder, item, None)
        for process in multiprocessing.active_children():
            if process.daemon:
                process.terminate()
        wait_for_threads()
        # multiprocessing's handler would wait for ever for a pool that the test has left open for the next one.
        if util := sys.modules.get("multiprocessing.util"):
            atexit.unregister(util._exit_function)
        atexit._run_exitfuncs()
        _leave(recorder)
    except BaseException:
        with open(shared.path("stderr"), "a") as stderr:
            traceback.print_exc(file=stderr)
    finally:
        os._exit(1)


def _leave(recorder: Recorder) -> None:
    flush_streams()
    recorder.handlers.wait_if_dying()
    recorder.progress.stage, recorder.progress.exits_with_status = Stage.FINISHED, True
    if not recorder.spec.wait_for_gdb:
        recorder.handlers.take_leave()
    os._exit(0)


def run_here(recorder: Recorder, item: pytest.Item, nextitem: pytest.Item | None) -> None:
    spec = recorder.spec
    isolation = spec.isolation if spec.isolation and nextitem is None else Isolation()
    recorder.begin(item, resumed=False, runs_here=True, limit=isolation.timeout)
    limit_resources(isolation)
    if isolation.expect:
        item.config.pluginmanager.register(_MustDie(isolation))
    try:
        if spec.attempts_done:
            from ..outcome.report_crash import Reenactment

            Reenactment(item, spec.attempts_done, None, recorder.count_from).play(None)
        else:
            run_protocol(item, nextitem)
    except pytest.exit.Exception as error:
        recorder.note(StopAsked("exit", error.msg, error.returncode))
        raise
    except KeyboardInterrupt as error:
        recorder.progress.interrupted = True
        frame = traceback.extract_tb(error.__traceback__)[-1]
        recorder.note(StopAsked("interrupt", f"the isolated test was at {frame.filename}:{frame.lineno}"))
        with ignoring(Exception):
            tear_down_for(item, None)
        raise
    for flag in ("shouldstop", "shouldfail"):
        if reason := getattr(item.session, flag):
            recorder.note(StopAsked(flag, reason))
    if nextitem:
        recorder.end()


class _MustDie:
    def __init__(self, isolation: Isolation) -> None:
        self._isolation = isolation

    @outermost
    def pytest_runtest_call(self) -> Generator[None]:
        yield
        pytest.fail(f"The test was expected to die of {self._isolation.expectation}, but it returned.", pytrace=False)
