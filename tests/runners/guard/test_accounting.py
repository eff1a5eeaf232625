"""Every test is reported once, or counted as not run."""

import pytest

from ...support import GUARD, ISOLATE, XDIST, blamed, both_modes, every_mode

AROUND_A_CRASH = """
    from faults import lib
    def test_first(): pass
    def test_crash(): lib.aborts()
    def test_third(): pass
    def test_fourth(): pass
"""


def on_second_start(project, action):
    conftest = f"import os\nfrom faults import lib\nif os.path.exists('began'): {action}\nopen('began', 'w').close()"
    return project.write(conftest, "conftest.py").write(AROUND_A_CRASH)


@pytest.mark.parametrize("action", ["lib.null_pointer()", "raise OSError('the port is taken')"])
def test_restart_that_cannot_start(project, action):
    run = on_second_start(project, action).run(GUARD)
    assert (run.outcomes["test_first"], blamed(run.crash("test_crash"))) == ("passed", "paint::unsupported_depth")
    assert "tests not run: 2" in run.failure("not-run").message
    assert run.status == 1


def test_restart_that_cannot_collect(project):
    project.write(AROUND_A_CRASH).write(
        "import os\nassert not os.path.exists('began')\nopen('began', 'w')", "test_z.py"
    )
    run = project.run(GUARD)
    assert run.outcomes["test_crash"] == "failure"
    assert "tests not run: 2" in run.failure("not-run").message


def test_crashing_tests_with_random_ids_run_once(project):
    run = project.write("""
        import pytest, uuid
        from faults import lib
        @pytest.mark.parametrize("name", [uuid.uuid4().hex for _ in range(3)])
        def test_it(name): lib.aborts()
    """).run(GUARD)
    assert (run.status, len(run.crashes)) == (1, 3)


@every_mode
def test_session_fixture_makes_its_unnumbered_folder_again(project, flags):
    run = project.write("""
        import pytest
        from faults import lib
        @pytest.fixture(scope="session")
        def cache(tmp_path_factory): return tmp_path_factory.mktemp("cache", numbered=False)
        @pytest.mark.parametrize("n", range(4))
        def test_it(cache, n):
            assert cache.name == "cache"
            n % 2 or lib.aborts()
    """).run(*flags)
    assert run.totals == {"failed": 2, "passed": 2}


def test_unnumbered_folder_cannot_be_made_twice_in_one_process(project):
    run = project.write("""
        import pytest
        def test_it(tmp_path_factory):
            tmp_path_factory.mktemp("cache", numbered=False)
            with pytest.raises(FileExistsError): tmp_path_factory.mktemp("cache", numbered=False)
    """).run(GUARD)
    assert run.totals == {"passed": 1}


@both_modes
def test_fork_that_runs_on_into_pytest_is_not_reported(project, mode):
    run = project.write("""
        import os, pytest
        from faults import lib
        PARENT = []
        @pytest.fixture
        def stop_the_copy():
            yield
            if os.getpid() not in PARENT: os._exit(0)
        def test_forks(stop_the_copy):
            PARENT.append(os.getpid())
            os.waitpid(os.fork(), 0)
        def test_crash(): lib.aborts()
    """).run(mode)
    assert run.totals == {"failed": 1, "passed": 1}


@pytest.mark.parametrize("flags", [(GUARD,), (ISOLATE,), (GUARD, *XDIST[:2], "-n1")], ids=["guard", "isolate", "xdist"])
def test_emptied_temporary_folder(project, flags):
    (project.folder / "temp").mkdir()
    run = project.write("""
        import pathlib, shutil
        from faults import lib
        def test_cleans():
            for path in pathlib.Path("temp").iterdir(): shutil.rmtree(path)
        def test_crash(): lib.fails_assert()
        def test_last(): pass
    """).run(*flags, env={"TMPDIR": str(project.folder / "temp")})
    assert run.outcomes == {"test_cleans": "passed", "test_crash": "failure", "test_last": "passed"}
    assert "alpha <= 255" in run.crash().message


NO_ROOM = """
    import resource
    from faults import lib
    def test_first(): pass
    def test_fills(): resource.setrlimit(resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
    def test_crash(): lib.aborts()
    def test_last(): pass
"""


def test_full_disk_keeps_the_results_so_far(project):
    run = project.write(NO_ROOM).run(GUARD, "-p", "no:terminal")
    assert (run.outcomes["test_first"], run.outcomes["test_crash"], run.status) == ("passed", "error", 1)
    assert "could not be saved in the temporary folder" in run.failure("not-run").message


def test_isolated_test_whose_report_is_lost_is_an_error(project):
    run = project.write(NO_ROOM).run(ISOLATE)
    assert "could not be saved in the temporary folder" in run.failure("test_fills").text
    assert run.outcomes["test_last"] == "passed"


RESTARTING = """
    import os, sys
    def pytest_configure(config):
        if not os.environ.get("PREPARED"):
            config.pluginmanager.get_plugin("capturemanager").stop_global_capturing()
            os.environ["PREPARED"] = "yes"
            os.execl(sys.executable, sys.executable, "-m", "pytest", *config.invocation_params.args)
"""


@pytest.mark.parametrize(("selected", "status"), [("first", 0), ("crash", 1)])
def test_conftest_that_executes_pytest_again(project, selected, status):
    run = project.write(RESTARTING, "conftest.py").write(AROUND_A_CRASH).run(GUARD, "-k", selected)
    assert (run.status, list(run.outcomes), len(run.crashes)) == (status, [f"test_{selected}"], status)


def test_test_that_executes_another_program_is_not_green(project):
    run = project.write("import os\ndef test_it(): os.execlp('true', 'true')\ndef test_last(): pass").run(GUARD)
    assert run.outcomes == {"test_it": "failure", "test_last": "passed"}
