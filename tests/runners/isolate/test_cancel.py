"""Whenever Ctrl-C or SIGTERM comes, the finished tests keep their results and no crash is made up."""

import os
import signal

import pytest

from ...support import ISOLATE, blamed, wait_for

both_signals = pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=["SIGTERM", "SIGINT"])
HEADER = """
    import os, pathlib, pytest, signal, sys, threading, time
    from faults import lib
"""


@pytest.mark.parametrize("mode", [ISOLATE, "--native-crash-scope=module"], ids=["function", "module"])
@both_signals
def test_cancellation_while_the_parent_reports_loses_no_result_and_blames_the_stuck_test(project, mode, number):
    conftest = f"""{HEADER}
    def pytest_report_teststatus(report):
        pathlib.Path("reporting").touch()
        while not os.path.exists("sent"): time.sleep(0.01)
    """
    project.write(conftest, "conftest.py").write(f"""{HEADER}
    def test_first(): pass
    def test_stuck(): pathlib.Path("pid").write_text(str(os.getpid())); lib.deadlock()
    def test_never(): pass
    """)
    process = project.start(mode)
    project.wait_until_stuck()
    assert wait_for((project.folder / "reporting").exists)
    os.killpg(process.pid, number)
    project.write("", "sent")
    run = project.finish(process)
    assert (run.status, run.outcomes) == (2, {"test_first": "passed", "test_stuck": "failure"})
    assert (run.crash("test_stuck").kind, blamed(run.crash())) == ("killed", "paint::lock_palette_twice")


@both_signals
def test_child_that_is_cancelled_while_it_starts_has_not_crashed(project, number):
    project.write(f"import os, time\nos.killpg(0, {number:d}); time.sleep(60)", "early/sitecustomize.py")
    run = project.write(f"""{HEADER}
    def test_first(): pass
    @pytest.mark.isolate(env={{"PYTHONPATH": "early"}})
    def test_it(): pass
    """).run(ISOLATE)
    assert (run.status, run.outcomes, run.crashes) == (2, {"test_first": "passed"}, [])


def test_child_that_is_interrupted_while_it_waits_for_a_thread_has_not_crashed(project):
    run = project.write(f"""{HEADER}
    def test_it():
        threading.Thread(target=threading.Event().wait).start()
        threading._register_atexit(os.killpg, 0, signal.SIGINT)
    """).run(ISOLATE)
    assert (run.status, run.outcomes, run.crashes) == (2, {"test_it": "passed"}, [])


def test_sigterm_to_a_child_that_has_said_goodbye_does_not_hold_its_parent(project):
    run = project.write(f"""{HEADER}
    def terminate_at_exit(frame, event, function):
        if event == "c_call" and function is os._exit:
            time.sleep(1)
            signal.raise_signal(signal.SIGTERM)
    def test_it(): sys.setprofile(terminate_at_exit)
    """).run(ISOLATE, timeout=30)
    assert (run.status, run.outcomes) == (0, {"test_it": "passed"})
