"""Workers that die in a test."""

import pytest

from ...support import GUARD, ISOLATE, XDIST, blamed


@pytest.mark.parametrize("dist", ["load", "loadfile", "loadscope", "loadgroup", "worksteal"])
def test_xdist_outlives_its_restart_cap(project, dist):
    run = project.write("""
        import pytest
        from faults import lib
        @pytest.mark.parametrize("n", range(12))
        def test_it(n): n % 2 or lib.aborts()
    """).run(GUARD, "-p", "xdist", "-n1", f"--dist={dist}")
    assert run.outcomes == {f"test_it[{n}]": "passed" if n % 2 else "failure" for n in range(12)}
    assert [blamed(crash) for crash in run.crashes] == ["paint::unsupported_depth"] * 6


def test_replacement_that_starts_as_the_run_winds_down(project):
    """It is sent away, and is still collecting when the last test's crash revives the run."""
    project.write(
        """
        import os, pathlib, time
        def wait_for(name):
            while not os.path.exists(name): time.sleep(0.02)
        def pytest_testnodeready(node): pathlib.Path(node.gateway.id + " ready").touch()
        def pytest_testnodedown(): pathlib.Path("down").touch()
        if os.environ.get("PYTEST_XDIST_WORKER") == "gw2": wait_for("last begun")
    """,
        "conftest.py",
    )
    run = project.write("""
        import os, pathlib, time
        from conftest import wait_for
        from faults import lib
        worker = os.environ["PYTEST_XDIST_WORKER"]
        if worker == "gw2": wait_for("gw4 ready")
        def test_1(): lib.aborts()
        def test_2(): wait_for("down"); lib.aborts()
        def test_3(): pathlib.Path("last begun").touch(); wait_for("gw2 ready"); lib.aborts()
    """).run(GUARD, *XDIST)
    assert (run.status, run.totals) == (1, {"failed": 3})


def test_xdist_each(project):
    run = project.write("""
        import pytest
        from faults import lib
        @pytest.mark.parametrize("n", range(4))
        def test_it(n): n % 2 or lib.aborts()
    """).run(GUARD, *XDIST, "--dist=each")
    assert (run.totals, len(run.crashes)) == ({"failed": 4, "passed": 4}, 4)


def test_xdist_each_with_a_replacement_that_is_slow_to_collect(project):
    run = project.write("""
        import os, time, pytest
        from faults import lib
        worker = os.environ["PYTEST_XDIST_WORKER"]
        time.sleep(2 if worker == "gw2" else 0)
        @pytest.mark.parametrize("n", range(3))
        def test_it(n): worker == f"gw{n}" != "gw2" and lib.aborts()
    """).run(GUARD, *XDIST, "--dist=each")
    assert run.totals == {"failed": 2, "passed": 4}


def test_xdist_restart_cap_of_the_user_holds_and_the_crash_is_reported(project):
    project.write("from faults import lib\ndef test_it(): lib.aborts()\ndef test_next(): pass")
    run = project.run(GUARD, "-p", "xdist", "-n1", "--max-worker-restart=0")
    assert (run.status, run.outcomes, run.crash().phase) == (1, {"test_it": "failure"}, "call")


def test_xdist_stops_when_no_worker_can_start(project):
    project.write(
        "import os\nfrom faults import lib\nif 'PYTEST_XDIST_WORKER' in os.environ: lib.aborts()", "conftest.py"
    )
    run = project.write("def test_it(): pass").run(GUARD, *XDIST)
    assert (run.status, run.outcomes, run.crash().phase) == (1, {"start-up": "error"}, "startup")


# A worker behind a proxy is no child of the controller's, like one on another machine.
REMOTE = ("-p", "xdist", "--px=id=far//popen", "--tx=popen//via=far")


@pytest.mark.parametrize("dist", ["load", "loadfile"])
def test_remote_worker_sends_records_of_isolated_tests_only(project, dist):
    run = project.write("""
        import pytest
        from faults import lib
        @pytest.mark.isolate
        def test_isolated(): lib.aborts()
        def test_bare(): lib.aborts()
        def test_next(): pass
    """).run(GUARD, *REMOTE, f"--dist={dist}")
    assert run.outcomes == {"test_isolated": "failure", "test_bare": "failure", "test_next": "passed"}
    assert blamed(run.crash("test_isolated")) == "paint::unsupported_depth"
    assert "is not on this machine" in run.failure("test_bare").text


def test_isolation_inside_workers(project):
    run = project.write("from faults import lib\ndef test_it(): lib.aborts()\ndef test_ok(): pass").run(ISOLATE, *XDIST)
    assert run.outcomes == {"test_it": "failure", "test_ok": "passed"}
    assert "node down" not in run.output


RETRYING = """
    def pytest_handlecrashitem(crashitem, report, sched):
        print(crashitem, file=open("heard", "a"), flush=True)
        {}
"""
CRASHING_ONCE = """
    import os
    from faults import lib
    def test_it():
        if not os.path.exists("heard"): lib.aborts()
"""


@pytest.mark.parametrize(
    ("action", "totals"),
    [("", {"failed": 1}), ("sched.mark_test_pending(crashitem); report.outcome = 'rerun'", {"passed": 1, "rerun": 1})],
    ids=["listens", "retries"],
)
def test_hook_for_crashed_tests_is_called(project, action, totals):
    project.write(RETRYING.format(action), "conftest.py").write(CRASHING_ONCE)
    run = project.run(GUARD, *XDIST, "-p", "rerunfailures")
    assert project.read("heard") == "test_it.py::test_it\n"
    assert (run.totals, len(run.crashes)) == (totals, 1)


def test_worker_that_dies_just_before_it_is_sent_its_tests(project):
    conftest = """
        def pytest_xdist_node_collection_finished(node):
            if node.gateway.id == "gw0":
                node.gateway._io.popen.kill()
                node.gateway._io.popen.wait()
    """
    project.write(conftest, "conftest.py").write("def test_1(): pass\ndef test_2(): pass")
    run = project.run(GUARD, "-p", "xdist", "-n1")
    assert "INTERNALERROR" not in run.output
    assert (run.outcomes["test_1"], run.outcomes["test_2"]) == ("passed", "passed")
