"""When the stack cannot be read, the test still fails with all else that is known, and the report says why."""

import json
import shlex
import shutil
import subprocess
import sys

import pytest

from pytest_nativecrash import Crash

from ...support import GUARD, blamed, both_modes, need

CRASH = """
    from faults import lib
    def test_it():
        print("last words", flush=True)
        lib.null_pointer()
    def test_next(): assert lib.read_current() == 1
"""

# Makes ptrace and process_vm_readv fail with EPERM, as a container's filter does, and then runs pytest.
WITHOUT_PTRACE = """
    import ctypes, os, platform, struct, sys
    refused = {"x86_64": (101, 310), "aarch64": (117, 270)}[platform.machine()]
    allow, deny = (6, 0, 0, 0x7FFF0000), (6, 0, 0, 0x50001)
    rules = [(0x20, 0, 0, 0), (0x15, 2, 0, refused[0]), (0x15, 1, 0, refused[1]), allow, deny]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
    libc = ctypes.CDLL(None)
    assert libc.prctl(38, 1, 0, 0, 0) == 0
    assert libc.prctl(22, 2, struct.pack("HP", len(rules), ctypes.addressof(code)), 0, 0) == 0
    os.execv(sys.executable, [sys.executable, "-m", "pytest", *sys.argv[1:]])
"""


def assert_all_but_native_frames(run, reason):
    crash = run.crash()
    assert run.outcomes == {"test_it": "failure", "test_next": "passed"}
    assert (crash.signal, crash.python_location.line) == ("SIGSEGV", 4)
    text = run.failure("test_it").text
    if sys.version_info >= (3, 14):  # Its faulthandler prints the C stack too.
        assert blamed(crash) == "paint::blue_of"
        assert "no native frames" not in text
    else:
        assert crash.culprit is None
        assert reason in text
    assert "last words" in text


@both_modes
def test_ptrace_is_refused(project, mode):
    project.write(CRASH).write(WITHOUT_PTRACE, "confined.py")
    assert_all_but_native_frames(project.run(mode, python=(sys.executable, "confined.py")), "ptrace was refused")


@pytest.mark.parametrize("call", ["lib.exits(3)", "ThreadPoolExecutor().submit(lambda: lib.exits(3)).result()"])
def test_exit_shows_the_python_stack_when_ptrace_is_refused(project, call):
    test = f"from concurrent.futures import ThreadPoolExecutor\nfrom faults import lib\ndef test_it(): {call}"
    project.write(test).write(WITHOUT_PTRACE, "confined.py")
    project.write("import os; os.abort()", "pystack/__init__.py")  # The unwinder would read the frames from memory.
    crash = project.run(GUARD, python=(sys.executable, "confined.py")).crash()
    assert (crash.kind, crash.exit_status, crash.python_location.line) == ("exit", 3, 3)


def test_timeout_shows_the_python_stack_when_ptrace_is_refused(project):
    project.write("from faults import with_gil\ndef test_it(): with_gil.deadlock()").write(
        WITHOUT_PTRACE, "confined.py"
    )
    crash = project.run("--native-crash-timeout=2", python=(sys.executable, "confined.py")).crash()
    assert (crash.kind, crash.python_location.line) == ("timeout", 2)


@pytest.mark.parametrize(
    ("unwinder", "reason"),
    [
        ("import time; time.sleep(600)", "gave no answer in 1 s"),
        ("import os; os.abort()", "the unwinder died"),
        ("raise ImportError('no wheel')", "pystack is not available"),
    ],
    ids=["hangs", "dies", "is missing"],
)
def test_unwinder_fails(project, unwinder, reason):
    project.write(CRASH).write(unwinder, "pystack/__init__.py")
    run = project.run(GUARD, "--native-crash-gdb=off", "-o", "native_crash_tool_timeout=1")
    assert_all_but_native_frames(run, reason)


def test_gdb_steps_in_for_a_missing_unwinder(project):
    project.write(CRASH).write("raise ImportError", "pystack/__init__.py")
    need("gdb")
    crash = project.run(GUARD).crash()
    assert (blamed(crash), crash.stack_source, crash.python_location.line) == ("paint::blue_of", "gdb", 4)


@both_modes
def test_system_without_the_hold(project, mode):
    run = project.write(CRASH).run(mode, env={"PYTEST_NATIVECRASH_PORTABLE": "1"})
    assert_all_but_native_frames(run, "read only on Linux")


def test_without_capture_the_kind_and_the_message_are_found(project):
    run = project.write("from faults import lib\ndef test_it(): lib.pure_virtual()").run(GUARD, "-s")
    assert (run.crash().kind, run.crash().message) == ("pure-virtual", "pure virtual method called")
    assert "pure virtual method called" in run.output


@pytest.mark.parametrize(
    "disturbance",
    [
        "faulthandler.disable()",
        "faulthandler.enable(open(os.devnull, 'w'))",
        "os.closerange(3, 4096); kept = open('mine', 'w')",
        "pytest.main(['--native-crash', '--collect-only', 'faults.py'])",
    ],
)
def test_crash_is_held_after_the_test_disturbs_faulthandler(project, disturbance):
    run = project.write(f"""
        import faulthandler, os, pytest
        from faults import lib
        def test_it():
            {disturbance}
            lib.null_pointer()
    """).run(GUARD)
    assert (run.crash().signal, blamed(run.crash()), run.status) == ("SIGSEGV", "paint::blue_of", 1)
    assert "mine" not in disturbance or project.read("mine") == ""


@both_modes
def test_runtime_that_handles_its_own_faults_is_left_alone(project, mode):
    project.write("from faults import lib\nlib.start_probing_runtime()", "conftest.py")
    run = project.write("from faults import lib\ndef test_it(): assert lib.probe() == 42").run(mode)
    assert (run.status, run.crashes) == (0, [])


def test_no_signal_is_swallowed_under_gvisor(project):
    """Its /proc shows no blocked signals, so a parked thread cannot be seen there."""
    sandbox = [shutil.which("runsc") or pytest.skip("needs runsc"), "--network=none", "do"]
    if subprocess.run([*sandbox, "true"], capture_output=True, timeout=60).returncode:
        pytest.skip("runsc cannot run here")
    project.write("""
        import faulthandler, pytest, signal, time
        from faults import lib
        def test_trap(): signal.raise_signal(signal.SIGTRAP)
        def test_fault(): lib.null_pointer()
        def test_unhandled(): faulthandler.disable(); signal.raise_signal(signal.SIGSEGV)
        @pytest.mark.isolate(cpu_limit=1)
        def test_cpu():
            while time.process_time() < 4: pass
        def test_last(): assert lib.read_current() == 1
    """)
    # What the sandbox writes to files stays inside it.
    script = f'{shlex.quote(sys.executable)} -m pytest "$@"; echo RECORDS; cat crashes.json'
    run = project.run(GUARD, python=(*sandbox, "/bin/sh", "-c", script, "sh"))
    crashes = [Crash.from_json(crash) for crash in json.loads(run.output.partition("RECORDS\n")[2])["crashes"]]
    assert run.totals == {"failed": 4, "passed": 1}
    assert [crash.signal for crash in crashes] == ["SIGTRAP", "SIGSEGV", "SIGSEGV", "SIGXCPU"]
    assert [crashes[index].python_location.line for index in (0, 1, 3)] == [3, 4, 8]


def test_trap_is_not_swallowed_while_a_timer_fires(project):
    run = project.write("""
        import signal
        def test_it():
            signal.signal(signal.SIGALRM, lambda *_: None)
            signal.setitimer(signal.ITIMER_REAL, 0.005, 0.005)
            signal.raise_signal(signal.SIGTRAP)
            signal.setitimer(signal.ITIMER_REAL, 0)
    """).run(GUARD)
    assert (run.crash().signal, run.crash().python_location.line) == ("SIGTRAP", 5)


def test_trap_waits_for_a_watcher_that_is_busy(project):
    run = project.write("""
        import os, signal, subprocess
        def test_it():
            os.kill(os.getppid(), signal.SIGSTOP)
            subprocess.Popen(["sh", "-c", f"sleep 6; kill -CONT {os.getppid()}"])
            signal.raise_signal(signal.SIGTRAP)
    """).run(GUARD)
    assert (run.crash().signal, run.crash().python_location.line) == ("SIGTRAP", 5)


def test_trap_ends_a_process_that_native_code_has_forked(project):
    run = project.write("""
        import ctypes, os, signal
        def test_it():
            if not ctypes.PyDLL(None).fork():
                signal.raise_signal(signal.SIGTRAP)
                os._exit(0)
            assert os.WIFSIGNALED(os.wait()[1])
    """).run(GUARD)
    assert run.outcomes == {"test_it": "passed"}
