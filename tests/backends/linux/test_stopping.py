"""Timeouts, Ctrl-C, SIGTERM and kills."""

import functools
import os
import signal

import pytest

from ...support import GUARD, blamed, both_modes, every_mode, is_running, wait_for


@every_mode
def test_timeout_ends_a_deadlock_and_shows_every_thread(project, flags):
    run = project.write("""
        import threading, time
        from faults import with_gil
        def holder(): time.sleep(100)
        def test_it():
            threading.Thread(target=holder, daemon=True).start()
            with_gil.deadlock()
        def test_next(): assert with_gil.read_current() == 1
    """).run(*flags, "--native-crash-timeout=2")
    assert run.outcomes == {"test_it": "failure", "test_next": "passed"}
    crash = run.crash()
    assert (crash.kind, crash.signal, blamed(crash)) == ("timeout", None, "paint::lock_palette_twice")
    assert "holder" in run.failure("test_it").text
    assert "--native-crash-timeout=2" in crash.advice[-1].command


@pytest.mark.parametrize(
    ("source", "phase"), [("lib.deadlock()", "collect"), ("atexit.register(lib.deadlock)\ndef test_it(): pass", "exit")]
)
def test_timeout_outside_tests(project, source, phase):
    run = project.write(f"import atexit\nfrom faults import lib\n{source}").run("--native-crash-timeout=1.5")
    assert (run.crash().kind, run.crash().phase) == ("timeout", phase)
    assert run.status > 0


def test_timeout_is_for_each_test(project):
    project.write("import pytest, time\n@pytest.mark.parametrize('n', range(5))\ndef test_it(n): time.sleep(0.5)")
    assert project.run("--native-crash-timeout=2").totals == {"passed": 5}


def cancelled(project, flags, wait, how):
    project.write(f"""
        import os, pathlib, pytest, time
        from faults import with_gil
        @pytest.fixture
        def resource():
            yield
            pathlib.Path("released").touch()
        def test_first(): pass
        def test_it(resource):
            pathlib.Path("new").write_text(str(os.getpid())); os.rename("new", "pid"); {wait}
        def test_last(): time.sleep(0.1)
    """)
    process = project.start(*flags)
    project.wait_until_stuck()
    how(process.pid)
    run = project.finish(process)
    assert wait_for(lambda: not is_running(int(project.read("pid"))), 10)
    return run


WAYS = {
    "Ctrl-C": lambda pid: os.killpg(pid, signal.SIGINT),
    "SIGTERM": lambda pid: os.kill(pid, signal.SIGTERM),
}


@pytest.mark.parametrize("flags", [(GUARD,), ("--native-crash-isolate",), (GUARD, "-p", "xdist", "-n1")])
@pytest.mark.parametrize("how", WAYS)
def test_cancelling_shows_where_a_test_was_stuck(project, flags, how):
    run = cancelled(project, flags, "with_gil.deadlock()", WAYS[how])
    assert (run.status, run.outcomes) == (2, {"test_first": "passed", "test_it": "failure"})
    assert (run.crash().kind, blamed(run.crash())) == ("killed", "paint::lock_palette_twice")


@both_modes
@pytest.mark.parametrize("how", WAYS)
def test_cancelling_lets_a_responsive_test_clean_up(project, mode, how):
    run = cancelled(project, [mode], "time.sleep(100)", WAYS[how])
    assert (run.status, run.outcomes, run.crashes) == (2, {"test_first": "passed"}, [])
    assert (project.folder / "released").exists()
    assert "test_it.py:9" in run.output


@pytest.mark.parametrize("flags", [(GUARD,), ("--native-crash-isolate",), (GUARD, "-p", "xdist", "-n1")])
def test_sigterm_reaches_a_background_job_that_ignores_ctrl_c(project, flags, request):
    request.addfinalizer(functools.partial(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.SIG_IGN)))
    run = cancelled(project, flags, "with_gil.deadlock()", WAYS["SIGTERM"])
    assert (run.status, blamed(run.crash())) == (2, "paint::lock_palette_twice")


def test_sigterm_to_the_whole_group_keeps_the_results(project):
    run = cancelled(project, [GUARD], "time.sleep(100)", lambda pid: os.killpg(pid, signal.SIGTERM))
    assert (run.status, run.outcomes) == (2, {"test_first": "passed", "test_it": "failure"})


@every_mode
def test_sigkill_of_pytest_leaves_no_process(project, flags):
    run = cancelled(project, flags, "with_gil.deadlock()", lambda pid: os.kill(pid, signal.SIGKILL))
    assert run.status == -signal.SIGKILL


@both_modes
def test_sigkill_of_a_test_is_not_taken_for_lack_of_memory(project, mode):
    crash = project.write("import os\ndef test_it(): os.kill(os.getpid(), 9)").run(mode).crash()
    assert (crash.kind, crash.signal) == ("killed", "SIGKILL")
