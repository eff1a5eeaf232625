"""The main paths on another processor or C library. A process is slow to start there, so checks share their runs."""

import os
import platform
from pathlib import Path

import pytest

from ..support import GUARD, ISOLATE, blamed, line_in, need

PLATFORM = os.environ.get("NATIVECRASH_PLATFORM")
pytestmark = pytest.mark.skipif(PLATFORM not in ("arm64", "musl", "glibc"), reason="for .ci/platform and the workflow")
arm64 = pytest.mark.skipif(PLATFORM != "arm64", reason="for .ci/platform arm64")
musl = pytest.mark.skipif(PLATFORM != "musl", reason="for .ci/platform musl")

SOURCE = Path(__file__).with_name("faults.c")
PATIENT = ("-o", "native_crash_tool_timeout=300")
FAULTS = (
    "null_pointer",
    "faults_in_thread",
    "faults_in_alarm_handler",
    "null_function",
    "empty_mapping",
    "recursion",
    "aborts",
    "aborts_in_thread",
    "traps",
    "sends_segv",
    "faults_under_own_handler",
)
CRASH = """
    from faults import lib
    def test_it(): lib.null_pointer()
    def test_next(): assert lib.works() == 1
"""


def run_in(project, *flags):
    return project.run(*flags, *PATIENT, timeout=900)


def functions(crash):
    return [(frame.function or "").partition("(")[0] for frame in crash.frames]


@pytest.fixture(scope="module")
def isolated(new_project):
    tests = "".join(f"def test_{name}(): lib.{name}()\n" for name in FAULTS)
    return run_in(new_project().write(f"from faults import lib\n{tests}"), ISOLATE, "--native-crash-gdb=off")


@pytest.fixture(scope="module", params=[(GUARD,), (GUARD, "-p", "xdist", "-n1")], ids=["guard", "xdist"])
def guarded(request, new_project):
    return run_in(new_project().write(CRASH), *request.param)


@pytest.fixture(scope="module")
def hang(new_project):
    test = "import pytest, faults\n@pytest.mark.isolate(timeout=5)\ndef test_it(): faults.with_gil.deadlock()"
    return run_in(new_project().write(test)).crash()


@arm64
def test_machine_is_the_one_that_the_docs_name():
    scope = Path("/proc/sys/kernel/yama/ptrace_scope").read_text().strip()
    assert (platform.machine(), scope, os.geteuid()) == ("aarch64", "1", 1000)


@musl
def test_c_library_is_musl():
    assert "glibc" not in platform.libc_ver()


def test_run_goes_on_after_a_crash(guarded):
    assert guarded.outcomes == {"test_it": "failure", "test_next": "passed"}


def test_crash_has_its_native_and_python_lines(guarded):
    crash = guarded.crash()
    assert (crash.culprit.line, crash.python_location.line) == (line_in(SOURCE, "long third_of"), 2)


def test_every_isolated_crash_is_one_failure(isolated):
    assert isolated.outcomes == {f"test_{name}": "failure" for name in FAULTS}


@pytest.mark.parametrize(
    ("name", "kind", "callers"),
    [
        ("null_pointer", "segfault", ["third_of", "null_pointer"]),
        ("faults_in_thread", "segfault", ["third_of", "null_pointer"]),
        ("faults_in_alarm_handler", "segfault", ["third_of", "null_pointer"]),
        ("faults_under_own_handler", "segfault", ["third_of", "null_pointer"]),
        ("null_function", "segfault", ["", "apply"]),
        ("empty_mapping", "bus-error", ["first_byte", "empty_mapping"]),
    ],
)
def test_stack_starts_at_the_fault(isolated, name, kind, callers):
    crash = isolated.crash(f"test_{name}")
    assert (crash.kind, functions(crash)[:2]) == (kind, callers)


@pytest.mark.parametrize(
    ("name", "address"),
    [
        ("null_pointer", "0x10"),
        ("faults_in_thread", "0x10"),
        ("null_function", "0x0"),
        ("aborts", None),
        ("sends_segv", None),
    ],
)
def test_fault_address(isolated, name, address):
    assert isolated.crash(f"test_{name}").fault_address == address


def test_stack_overflow(isolated):
    assert isolated.crash("test_recursion").kind == "stack-overflow"


def test_trap(isolated):
    assert blamed(isolated.crash("test_traps")) == "unreachable_mode"


@pytest.mark.parametrize("name", ["faults_in_thread", "aborts_in_thread"])
def test_crashed_thread_is_not_the_tests_own(isolated, name):
    assert f"test_{name}" not in functions(isolated.crash(f"test_{name}"))


@arm64
@pytest.mark.parametrize(("name", "culprit"), [("aborts", "give_up"), ("aborts_in_thread", "give_up")])
def test_abort_names_its_caller(isolated, name, culprit):
    assert blamed(isolated.crash(f"test_{name}")) == culprit


@musl
def test_abort_says_why_its_caller_is_missing(isolated):
    assert "musl" in " ".join(isolated.crash("test_aborts").notes)


@musl
def test_gdb_does_not_worsen_a_short_stack(project):
    project.write("from faults import lib\ndef test_it(): lib.null_function()")
    need("gdb")
    assert blamed(run_in(project, ISOLATE).crash()) == "apply"


def test_hang_has_its_python_line(hang):
    assert (hang.kind, hang.python_location.line) == ("timeout", 3)


@arm64
def test_hang_has_its_native_frames(hang):
    assert blamed(hang) == "lock_twice"


@arm64
def test_gdb_may_attach_before_an_exit(project):
    project.write("from faults import lib\ndef test_it(): lib.exits_at_once()")
    crash = run_in(project, GUARD, "--native-crash-gdb=attach").crash()
    assert (crash.stack_source, blamed(crash)) == ("gdb", "leave_at_once")


@arm64
def test_gdb_may_attach_after_the_crash(project):
    project.write(CRASH).write("raise ImportError", "pystack/__init__.py")
    crash = run_in(project, ISOLATE).crash()
    assert (crash.stack_source, blamed(crash), crash.fault_address) == ("gdb", "third_of", "0x10")


def test_machine_code_runs_on_this_processor(project):
    project.write("""
        import ctypes, faulthandler, os, signal
        from faults import lib
        from pytest_nativecrash.backends.linux.libc import EXIT_SIGNAL
        from pytest_nativecrash.backends.linux.boot import nativecrash_machine_code as machine_code
        def test_waiting_handler():
            if not (pid := os.fork()): faulthandler.disable(); lib.null_pointer()
            assert os.WTERMSIG(os.waitpid(pid, 0)[1]) == signal.SIGSEGV
        def test_exit():
            assert os.WEXITSTATUS(os.waitpid(os.fork() or ctypes.CDLL(None).exit(3), 0)[1]) == 3
        def test_exit_callback():
            signal.pthread_sigmask(signal.SIG_BLOCK, [EXIT_SIGNAL])
            ctypes.CFUNCTYPE(None)(machine_code.exit_callback(EXIT_SIGNAL))()
            assert signal.sigtimedwait([EXIT_SIGNAL], 0)
    """)
    run = run_in(project, ISOLATE, "--native-crash-gdb=off")
    assert run.totals == {"passed": 3}, run.output
    fault, exited = run.crash("test_waiting_handler"), run.crash("test_exit")
    assert (fault.process, blamed(fault), fault.fault_address) == ("subprocess", "third_of", "0x10")
    assert (exited.kind, exited.python_location.line) == ("exit", 9)


TOOL = "import faults, sys\nfor name in sys.argv[1:]: getattr(faults.lib, name)()"


@pytest.fixture(scope="module")
def untraced(new_project):
    project = new_project().write(TOOL, "tool.py")
    project.write("""
        import pytest, subprocess, sys
        from faults import lib
        def program(call): subprocess.run([sys.executable, "tool.py", call])
        @pytest.fixture
        def handler(): lib.install_exiting_handler()
        def test_handler(handler): lib.null_pointer()
        def test_program(): program("null_pointer")
        @pytest.mark.isolate(timeout=20)
        def test_stuck_program(): program("deadlock")
    """)
    return run_in(project, ISOLATE, "--native-crash-gdb=off")


@pytest.fixture(scope="module")
def traced(new_project):
    project = new_project().write(TOOL, "tool.py")
    project.write("""
        import os, sys
        from faults import lib
        def program(*calls): os.waitpid(os.posix_spawn(sys.executable, ["python", "tool.py", *calls], os.environ), 0)
        def test_exit(): lib.exits_at_once()
        def test_program(): program("null_pointer")
        def test_program_with_a_handler(): program("install_exiting_handler", "null_pointer")
    """)
    return run_in(project, ISOLATE, "--native-crash-trace", "--native-crash-gdb=off")


@arm64
@pytest.mark.parametrize("name", ["handler", "program"])
def test_yama_lets_a_fault_be_read_by_default(untraced, name):
    assert blamed(untraced.crash(f"test_{name}")) == "third_of"


@arm64
def test_yama_lets_a_stuck_program_be_read(untraced):
    (program,) = [crash for crash in untraced.crashes if crash.kind == "timeout" and crash.process == "subprocess"]
    assert (blamed(program), program.python_location.line) == ("lock_twice", 2)


@arm64
@pytest.mark.parametrize(
    ("name", "culprit"), [("exit", "leave_at_once"), ("program", "third_of"), ("program_with_a_handler", "third_of")]
)
def test_yama_lets_the_tracer_see_every_death(traced, name, culprit):
    assert blamed(traced.crash(f"test_{name}")) == culprit
