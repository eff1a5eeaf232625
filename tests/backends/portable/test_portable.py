"""Runs the backend for systems that have none of their own, on Linux."""

import os
import signal
import sys

import pytest

from ...support import GUARD, blamed, both_modes, every_mode

PORTABLE = {"PYTEST_NATIVECRASH_PORTABLE": "1"}
LIMIT = "--native-crash-timeout=6"
STUCK = """
    from faults import with_gil
    def test_stuck(): with_gil.deadlock()
    def test_next(): assert 1 + 1 == 2
"""

# Makes setting RLIMIT_DATA fail with EINVAL, as it does on macOS, and then runs pytest.
WITHOUT_DATA_LIMIT = """
    import ctypes, os, platform, resource, struct, sys
    prlimit = {"x86_64": 302, "aarch64": 261}[platform.machine()]
    load, equal, allow, deny = 0x20, 0x15, (6, 0, 0, 0x7FFF0000), (6, 0, 0, 0x50016)
    rules = [(load, 0, 0, 0), (equal, 0, 4, prlimit), (load, 0, 0, 24), (equal, 0, 2, resource.RLIMIT_DATA)]
    rules += [(load, 0, 0, 32), (equal, 0, 1, 0), allow, deny]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
    libc = ctypes.CDLL(None)
    assert libc.prctl(38, 1, 0, 0, 0) == 0
    assert libc.prctl(22, 2, struct.pack("HP", len(rules), ctypes.addressof(code)), 0, 0) == 0
    os.execv(sys.executable, [sys.executable, "-m", "pytest", *sys.argv[1:]])
"""


def kind_and_line(crash):
    return crash.kind, crash.python_location.line


@every_mode
def test_hang_is_ended_and_has_its_python_line(project, flags):
    run = project.write(STUCK).run(*flags, LIMIT, env=PORTABLE)
    assert run.outcomes == {"test_stuck": "failure", "test_next": "passed"}
    assert kind_and_line(run.crash()) == ("timeout", 2)


def test_worker_that_exits_with_status_1_is_no_timeout(project):
    project.write("import os\ndef test_it(): os._exit(1)")
    crash = project.run(GUARD, "-p", "xdist", "-n1", "--native-crash-timeout=100", env=PORTABLE).crash()
    assert (crash.kind, crash.exit_status) == ("exit", 1)


@pytest.mark.parametrize("seconds", [1, 100], ids=["shorter", "longer"])
def test_hang_has_its_python_line_beside_faulthandler_timeout(project, seconds):
    run = project.write(STUCK).run(LIMIT, "-o", f"faulthandler_timeout={seconds}", env=PORTABLE)
    assert kind_and_line(run.crash()) == ("timeout", 2)


def test_faulthandler_timeout_still_shows_a_slow_test(project):
    project.write("import time\ndef test_slow(): time.sleep(2)")
    run = project.run("--native-crash-timeout=100", "-o", "faulthandler_timeout=0.5", env=PORTABLE)
    assert run.status == 0
    assert run.output.count("Timeout (0:00:00.500000)!") == 1
    assert 'test_it.py", line 2 in test_slow' in run.output


def test_faulthandler_timeout_is_cancelled_after_its_test(project):
    project.write("def test_quick(): assert 1 + 1 == 2")
    project.write("import time\ndef pytest_sessionfinish(): time.sleep(3)", "conftest.py")
    run = project.run("--native-crash-timeout=100", "-o", "faulthandler_timeout=2", env=PORTABLE)
    assert (run.status, run.output.count("Timeout")) == (0, 0)


def test_hang_in_the_teardown_of_a_failed_test_has_its_python_line(project):
    """pytest cancels faulthandler's timer at every failure."""
    run = project.write("""
        import pytest
        from faults import with_gil
        @pytest.fixture
        def stuck():
            yield
            with_gil.deadlock()
        def test_it(stuck): assert 0
    """).run(LIMIT, env=PORTABLE)
    assert kind_and_line(run.crash()) == ("timeout", 6)


@both_modes
def test_printed_trace_gives_the_culprit(project, mode):
    run = project.write("from faults import lib\ndef test_it(): lib.faults_under_own_handler(1)").run(
        mode, env=PORTABLE
    )
    assert blamed(run.crash()) == "paint::blue_of"


needs_c_stack = pytest.mark.skipif(sys.version_info < (3, 14), reason="faulthandler prints it from Python 3.14")


@needs_c_stack
def test_faulthandlers_c_stack_gives_the_culprit(project):
    crash = project.write("from faults import lib\ndef test_it(): lib.null_pointer()").run(GUARD, env=PORTABLE).crash()
    assert (blamed(crash), crash.python_location.line) == ("paint::blue_of", 2)


@needs_c_stack
def test_faulthandlers_c_stack_does_not_blame_the_neighbour_of_a_call_that_never_returns(project):
    crash = project.write("from faults import lib\ndef test_it(): lib.fails_assert()").run(GUARD, env=PORTABLE).crash()
    # The name is there only where the compiler has left a gap after the call.
    assert crash.culprit.function in (None, "paint::set_alpha(int)")
    assert "faults" in crash.culprit.library
    assert crash.python_location.line == 2


@pytest.mark.parametrize("env", [PORTABLE, {}], ids=["spawned", "forked"])
def test_mem_limit_that_the_system_refuses_is_an_error_that_says_so(project, env):
    project.write("import pytest\n@pytest.mark.isolate(mem_limit=10**9)\ndef test_it(): pass")
    run = project.write(WITHOUT_DATA_LIMIT, "confined.py").run(python=(sys.executable, "confined.py"), env=env)
    assert (run.outcomes, run.crashes) == ({"test_it": "error"}, [])
    assert "this system refuses mem_limit=1000000000" in run.failure("test_it").text


def test_signals_that_faulthandler_leaves_out_have_their_python_line(project):
    run = project.write("""
        import os, pytest, signal
        def test_trap(): signal.raise_signal(signal.SIGTRAP)
        def test_system_call(): signal.raise_signal(signal.SIGSYS)
        @pytest.mark.isolate(cpu_limit=1)
        def test_cpu(): sum(iter(int, 1))
        def test_terminated(): signal.raise_signal(signal.SIGTERM)
        def test_exit_after_ending_a_fork():
            if not os.fork(): signal.raise_signal(signal.SIGTERM)
            os.wait()
            os._exit(3)
    """).run(GUARD, env=PORTABLE)
    seen = [(crash.signal, crash.python_location and crash.python_location.line) for crash in run.crashes]
    assert seen == [("SIGTRAP", 2), ("SIGSYS", 3), ("SIGXCPU", 5), ("SIGTERM", 6), (None, None)]


@both_modes
@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["pytest", "group"])
def test_cancelled_hang_has_its_python_line(project, mode, send):
    process = project.write("""
        import faults, os, pathlib
        def test_it(): pathlib.Path("pid").write_text(str(os.getpid())); faults.with_gil.deadlock()
    """).start(mode, env=PORTABLE)
    project.wait_until_stuck()
    send(process.pid, signal.SIGTERM)
    assert project.finish(process).crash().python_location.line == 2
