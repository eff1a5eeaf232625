"""The limits of pytest-timeout and of pytest's faulthandler plugin."""

import pytest

from ..support import GUARD, blamed

TIMEOUT = ("-p", "timeout")
FAULTHANDLER = ("-o", "faulthandler_timeout=1", "-o", "faulthandler_exit_on_timeout=true")
needs_pytest_9 = pytest.mark.skipif(pytest.version_tuple < (9,), reason="the ini key is new in pytest 9")


@pytest.mark.parametrize(
    ("mark", "flags"),
    [
        pytest.param("@pytest.mark.timeout(1)", [GUARD], id="marker"),
        pytest.param("", [GUARD, "-o", "timeout=1", "-o", "timeout_method=thread"], id="ini-thread"),
        pytest.param("", [GUARD, "--timeout=1", "-p", "xdist", "-n1"], id="xdist"),
        pytest.param("@pytest.mark.isolate", ["--timeout=1", "--timeout-method=thread"], id="isolate"),
        pytest.param("@pytest.mark.isolate(start='spawn')", ["--timeout=1"], id="spawn"),
        pytest.param("", [GUARD, *FAULTHANDLER], id="faulthandler", marks=needs_pytest_9),
        pytest.param("@pytest.mark.isolate", FAULTHANDLER, id="faulthandler-isolate", marks=needs_pytest_9),
    ],
)
def test_limit_ends_a_native_hang(project, mark, flags):
    project.write(f"import pytest, faults\n{mark}\ndef test_it(): faults.with_gil.deadlock()\ndef test_next(): pass")
    run = project.run(*TIMEOUT, *flags)
    assert run.outcomes == {"test_it": "failure", "test_next": "passed"}
    assert (run.crash().kind, run.crash().message) == ("timeout", "still running after 1 s")
    assert blamed(run.crash()) == "paint::lock_palette_twice"


def test_python_stack_is_kept_without_a_hold(project):
    project.write("import faults\ndef test_it(): faults.with_gil.deadlock()")
    crash = project.run(GUARD, *TIMEOUT, "--timeout=1", env={"PYTEST_NATIVECRASH_PORTABLE": "1"}).crash()
    assert (crash.kind, crash.python_location.line) == ("timeout", 2)


def test_pytest_timeout_ends_what_it_can_with_a_slow_clean_up(project):
    run = project.write("""
        import pathlib, pytest, time
        @pytest.fixture
        def server():
            yield
            pathlib.Path("down").touch()
        def test_it(server):
            try: time.sleep(60)
            finally: time.sleep(3)
    """).run(GUARD, *TIMEOUT, "--timeout=0.5")
    assert "from pytest-timeout" in run.failure("test_it").message
    assert "borrowed_limits" not in run.failure("test_it").text
    assert run.crashes == []
    assert (project.folder / "down").exists()


def test_hang_that_goes_on_after_pytest_timeout_has_raised(project):
    run = project.write("""
        import concurrent.futures, faults
        def test_it():
            with concurrent.futures.ThreadPoolExecutor() as pool: pool.submit(faults.lib.deadlock).result()
    """).run(GUARD, *TIMEOUT, "--timeout=0.5")
    assert "paint::lock_palette_twice" in run.failure("test_it").text


def test_thread_method_costs_only_its_test(project):
    project.write("import time\ndef test_it(): time.sleep(60)\ndef test_next(): pass")
    run = project.run(GUARD, *TIMEOUT, "--timeout=1", "--timeout-method=thread")
    assert run.outcomes == {"test_it": "failure", "test_next": "passed"}
    assert "test_it.py:2" in run.failure("test_it").message


def test_func_only_and_zero_are_respected(project):
    run = project.write("""
        import pytest, time
        @pytest.fixture
        def slow(): time.sleep(1.5)
        @pytest.mark.timeout(1, func_only=True)
        def test_fixture(slow): pass
        @pytest.mark.timeout(0)
        def test_zero(): time.sleep(1.5)
    """).run(GUARD, *TIMEOUT, "--timeout=1", "--timeout-method=thread")
    assert run.totals == {"passed": 2}


@pytest.mark.parametrize("method", ["signal", "thread"])
def test_limit_pauses_under_a_debugger(project, method):
    project.write("def test_it(): breakpoint()")
    terminal = project.terminal(GUARD, *TIMEOUT, "--timeout=1", f"--timeout-method={method}")
    terminal.expect_exact("(Pdb)")
    terminal.sendline("import time; time.sleep(3.5);; continue")
    assert terminal.expect(["1 passed", "1 failed"]) == 0


def test_limit_pauses_under_a_debugger_that_pytest_does_not_know(project):
    run = project.write("""
        import bdb, time
        class Debugger(bdb.Bdb):
            def user_line(self, frame):
                time.sleep(3.5)
                self.set_continue()
        def test_it():
            Debugger().set_trace()
            pass
    """).run(GUARD, *TIMEOUT, "--timeout=1")
    assert run.totals == {"passed": 1}


def test_marker_beats_the_runs_limit_for_its_test_alone(project):
    run = project.write("""
        import pytest, time
        @pytest.mark.timeout(60)
        def test_marked(): time.sleep(3)
        def test_plain(): time.sleep(60)
    """).run(*TIMEOUT, "--native-crash-timeout=2")
    assert run.outcomes == {"test_marked": "passed", "test_plain": "failure"}


def test_faulthandler_timeout_alone_ends_nothing(project):
    project.write("import time\ndef test_it(): time.sleep(1)")
    assert project.run(GUARD, "-o", "faulthandler_timeout=0.2").totals == {"passed": 1}
