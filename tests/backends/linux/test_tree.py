"""The subprocesses of a test that has run out of time, or was cancelled."""

import os
import signal
import subprocess

import pytest

from pytest_nativecrash.backends.linux.tree import MOST_PROCESSES, Tree
from pytest_nativecrash.evidence import Evidence
from pytest_nativecrash.process.observation import observe
from pytest_nativecrash.process.shared_state import SharedState
from pytest_nativecrash.process.watcher import Watched

from ...support import GUARD, ISOLATE, blamed, by_id, is_running, wait_for

LIMIT = "--native-crash-timeout=3"
PRELUDE = """
import multiprocessing, os, pathlib, pytest, subprocess, sys, time
from faults import lib
def hang(_=None):
    pathlib.Path("new").write_text(str(os.getpid())); os.rename("new", "pid")
    lib.deadlock()
def in_worker(method):
    worker = multiprocessing.get_context(method).Process(target=hang)
    worker.start(); worker.join()
"""
STARTS = {
    "fork": "in_worker('fork')",
    "forkserver": "in_worker('forkserver')",
    "subprocess": "subprocess.run([sys.executable, '-c', 'import test_it; test_it.hang()'])",
}


def of_subprocesses(run):
    return [crash for crash in run.crashes if crash.process == "subprocess"]


@pytest.mark.parametrize("start", STARTS)
def test_stuck_worker_is_the_one_record_beside_the_tests(project, start):
    run = project.write(f"{PRELUDE}def test_it(): {STARTS[start]}").run("--native-crash-timeout=5")
    assert [(crash.kind, blamed(crash)) for crash in of_subprocesses(run)] == [("timeout", "paint::lock_palette_twice")]
    assert "a subprocess was in paint::lock_palette_twice" in run.failure("test_it").message
    assert wait_for(lambda: not is_running(int(project.read("pid"))), 10)


def test_worker_is_read_before_pytest_timeout_ends_the_wait(project):
    project.write(f"{PRELUDE}def test_it(): multiprocessing.get_context('fork').Pool(1).apply(hang)")
    run = project.run(GUARD, "-p", "timeout", "--timeout=2")
    assert "from pytest-timeout" in run.failure("test_it").message
    assert blamed(run.crash()) == "paint::lock_palette_twice"


def test_idle_workers_have_records_but_equal_stacks_stand_once(project):
    project.write(f"{PRELUDE}def work(_): lib.deadlock()\ndef test_it(): multiprocessing.Pool(4).map(work, [1, 2])")
    run = project.run("--native-crash-timeout=5")
    assert len(of_subprocesses(run)) == 4
    assert run.failure("test_it").text.count("in a subprocess of the test") == 1
    assert "2 subprocesses were stuck in this way" in run.failure("test_it").text


def test_shell_that_only_waits_is_not_shown(project):
    run = project.write("import subprocess\ndef test_it(): subprocess.run('sleep 100; true', shell=True)").run(LIMIT)
    assert [crash.command[-1] for crash in of_subprocesses(run)] == ["sleep 100; true", "100"]
    assert "Command: sleep 100" in run.failure("test_it").text
    assert "Command: /bin/sh" not in run.failure("test_it").text


def test_idle_server_of_an_earlier_test_has_no_record(project):
    run = project.write(f"""{PRELUDE}
def test_first():
    subprocess.Popen(["sleep", "100"]); time.sleep(0.1)
def test_it(): lib.deadlock()
""").run(LIMIT)
    assert [crash.process for crash in run.crashes] == ["test"]


def test_stuck_worker_of_an_earlier_test_has_a_record(project):
    run = project.write(f"""{PRELUDE}
pool = []
def test_first():
    pool.append(multiprocessing.get_context("fork").Pool(2)); time.sleep(0.1)
def test_it(): pool[0].apply(hang)
""").run(LIMIT)
    assert [blamed(crash) for crash in of_subprocesses(run)] == ["paint::lock_palette_twice"]


def test_openmp_after_a_fork(new_project, build):
    run = (
        new_project(build("-g", "-fopenmp", source="team.cpp"))
        .write("""
        import multiprocessing
        from faults import lib
        def test_it():
            lib.team_size()
            worker = multiprocessing.get_context("fork").Process(target=lib.team_size)
            worker.start(); worker.join()
    """)
        .run(LIMIT)
    )
    (worker,) = of_subprocesses(run)
    assert "OpenMP" in by_id(worker.advice)["fork-unsafe"].text


def test_large_tree_is_cut_with_a_note(project):
    run = project.write(f"""
        import subprocess
        def test_it():
            for process in [subprocess.Popen(["sleep", "100"]) for _ in range({MOST_PROCESSES + 3})]: process.wait()
    """).run(LIMIT)
    assert len(of_subprocesses(run)) == MOST_PROCESSES
    assert "3 more subprocesses were not read" in run.failure("test_it").text


def cancelled(project, flags, body, kill):
    process = project.write(f"{PRELUDE}def test_first(): pass\ndef test_it(): {body}").start(*flags)
    project.wait_until_stuck()
    kill(process.pid, signal.SIGTERM)
    return project.finish(process)


MODES = pytest.mark.parametrize(
    "flags", [(GUARD,), (ISOLATE,), (GUARD, "-p", "xdist", "-n1")], ids=["guard", "isolate", "xdist"]
)


@MODES
def test_sigterm_to_the_group_shows_where_the_test_hung(project, flags):
    run = cancelled(project, flags, "hang()", os.killpg)
    assert (run.status, run.outcomes) == (2, {"test_first": "passed", "test_it": "failure"})
    assert (run.crash().kind, blamed(run.crash())) == ("killed", "paint::lock_palette_twice")


@MODES
@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_sigterm_shows_where_a_worker_hung(project, flags, kill):
    run = cancelled(project, flags, STARTS["fork"], kill)
    assert run.status == 2
    assert [blamed(crash) for crash in of_subprocesses(run)] == ["paint::lock_palette_twice"]


@pytest.mark.parametrize("sigchld", ["SIG_DFL", "SIG_IGN"], ids=["zombie", "reaped"])
def test_program_that_the_groups_sigterm_has_ended_is_mentioned(project, sigchld):
    body = f"import signal; signal.signal(signal.SIGCHLD, signal.{sigchld}); {STARTS['subprocess']}"
    (note,) = cancelled(project, [GUARD], body, os.killpg).crash().notes
    assert "timeout --foreground" in note


@pytest.mark.slow
def test_program_that_dies_while_it_is_read_has_no_record_and_is_not_counted_as_unread(tmp_path):
    shared = SharedState.create(str(tmp_path))
    owner = subprocess.Popen(["sh", "-c", "sleep 100 & echo $!; exec sleep 100"], stdout=subprocess.PIPE)
    program = int(owner.stdout.readline())

    def observe_too_late(pid, known):
        os.kill(pid, signal.SIGKILL)
        assert wait_for(lambda: not is_running(pid))
        return observe(shared, known)

    with owner:
        try:
            tree = Tree(Watched(owner.pid, shared), ())
            found = tree.read(Evidence("killed"), observe_too_late)
        finally:
            owner.kill()
    assert [member.pid for member in tree.members] == [program]
    assert (found.notes, shared.inbox.read()[0]) == ((), [])
    shared.remove()


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_terminated_worker_dies_of_sigterm_and_is_no_crash(project, method):
    run = project.write(f"""{PRELUDE}
@pytest.mark.parametrize("at_once", [True, False])
def test_it(at_once):
    pathlib.Path("pid").unlink(missing_ok=True)
    worker = multiprocessing.get_context({method!r}).Process(target=hang)
    worker.start()
    while not (at_once or os.path.exists("pid")): time.sleep(0.01)
    worker.terminate(); worker.join()
    assert worker.exitcode == -15
""").run(GUARD)
    assert (run.totals, run.crashes) == ({"passed": 2}, [])


def test_own_handler_of_sigterm_works_and_the_hold_comes_back(project):
    run = project.write("""
        import os, signal
        def test_handler():
            heard = []
            assert signal.signal(signal.SIGTERM, lambda *_: heard.append(1)) is signal.SIG_DFL
            os.kill(os.getpid(), signal.SIGTERM)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            assert heard
        def test_it(): os.kill(os.getpid(), signal.SIGTERM)
    """).run(GUARD)
    assert run.outcomes == {"test_handler": "passed", "test_it": "failure"}
    assert (run.crash().signal, run.crash().python_location.function) == ("SIGTERM", "test_it")
