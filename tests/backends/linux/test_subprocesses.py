"""Crashes in a test's own subprocesses."""

import importlib.util

import pytest

from ...support import GUARD, ISOLATE, blamed, both_modes, by_id, is_running, need, wait_for


@both_modes
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_each_has_a_record_and_dies_of_its_own_signal(project, mode, method):
    run = project.write(f"""
        import multiprocessing
        from faults import lib
        def work(call): getattr(lib, call)()
        def test_it():
            context = multiprocessing.get_context({method!r})
            workers = [context.Process(target=work, args=(call,)) for call in ("null_pointer", "zero_rows", "traps")]
            for worker in workers: worker.start()
            for worker in workers: worker.join()
            assert [worker.exitcode for worker in workers] == [-11, -8, -4]
    """).run(mode)
    assert (run.status, run.outcomes) == (0, {"test_it": "passed"})
    assert {(crash.process, crash.signal, blamed(crash)) for crash in run.crashes} == {
        ("subprocess", "SIGSEGV", "paint::blue_of"),
        ("subprocess", "SIGFPE", "paint::per_row"),
        ("subprocess", "SIGILL", "paint::unreachable_mode"),
    }
    assert len(run.crashes) == 3
    assert "native crashes that failed no test" in run.output
    assert not any("fork-unsafe" in by_id(crash.advice) for crash in run.crashes)


@pytest.mark.parametrize(
    ("call", "status", "culprit"),
    [
        ("faults_in_thread()", -11, "paint::blue_of"),
        ("aborts()", -6, "paint::unsupported_depth"),
        ("exits(3)", 3, "paint::leave"),
    ],
)
def test_python_that_runs_on_in_another_thread_costs_neither_stack_nor_status(project, call, status, culprit):
    """faulthandler itself faults on the frames of such a thread, in about half of its dumps."""
    run = project.write(f"""
        import multiprocessing, threading, time
        from faults import lib
        def descend(depth): return depth and list(map(descend, [depth - 1]))
        def keep_busy():
            while True: list(map(descend, range(200)))
        def work():
            threading.Thread(target=keep_busy).start()
            time.sleep(0.01)
            lib.{call}
        def test_it():
            for _ in range(20):
                worker = multiprocessing.get_context("fork").Process(target=work)
                worker.start(); worker.join()
                assert worker.exitcode == {status}
    """).run(GUARD)
    assert run.outcomes == {"test_it": "passed"}
    assert [crash.culprit and blamed(crash) for crash in run.crashes] == [culprit] * 20


@pytest.mark.parametrize("flag", [GUARD, ISOLATE, "--native-crash-trace"])
def test_worker_whose_threads_fault_together(project, flag):
    run = project.write("""
        import os
        from faults import lib
        def test_it():
            for _ in range(10): assert os.waitpid(os.fork() or lib.faults_in_team(), 0)[1] & 0x7F == 11
    """).run(flag)
    assert run.outcomes == {"test_it": "passed"}
    assert [(crash.signal, crash.culprit and blamed(crash)) for crash in run.crashes] == [
        ("SIGSEGV", "paint::blue_of")
    ] * 10


@pytest.mark.parametrize("gdb", ["off", "attach"])
def test_worker_is_read_where_faulthandler_does_not_run(project, gdb):
    need("gdb")
    run = project.write("""
        import faulthandler, multiprocessing, pytest, signal
        from faults import lib
        def disabled(): faulthandler.disable(); lib.null_pointer()
        def trap(): signal.raise_signal(signal.SIGTRAP)
        def destructor(): lib.pure_virtual_at_exit()
        cases = [(disabled, "fork", -11), (trap, "fork", -5), (destructor, "spawn", -6)]
        @pytest.mark.parametrize(("work", "method", "status"), cases)
        def test_it(work, method, status):
            worker = multiprocessing.get_context(method).Process(target=work)
            worker.start(); worker.join()
            assert worker.exitcode == status
    """).run(GUARD, f"--native-crash-gdb={gdb}")
    assert run.totals["passed"] == 3
    disabled, trap, destructor = run.crashes
    assert (disabled.signal, blamed(disabled), disabled.python_location.line) == ("SIGSEGV", "paint::blue_of", 3)
    assert (trap.signal, trap.python_location.line) == ("SIGTRAP", 4)
    assert (destructor.kind, blamed(destructor)) == ("pure-virtual", "paint::Layer::close")


def test_worker_that_outlives_pytest_dies_of_its_own_signal(project):
    project.write("""
        import os, pathlib, time
        from faults import lib
        def test_it():
            if os.fork(): return
            while not os.path.exists("go"): time.sleep(0.01)
            _, status = os.waitpid(os.fork() or lib.faults_in_team(), 0)
            pathlib.Path("status").write_text(str(os.waitstatus_to_exitcode(status)))
            os.rename("status", "done"); os._exit(0)
    """).run(GUARD)
    project.write("", "go")
    assert wait_for((project.folder / "done").exists)
    assert project.read("done") == "-11"


def test_user_is_told_while_the_pool_still_waits(project):
    project.write("""
        import multiprocessing
        from faults import lib
        def work(): lib.fails_assert()
        def test_it(): multiprocessing.get_context("fork").Pool(1).apply(work)
    """)
    process = project.start("--native-crash-timeout=3")
    assert wait_for(lambda: "died: SIGABRT in paint::set_alpha" in project.read("terminal.log"))
    assert "1 failed" not in project.read("terminal.log")
    run = project.finish(process)
    assert [(crash.process, crash.kind) for crash in run.crashes] == [
        ("test", "timeout"),
        ("subprocess", "check-failed"),
        ("subprocess", "timeout"),  # the worker that the pool has started in its place
    ]
    assert "alpha <= 255" in run.failure("test_it").text


def test_fork_from_a_threaded_parent_is_pointed_out(project):
    run = project.write("""
        import multiprocessing, threading, time
        from faults import lib
        def test_it():
            threading.Thread(target=time.sleep, args=(60,), daemon=True).start()
            worker = multiprocessing.get_context("fork").Process(target=lib.aborts)
            worker.start(); worker.join()
            assert worker.exitcode == 0
    """).run(GUARD)
    assert "fork-unsafe" in by_id(run.crash().advice)
    assert "assert -6 == 0" in run.failure("test_it").text
    assert "paint::unsupported_depth" in run.failure("test_it").text


@both_modes
@pytest.mark.parametrize("death", ["aborts", "exits_at_once"])
def test_server_of_a_dead_test_is_ended(project, mode, death):
    project.write(f"""
        import pathlib, subprocess
        from faults import lib
        def test_it():
            pathlib.Path("pid").write_text(str(subprocess.Popen(["sleep", "100"]).pid))
            lib.{death}()
    """).run(mode)
    assert wait_for(lambda: not is_running(int(project.read("pid"))), 10)


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_pytorch_data_loader_worker(project, method):
    run = project.write(f"""
        from torch.utils.data import DataLoader
        from faults import lib
        def collate(samples): return lib.null_pointer()
        def test_it(): list(DataLoader([1], num_workers=1, collate_fn=collate, multiprocessing_context={method!r}))
    """).run(GUARD)
    assert (run.crash().process, blamed(run.crash())) == ("subprocess", "paint::blue_of")
    assert "Unexpected segmentation fault encountered in worker" in run.output


def test_subprocess_that_is_killed_before_it_is_read_holds_up_no_report(project):
    """The watcher is kept busy with the first while the second waits in its queue, stopped."""
    run = project.write("""
        import os, pathlib, signal, time
        from faults import lib
        def is_stopped(pid): return pathlib.Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] in "TtZ"
        def test_it():
            os.kill(os.getppid(), signal.SIGSTOP)  # It is to hear of both at once.
            pids = []
            for _ in range(2):
                pids.append(os.fork() or lib.null_pointer())
                time.sleep(0.3)
            os.kill(os.getppid(), signal.SIGCONT)
            while not is_stopped(pids[1]): time.sleep(0.001)
            os.kill(pids[1], signal.SIGKILL)
            for pid in reversed(pids): os.waitpid(pid, 0)
    """).run(GUARD, timeout=60)
    assert run.outcomes == {"test_it": "passed"}
    assert blamed(run.crashes[0]) == "paint::blue_of"
