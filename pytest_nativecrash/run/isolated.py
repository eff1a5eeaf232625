"""In the child of an isolated test or an experiment: runs a test, and leaves all reporting to the parent."""

from __future__ import annotations

import contextlib
import multiprocessing.process
import sys
import threading
import traceback
from typing import TYPE_CHECKING, Any, NoReturn

import pytest

from ..capture.board import Board
from ..capture.stdlib import atexit, open, os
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
_THREAD_SECONDS = 2


def run_in_forked_child(
    runner: Runner, order: Order, board: Board, proceed: Proceed, arguments: dict[str, Any]
) -> NoReturn:
    try:
        recorder = runner.follow(order, board)
        recorder.keep_output()
        recorder.keep_log_records()
        runner.adapters.after_fork()
        # Freeing what the parent owns would run its finalizers here, so this frame keeps it until the end.
        inherited = [private.disown_fixtures(arguments["item"]), multiprocessing.process._children]  # type: ignore[attr-defined]  # noqa: F841
        multiprocessing.process._children = set()  # type: ignore[attr-defined]
        # Exit handlers run last to first, so the parent's are never reached.
        atexit.register(_leave, recorder)
        arguments["nextitem"] = None
        with contextlib.suppress(pytest.exit.Exception, KeyboardInterrupt):
            run_here(recorder, proceed, arguments)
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
        with contextlib.suppress(BaseException), open(board.path("stderr"), "a") as stderr:
            traceback.print_exc(file=stderr)
    finally:
        os._exit(1)


def _leave(recorder: Recorder) -> None:
    flush_streams()
    recorder.arming.wait_if_dying()
    recorder.status.finished = recorder.status.exits_with_status = True
    if not recorder.order.wait_for_gdb:
        recorder.arming.take_leave()
    os._exit(0)


def wait_for_threads() -> bool:
    """As Python does before it exits, but not for ever: a later test may be meant to stop them. True if they end."""
    current = threading.current_thread()
    threads = [thread for thread in threading.enumerate() if not thread.daemon and thread is not current]
    if not threads:
        return True

    def wind_up() -> None:
        for stop_executors in reversed(threading._threading_atexits):  # type: ignore[attr-defined]
            stop_executors()
        for thread in threads:
            thread.join()

    waiter = threading.Thread(target=wind_up, daemon=True)
    waiter.start()
    waiter.join(_THREAD_SECONDS)
    return not waiter.is_alive()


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
    from ..capture.stdlib import resource

    # A new interpreter's start-up is not the test's time.
    cpu = isolation.cpu_limit and isolation.cpu_limit + int(sum(resource.getrusage(resource.RUSAGE_SELF)[:2]))
    for kind, limit in ((resource.RLIMIT_DATA, isolation.mem_limit), (resource.RLIMIT_CPU, cpu)):
        hard = resource.getrlimit(kind)[1]
        if limit:
            # The hard limit stays: at the soft one comes SIGXCPU, which leaves a stack.
            resource.setrlimit(kind, (limit if hard == resource.RLIM_INFINITY else min(limit, hard), hard))
