"""In the child of an isolated test or an experiment: runs a test, and leaves all reporting to the parent."""

from __future__ import annotations

import atexit
import contextlib
import multiprocessing.process
import os
import sys
import traceback
from typing import TYPE_CHECKING, Any, NoReturn

import pytest

from ..capture.board import Board
from . import journal, private
from .forking import flush_streams
from .marker import Isolation
from .order import Order
from .private import Proceed

if TYPE_CHECKING:
    from .recorder import Recorder
    from .runner import Runner

__tracebackhide__ = True

# These would fork the test a second time.
FORKING_PLUGINS = ("pytest_forked", "pytest_isolate.")


def run_in_forked_child(
    runner: Runner, order: Order, board: Board, proceed: Proceed, arguments: dict[str, Any]
) -> NoReturn:
    exit_status = 1
    try:
        recorder = runner.follow(order, board)
        recorder.keep_output()
        recorder.keep_log_records()
        runner.adapters.after_fork()
        private.disown_fixtures(arguments["item"])
        atexit._clear()
        multiprocessing.process._children = set()  # type: ignore[attr-defined]
        arguments["nextitem"] = None
        with contextlib.suppress(pytest.exit.Exception, KeyboardInterrupt):
            run_here(recorder, proceed, arguments)
        # Only what the test itself has started or registered.
        for process in multiprocessing.active_children():
            if process.daemon:
                process.terminate()
        _run_exit_handlers()
        flush_streams()
        recorder.arming.wait_if_dying()
        recorder.status.finished = recorder.status.exits_with_status = True
        exit_status = 0
        if not order.wait_for_gdb:
            recorder.arming.take_leave()
    except BaseException:
        with contextlib.suppress(BaseException), open(board.path("stderr"), "a") as stderr:
            traceback.print_exc(file=stderr)
    finally:
        os._exit(exit_status)


def _run_exit_handlers() -> None:
    # multiprocessing's handler would wait for ever for a pool that the test has left open for the next one.
    if util := sys.modules.get("multiprocessing.util"):
        atexit.unregister(util._exit_function)
    atexit._run_exitfuncs()


def run_here(recorder: Recorder, proceed: Proceed, arguments: dict[str, Any]) -> bool:
    item, order = arguments["item"], recorder.order
    is_subject = arguments["nextitem"] is None
    isolation = order.isolation if order.isolation and is_subject else Isolation()
    private.leave_out_modules(proceed, FORKING_PLUGINS)
    recorder.begin(item, resumed=False, runs_here=True, limit=isolation.timeout)
    _limit_resources(isolation)
    if isolation.expect:
        private.intercept(item.config, {"pytest_runtest_call": lambda call, _: _must_not_return(call, isolation)})
    try:
        if order.attempts_done:
            from .reenact import Reenactment

            def count_on() -> None:
                recorder.status.attempt = order.attempts_done

            Reenactment(item, order.attempts_done, None, count_on).play(proceed, None)
        else:
            proceed()
    except pytest.exit.Exception as error:
        recorder.journal.add(journal.STOP, "exit", error.msg, error.returncode)
        raise
    except KeyboardInterrupt as error:
        recorder.status.interrupted = True
        recorder.journal.add(journal.STOP, "interrupt", _where(error), None)
        with contextlib.suppress(Exception):
            private.tear_down_for(item, None)
        raise
    for flag in ("shouldstop", "shouldfail"):
        if reason := getattr(item.session, flag):
            recorder.journal.add(journal.STOP, flag, reason, None)
    if not is_subject:
        recorder.end()
    return True


def _must_not_return(call: Proceed, isolation: Isolation) -> None:
    call()
    pytest.fail(f"The test was expected to die of {isolation.expectation}, but it returned.", pytrace=False)


def _where(error: BaseException) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"the isolated test was at {frame.filename}:{frame.lineno}"


def _limit_resources(isolation: Isolation) -> None:
    if sys.platform == "win32" or not (isolation.mem_limit or isolation.cpu_limit):
        return
    import resource

    # A new interpreter's start-up is not the test's time.
    cpu = isolation.cpu_limit and isolation.cpu_limit + int(sum(resource.getrusage(resource.RUSAGE_SELF)[:2]))
    for kind, limit in ((resource.RLIMIT_DATA, isolation.mem_limit), (resource.RLIMIT_CPU, cpu)):
        hard = resource.getrlimit(kind)[1]
        if limit:
            # The hard limit stays: at the soft one comes SIGXCPU, which leaves a stack.
            resource.setrlimit(kind, (limit if hard == resource.RLIM_INFINITY else min(limit, hard), hard))
