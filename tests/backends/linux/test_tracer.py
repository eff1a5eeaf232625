"""Deaths that only a tracer sees, and the tests that it must leave alone."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from pytest_nativecrash.backends.linux import procfs, ptrace

from ...support import GUARD, ISOLATE, blamed, by_id, need, wait_for

TRACE = "--native-crash-trace"
NO_GDB = "--native-crash-gdb=off"
ENDINGS = ("exits", "exits_by_system_call", "runs_exit_handlers", "aborts", "returns", "signals_the_process", "kills")
TRACER = """
    import re
    def tracer(): return int(re.search(r"TracerPid:\\s+(\\d+)", open("/proc/self/status").read())[1])
"""


@pytest.fixture(scope="module")
def handlers(build):
    return build("-g", "-O1", compiler="gcc", source="handlers.c", name="libhandlers.so")


@pytest.fixture
def project(new_project, handlers):
    return new_project(handlers).write(TRACER, "status.py")


def run_script(project, *words):
    command = [sys.executable, "-m", "pytest_nativecrash", "run", "--json=crashes.json", *words]
    status = subprocess.run(command, cwd=project.folder, capture_output=True, timeout=120).returncode
    return status, json.loads(project.read("crashes.json"))["crashes"]


@pytest.fixture(scope="module")
def handled(new_project, handlers):
    project = new_project(handlers)
    for ending in ENDINGS:
        project.write(f"from faults import lib\nlib.handler_{ending}()", f"{ending}.py")
    tests = "".join(f"def test_{ending}(): import {ending}; lib.fault_in_thread()\n" for ending in ENDINGS)
    return project.write(f"from faults import lib\n{tests}").run(ISOLATE, NO_GDB)


@pytest.mark.parametrize("ending", ENDINGS)
def test_fault_under_a_librarys_handler_has_its_stack_whatever_the_handler_does(handled, ending):
    crash = handled.crash(f"test_{ending}")
    assert (crash.kind, crash.signal, crash.fault_address, crash.stack_source) == ("segfault", "SIGSEGV", "0x8", "live")
    assert crash.frames[0].function == "second_of"


def test_threads_that_fault_together_under_a_handler_that_resets_itself(project):
    project.write("from faults import lib\nlib.handler_returns()", "conftest.py")
    tests = "".join(f"def test_try{number}(): lib.fault_in_team()\n" for number in range(12))
    run = project.write(f"from faults import lib\n{tests}").run(ISOLATE, NO_GDB)
    assert [(crash.stack_source, crash.fault_address) for crash in run.crashes] == [("live", "0x8")] * 12


def test_only_a_process_with_such_a_handler_is_traced_and_never_its_programs(project):
    run = project.write("""
        import pytest, subprocess
        from faults import lib
        from status import tracer
        @pytest.fixture
        def handler(): assert not tracer(); lib.handler_exits()
        def test_with_the_handler(handler):
            assert tracer()
            assert "TracerPid:\\t0" in subprocess.check_output(["cat", "/proc/self/status"], text=True)
        def test_fault(): lib.fault()
        def test_new_process(): assert not tracer()
    """).run(GUARD, NO_GDB)
    assert run.totals == {"failed": 1, "passed": 2}
    assert (blamed(run.crash("test_fault")), run.crash().python_location.line) == ("second_of", 9)


def test_worker_under_a_librarys_handler_has_its_stack(project):
    project.write("from faults import lib\nlib.handler_exits()\ndef work(): lib.fault()", "library.py")
    run = project.write("""
        import library, multiprocessing, pytest
        @pytest.mark.parametrize("method", ["fork", "spawn"])
        def test_it(method):
            worker = multiprocessing.get_context(method).Process(target=library.work)
            worker.start(); worker.join()
            assert worker.exitcode == 3
    """).run(GUARD, NO_GDB)
    assert run.totals["passed"] == 2
    assert [(crash.signal, blamed(crash)) for crash in run.crashes] == [("SIGSEGV", "second_of")] * 2


def test_tracing_sees_exits_and_signals_that_are_no_faults(project):
    run = project.write("""
        import os, signal, sys
        from faults import lib
        def test_system_call(): lib.leave_from_thread()
        def test_python_exit(): os._exit(0)
        def test_alarm(): signal.raise_signal(signal.SIGALRM)
        def test_program(): os.system(f"{sys.executable} -c 'from faults import *; lib.handler_exits(); lib.fault()'")
        def test_stops_and_threads():
            if not (child := os.fork()):
                signal.raise_signal(signal.SIGSTOP); os._exit(5)
            assert os.WIFSTOPPED(os.waitpid(child, os.WUNTRACED)[1])
            os.kill(child, signal.SIGCONT)
            assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 5
    """).run(TRACE, NO_GDB)
    assert run.totals == {"failed": 3, "passed": 2}
    by_call, exited, alarm = (run.crash(f"test_{name}") for name in ("system_call", "python_exit", "alarm"))
    assert (by_call.kind, by_call.exit_status, blamed(by_call)) == ("exit", 4, "leave_by_system_call")
    assert (exited.kind, exited.exit_status, exited.python_location.line) == ("exit", 0, 4)
    assert (alarm.signal, alarm.python_location.line) == ("SIGALRM", 5)
    assert (run.crash("test_program").process, blamed(run.crash("test_program"))) == ("subprocess", "second_of")


@pytest.mark.parametrize(
    ("flag", "death", "culprit"),
    [(GUARD, "fault", "second_of"), (TRACE, "fault", "second_of"), (TRACE, "leave", "leave_by_system_call")],
)
def test_process_that_has_lost_its_main_thread_is_read_through_another(project, flag, death, culprit):
    run = project.write(f"from faults import lib\ndef test_it(): lib.{death}_without_main_thread()").run(flag, NO_GDB)
    assert (run.outcomes, blamed(run.crash())) == ({"test_it": "failure"}, culprit)
    assert run.crash().python_location.line == 2


@pytest.mark.parametrize("flags", [(GUARD,), (ISOLATE,), (GUARD, "-p", "xdist", "-n1")], ids=str)
def test_after_a_death_without_a_stack_the_run_is_traced(project, flags):
    tests = "".join(f"def test_{name}(): lib.leave_from_thread()\n" for name in ("first", "second", "third"))
    run = project.write(f"from faults import lib\n{tests}").run(*flags, NO_GDB)
    assert TRACE in by_id(run.crash("test_first").advice)["attach-gdb"].command
    assert [crash.culprit and blamed(crash) for crash in run.crashes] == [None, *["leave_by_system_call"] * 2]


def test_tracer_steps_aside_for_a_debugger_and_comes_back(project):
    run = project.write(f"""
        import os, subprocess, time
        from faults import lib
        from status import tracer
        def test_attaches():
            strace = subprocess.Popen([{need("strace")!r}, "-qo/dev/null", f"-p{{os.getpid()}}"])
            while tracer() != strace.pid and strace.poll() is None: time.sleep(0.01)
            assert strace.poll() is None
            strace.terminate(); strace.wait()
        def test_traced_again(): lib.leave_from_thread()
        def test_unseen(): subprocess.run(["strace", "-qo/dev/null", "true"], check=True); lib.leave_from_thread()
    """).run(TRACE, NO_GDB)
    assert run.outcomes["test_attaches"] == "passed"
    assert blamed(run.crash("test_traced_again")) == "leave_by_system_call"
    assert "it had started a debugger, strace" in run.failure("test_unseen").text


def test_tracer_steps_aside_for_leak_sanitizer(project):
    gcc = need("gcc")
    tool = project.folder / "tool"
    subprocess.run([gcc, "-fsanitize=address", "-xc", "-", "-o", tool], input=b"int main(void) {}", check=True)
    project.write("import subprocess\ndef test_it(): subprocess.run(['./tool'], check=True)")
    assert project.run(TRACE).totals == {"passed": 1}
    runtime = subprocess.check_output([gcc, "-print-file-name=liblsan.so"], text=True).strip()
    project.write("from status import tracer\ndef test_it(): assert not tracer()")
    run = project.run(TRACE, env={"LD_PRELOAD": runtime, "LSAN_OPTIONS": "exitcode=0:leak_check_at_exit=0"})
    assert run.totals == {"passed": 1}
    assert run.output.count("not tracing, because LeakSanitizer") == 1


def test_tests_go_on_when_the_tracer_dies(project):
    run = project.write("""
        import os, time
        from faults import lib
        from status import tracer
        def test_kills_it():
            assert tracer()
            os.kill(tracer(), 9)
            while tracer(): time.sleep(0.01)
        def test_fault(): lib.fault()
        def test_exit(): lib.leave_from_thread()
    """).run(TRACE, NO_GDB)
    assert (run.outcomes["test_kills_it"], blamed(run.crash("test_fault"))) == ("passed", "second_of")
    assert "the tracer hung or died" in run.failure("test_exit").text


def test_script_is_traced_under_a_handler_and_when_asked(project):
    project.write("from faults import lib\nlib.handler_exits()", "library.py")
    project.write("import library, os, sys\nos._exit(6) if sys.argv[1:] else library.lib.fault()", "job.py")
    status, (crash,) = run_script(project, "job.py")
    assert (status, crash["signal"], crash["culprit"]["function"]) == (3, "SIGSEGV", "second_of")
    assert run_script(project, "job.py", "exit") == (6, [])
    status, (crash,) = run_script(project, "--trace", "job.py", "exit")
    assert (status, crash["kind"], crash["python_location"]["line"]) == (6, "exit", 2)
    assert run_script(project, "--trace", "library.py") == (0, [])


JAVA = """
    public class Probe {
        static int length(int[] row) { try { return row.length; } catch (NullPointerException error) { return 1; } }
        public static int count() throws Exception {
            int[] row = {0}, total = {0};
            Thread worker = new Thread(() -> {
                for (int i = 0; i < 3_000_000; ++i) total[0] += length(i % 1000 == 0 ? null : row);
            });
            worker.start();
            System.gc();
            worker.join();
            return total[0];
        }
    }
"""
# The numbers are places in JNI's table of functions: FindClass, GetStaticMethodID and CallStaticIntMethod.
EMBED_JVM = """
    from ctypes import CDLL, CFUNCTYPE, POINTER, byref, c_char_p, c_int, c_void_p, cast
    import os, struct
    vm, env, version = c_void_p(), c_void_p(), struct.pack("iiPP", 0x10008, 0, 0, 0)
    assert CDLL(os.environ["LIBJVM"]).JNI_CreateJavaVM(byref(vm), byref(env), version) == 0
    def jni(place, result, *arguments):
        function = cast(env, POINTER(POINTER(c_void_p)))[0][place]
        return CFUNCTYPE(result, c_void_p, *map(type, arguments))(function)(env, *arguments)
    def count():
        probe = c_void_p(jni(6, c_void_p, c_char_p(b"Probe")))
        return jni(129, c_int, probe, c_void_p(jni(113, c_void_p, probe, c_char_p(b"count"), c_char_p(b"()I"))))
"""


def test_real_jvm_handles_its_own_faults_and_a_true_one_has_its_stack(project):
    javac = Path(need("javac")).resolve()
    subprocess.run([javac, "Probe.java"], cwd=project.write(JAVA, "Probe.java").folder, check=True)
    project.write(EMBED_JVM, "jvm.py").write("""
        import jvm
        from faults import lib
        from status import tracer
        def test_java(): assert tracer() and jvm.count() == 3_000_000
        def test_fault(): lib.fault()
        def test_java_again(): assert jvm.count() == 3_000_000
    """)
    env = {"LIBJVM": str(javac.parents[1] / "lib/server/libjvm.so"), "JAVA_TOOL_OPTIONS": "-Xmx64m -Djava.class.path=."}
    run = project.run(GUARD, NO_GDB, env=env)
    assert run.totals == {"failed": 1, "passed": 2}
    crash = run.crash()
    assert (crash.signal, blamed(crash), crash.python_location.line) == ("SIGSEGV", "second_of", 5)


def test_trying_out_the_parking_does_not_look_like_it(monkeypatch):
    looked_parked, list_threads = [], procfs.thread_ids

    def look_as_the_watcher_would(pid):
        looked_parked.extend(map(procfs.is_parked, list_threads(pid)))
        return list_threads(pid)

    monkeypatch.setattr(procfs, "thread_ids", look_as_the_watcher_would)
    assert procfs.shows_parking.__wrapped__()
    assert set(looked_parked) == {False}


@pytest.mark.slow
def test_program_that_is_made_to_declare_a_tracer_goes_on_as_before():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as cat:
        assert wait_for(lambda: procfs.state(cat.pid) == "S" and procfs.command_of(cat.pid) == ("cat",))
        cat.send_signal(signal.SIGSTOP)
        procfs.wait_until_stopped(cat.pid, 60)
        assert ptrace.seize(cat.pid)
        assert ptrace.wait_for_stop(cat.pid, time.monotonic() + 60)
        before = ptrace.registers(cat.pid)
        ptrace.declare_tracer(cat.pid, os.getpid())
        assert ptrace.registers(cat.pid) == before != []
        ptrace.detach(cat.pid)
        cat.send_signal(signal.SIGCONT)
        assert (cat.communicate(b"echo", 60)[0], cat.returncode) == (b"echo", 0)
