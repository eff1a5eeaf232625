"""Runs the tests in the child of an isolated test or an experiment, and leaves all reporting to the parent."""

from __future__ import annotations

import contextlib
import multiprocessing.process
import sys
import threading
import traceback
from collections.abc import Callable, Generator, Sequence
from typing import Any, NoReturn

import pytest

from ..backend import backend
from ..integration.adapters import adapters_of
from ..integration.fixtures import disown_fixtures, report_of_teardown, tear_down_for
from ..integration.hooks import outermost, run_protocol
from ..integration.serialize import pack_report
from ..outcome.refusal import fail_in_setup
from ..process.channel import NextTurn, ask
from ..process.debug_log import ignoring
from ..process.forking import flush_streams
from ..process.journal import Logged, StopAsked
from ..process.shared_state import SharedState
from ..process.spec import ChildSpec, Isolation
from ..process.status import Stage
from ..process.stdlib import atexit, open, os
from .recorder import Recorder, follow

__tracebackhide__ = True


_THREAD_SECONDS = 2


def run_in_forked_child(
    items: list[pytest.Item], spec: ChildSpec, shared: SharedState, stop_listening: Callable[[], None]
) -> NoReturn:
    """Run those of `items` that the parent names, and end the process.

    The parent's handler of Ctrl-C stays until here, since an interrupt must not unwind into the parent's frames.
    """
    config = items[0].config
    try:
        stop_listening()
        recorder = follow(config, spec, shared)
        recorder.keep_output()
        recorder.keep_log_records()
        recorder.listen_to_tests()
        for adapter in adapters_of(config):
            adapter.after_fork()
        processes: Any = multiprocessing.process
        # Freeing what the parent owns would run its finalizers here, so this frame keeps it until the end.
        _inherited = disown_fixtures(items), processes._children
        processes._children = set()
        # Exit handlers run last to first, so the parent's are never reached.
        atexit.register(_leave, recorder)
        with contextlib.suppress(pytest.exit.Exception, KeyboardInterrupt):  # The journal has told the parent.
            take_turns(recorder, items)
        for process in multiprocessing.active_children():
            if process.daemon:
                process.terminate()
        wait_for_threads()
        # multiprocessing's handler would wait for ever for a pool that the test has left open for the next one.
        if util := sys.modules.get("multiprocessing.util"):
            atexit.unregister(util._exit_function)
        atexit._run_exitfuncs()
        _leave(recorder)
    except KeyboardInterrupt:  # It has come before the first test or after the last, and so has cut none short.
        shared.progress.stage = Stage.FINISHED
        os._exit(0)
    except BaseException:
        with open(shared.path("stderr"), "a") as stderr:
            traceback.print_exc(file=stderr)
    finally:
        os._exit(1)


def _leave(recorder: Recorder) -> None:
    try:
        with contextlib.suppress(KeyboardInterrupt):
            flush_streams()
            recorder.handlers.wait_if_dying()
        recorder.progress.stage, recorder.progress.exits_with_status = Stage.FINISHED, True
        recorder.handlers.before_exit()
    finally:  # After an exception, `atexit` would go on to the parent's handlers.
        os._exit(0)


def take_turns(recorder: Recorder, items: list[pytest.Item]) -> None:
    """Run one test after another, as the parent names them."""
    spec = recorder.spec
    turn, attempts_done = spec.first_turn, spec.attempts_done
    by_id = dict(zip(spec.nodeids, find_items(items, spec.nodeids), strict=True))
    last, ahead = None, iter(turn.ahead if turn else ())
    try:
        while turn and (item := by_id[turn.nodeid]):
            following = by_id.get(turn.following or "")
            last = item if following else None
            run_here(recorder, item, following, turn.isolation, attempts_done)
            attempts_done = 0
            if not following or recorder.needs_replacing:
                break
            recorder.end()
            flush_streams()
            if _must_ask(recorder, item.session) or not (turn := next(ahead, None)):
                # The parent may stand at a debugger's prompt, so this waits for as long as the parent lives.
                turn = ask(spec.contact, NextTurn(), seconds=None)
                ahead = iter(turn.ahead if turn else ())
    finally:
        if last:  # It has kept its fixtures for a test that does not come.
            recorder.set_limit(recorder.timeout)
            if (report := report_of_teardown(last, None)).failed:
                recorder.note(Logged(pack_report(last.config, report)))


def find_items(items: list[pytest.Item], nodeids: Sequence[str]) -> list[pytest.Item | None]:
    by_id = {item.nodeid: item for item in items}
    # xdist before 3.9 adds a test's group to its id, in workers only.
    return [by_id.get(nodeid) or by_id.get(nodeid.rpartition("@")[0]) for nodeid in nodeids]


def _must_ask(recorder: Recorder, session: pytest.Session) -> bool:
    """Tell whether the parent may want to stop after the test that has just ended."""
    is_in_trouble = recorder.has_failed or recorder.progress.write_error or not recorder.is_in_own_process
    return bool(is_in_trouble or session.shouldstop or session.shouldfail or recorder.shared.watcher.recalls)


def run_here(
    recorder: Recorder, item: pytest.Item, nextitem: pytest.Item | None, isolation: Isolation, attempts_done: int = 0
) -> None:
    recorder.begin(item, resumed=False, runs_here=True, limit=isolation.timeout)
    recorder.progress.expects = (isolation.expect or "").encode()
    must_die = _MustDie(isolation)
    isolation = isolation._replace(cpu_limit=isolation.cpu_limit and isolation.cpu_limit * recorder.slowdown)
    if isolation.expect:
        item.config.pluginmanager.register(must_die)
    try:
        with (
            backend.limited(isolation)
            if isolation.mem_limit or isolation.cpu_limit
            else contextlib.nullcontext() as refusal
        ):
            if refusal:
                fail_in_setup(item, nextitem, f"@pytest.mark.isolate: {refusal}")
            elif attempts_done:
                from ..outcome.reenact import Reenactment

                Reenactment(item, attempts_done, None, recorder.count_from).play(nextitem)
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
    if isolation.expect:
        item.config.pluginmanager.unregister(must_die)


class _MustDie:
    def __init__(self, isolation: Isolation) -> None:
        self._isolation = isolation

    @outermost
    def pytest_runtest_call(self) -> Generator[None]:
        yield
        pytest.fail(f"The test was expected to die of {self._isolation.expectation}, but it returned.", pytrace=False)


def wait_for_threads() -> bool:
    """Wait for the non-daemon threads as Python does before it exits, and tell whether they have ended.

    The wait is short, since a later test may be meant to stop them.
    """
    current = threading.current_thread()
    threads = [thread for thread in threading.enumerate() if not thread.daemon and thread is not current]
    if not threads:
        return True

    def join_all() -> None:
        for stop_executors in reversed(threading._threading_atexits):  # type: ignore[attr-defined]
            stop_executors()
        for thread in threads:
            thread.join()

    waiter = threading.Thread(target=join_all, daemon=True)
    waiter.start()
    waiter.join(_THREAD_SECONDS)
    return not waiter.is_alive()
