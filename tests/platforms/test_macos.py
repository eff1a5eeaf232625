"""Real crashes under the backend for macOS. On Linux these run against Linux's lldb."""

import contextlib
import platform
import subprocess
import sys
from pathlib import Path

import pytest

from ..support import GUARD, ISOLATE, Project, Run, blamed, line_in, need, wait_for

if sys.platform not in ("darwin", "linux"):
    pytest.skip("for macOS, and for Linux in its place", allow_module_level=True)
psutil = pytest.importorskip("psutil")

from pytest_nativecrash.backends.macos.lldb import Lldb  # noqa: E402
from pytest_nativecrash.backends.macos.tools import ToolError, find_lldb  # noqa: E402

MACOS = {"PYTEST_NATIVECRASH_PORTABLE": "macos"}
SOURCE = Path(__file__).with_name("faults.c")
on_a_mac = pytest.mark.skipif(sys.platform != "darwin", reason="only macOS has this tool")

#: For each death: the library's function that is called, the kind of the record and its culprit.
DEATHS = {
    "segfault": ("null_pointer", "segfault", "third_of"),
    "abort": ("aborts", "abort", "give_up"),
    "hang": ("deadlock", "timeout", "lock_twice"),
}
SUITE = """
    import subprocess
    from faults import lib
    def serve(name, **options):
        with open(name + ".pid", "w") as file: print(subprocess.Popen(["sleep", "300"], **options).pid, file=file)
    QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    def test_segfault(): serve("segfault", **QUIET); lib.null_pointer()
    def test_abort(): serve("abort", start_new_session=True); lib.aborts()
    def test_hang(): serve("hang", **QUIET); lib.deadlock()
    def test_last(): assert lib.works()
"""
OTHER_DEATHS = """
    import os, signal, subprocess
    from faults import lib
    def test_thread(): lib.faults_in_thread()
    def test_recursion(): lib.recursion()
    def test_trap(): signal.raise_signal(signal.SIGTRAP)
    def test_fork():
        if not os.fork(): lib.null_pointer()
        assert os.WTERMSIG(os.wait()[1]) == signal.SIGSEGV
    def test_closes_descriptors(): os.closerange(500, 600)
    def test_after_closing(): lib.null_pointer()
    def test_grows(): block = b"x" * (400 << 20); lib.deadlock()
    def test_exit():
        with open("exit.pid", "w") as file: print(subprocess.Popen(["sleep", "300"]).pid, file=file)
        os._exit(3)
"""


@pytest.fixture(scope="module")
def new_project(build, tmp_path_factory):
    library = build("-g", "-O0", compiler="cc", source=SOURCE)
    return lambda: Project(tmp_path_factory.mktemp("project"), library)


@pytest.fixture(scope="module")
def lldb():
    """Skip where the system does not let lldb attach to this Python, as for a hardened build or under Yama."""
    if sys.platform == "linux":
        need("lldb")
    with subprocess.Popen([sys.executable, "-c", "print(flush=True); input()"], stdin=-1, stdout=-1) as process:
        process.stdout.readline()
        try:
            with contextlib.closing(Lldb(find_lldb(), 120)) as session:
                session.attach(process.pid)
        except ToolError as error:
            if not any(word in str(error).lower() for word in ("not allowed", "not permitted", "password")):
                raise
            pytest.skip(str(error))
        finally:
            process.kill()


@pytest.fixture(
    scope="module", params=[(GUARD,), (ISOLATE,), (GUARD, "-p", "xdist", "-n1")], ids=["guard", "isolate", "xdist"]
)
def suite(request, lldb, new_project):
    return new_project().write(SUITE).run(*request.param, "--native-crash-timeout=6", env=MACOS, timeout=300)


@pytest.fixture(scope="module")
def others(lldb, new_project):
    return new_project().write(OTHER_DEATHS).run("--native-crash-memory=300M", env=MACOS, timeout=300)


def has_ended(run, name):
    def is_gone():
        try:
            return psutil.Process(int((run.folder / f"{name}.pid").read_text())).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return wait_for(is_gone, 10)


@pytest.mark.parametrize("death", DEATHS)
def test_culprit(suite, death):
    _, kind, culprit = DEATHS[death]
    crash = suite.crash(f"test_{death}")
    assert (crash.kind, blamed(crash), crash.stack_source) == (kind, culprit, "live")
    assert crash.python_location.line == suite.line_of(f"def test_{death}")


def test_culprit_has_its_source_line(suite):
    assert suite.crash("test_segfault").culprit.line == line_in(SOURCE, "return row[2]")


def test_run_goes_on(suite):
    assert suite.outcomes == {**{f"test_{death}": "failure" for death in DEATHS}, "test_last": "passed"}


@pytest.mark.parametrize("death", DEATHS)
def test_dead_tests_processes_are_ended(suite, death):
    assert has_ended(suite, death)


def test_hang_has_its_resident_size(suite):
    assert suite.crash("test_hang").resident_bytes > 1 << 20


@pytest.mark.parametrize("death", DEATHS)
def test_culprit_of_a_script(lldb, new_project, death):
    function, kind, culprit = DEATHS[death]
    project = new_project().write(f"from faults import lib\nlib.{function}()", "script.py")
    limit = ["--timeout=3"] if death == "hang" else []
    command = [sys.executable, "-m", "pytest_nativecrash", "run", "--json=crashes.json", *limit, "script.py"]
    done = subprocess.run(command, cwd=project.folder, env=project.environment(MACOS), capture_output=True, timeout=300)
    crash = Run(project.folder, done.returncode, done.stderr.decode()).crash()
    assert (crash.kind, blamed(crash), crash.python_location.line) == (kind, culprit, 2)


def test_cancelled_hang_has_its_python_line(lldb, new_project):
    project = new_project().write("from faults import lib\ndef test_it(): open('began', 'w').close(); lib.deadlock()")
    process = project.start(GUARD, env=MACOS)
    assert wait_for((project.folder / "began").exists)
    process.terminate()
    crash = project.finish(process).crash()
    assert (crash.kind, crash.python_location.line) == ("killed", 2)


def test_fault_in_a_native_thread_shows_where_the_test_waits(others):
    crash = others.crash("test_thread")
    assert (blamed(crash), crash.python_location.function) == ("third_of", "test_thread")
    (main,) = [thread for thread in crash.threads if any(frame.language == "python" for frame in thread.frames)]
    assert "in_thread" in [frame.function for frame in main.frames]


def test_stack_overflow(others):
    crash = others.crash("test_recursion")
    assert (crash.kind, blamed(crash), crash.python_location.function) == ("stack-overflow", "flood", "test_recursion")


def test_trap_has_both_stacks(others):
    crash = others.crash("test_trap")
    assert (crash.signal, crash.stack_source, crash.python_location.function) == ("SIGTRAP", "live", "test_trap")


def test_crash_of_a_fork_is_not_its_parents(others):
    assert others.outcomes["test_fork"] == "passed"


def test_crash_is_read_after_a_test_has_closed_our_socket(others):
    assert blamed(others.crash("test_after_closing")) == "third_of"


def test_memory_limit_gives_both_stacks(others):
    crash = others.crash("test_grows")
    assert (crash.kind, crash.stack_source, crash.python_location.function) == ("out-of-memory", "live", "test_grows")
    assert crash.resident_bytes > 300 << 20


def test_processes_of_a_test_that_exits_are_ended(others):
    assert (others.crash("test_exit").exit_status, has_ended(others, "exit")) == (3, True)


@on_a_mac
def test_fault_address_on_apple_silicon(suite):
    if platform.machine() != "arm64":
        pytest.skip("the saved registers are read only on Apple silicon")
    assert suite.crash("test_segfault").fault_address == "0x10"


@pytest.fixture(scope="module")
def without_lldb(new_project):
    return new_project().write(SUITE).run("--native-crash-timeout=6", "--native-crash-gdb=off", timeout=300)


@on_a_mac
def test_sample_reads_a_hang(without_lldb):
    assert blamed(without_lldb.crash("test_hang")) == "lock_twice"


@on_a_mac
def test_systems_report_gives_the_culprit(without_lldb):
    crash = without_lldb.crash("test_abort")
    if any("had not written its crash report" in note for note in crash.notes):
        pytest.skip("this Mac has written no crash report in time")
    assert (crash.stack_source, blamed(crash)) == ("ips", "give_up")
