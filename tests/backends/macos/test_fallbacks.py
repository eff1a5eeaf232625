"""What macOS gives where lldb cannot help. The crashes are real; Apple's tools and reports are model-written."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from pytest_nativecrash.backends.macos import ips

from ...support import GUARD, blamed, every_mode, wait_for
from .test_tools import SAMPLE, write_program

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these put stand-ins in the place of Apple's tools")

NO_LLDB = "--native-crash-gdb=off"
WAITING = "waiting up to 60 s for the crash reports"
SUITE = """
    import os, pathlib
    from faults import lib
    def test_it(): pathlib.Path("pid").write_text(str(os.getpid())); lib.null_pointer()
    def test_next(): pathlib.Path("went on").touch()
"""


def write_report(home, pid, when, culprit="grid::invert(int)", age=5):
    def moment(seconds):
        return time.strftime("%Y-%m-%d %H:%M:%S.1234 -0300", time.gmtime(seconds - 3 * 3600))

    calls = [("__pthread_kill", 0), ("faulthandler_fatal_error", 1), ("_sigtramp", 0), (culprit, 2)]
    calls += [("_PyEval_EvalFrameDefault", 1), ("Py_RunMain", 1)]
    frames = [{"imageOffset": 64, "symbol": name, "symbolLocation": 8, "imageIndex": image} for name, image in calls]
    images = ["/usr/lib/system/libsystem_kernel.dylib", "/opt/Python.framework/Python", "/Users/USER/*/libgrid.dylib"]
    body = {
        "captureTime": moment(when),
        "pid": pid,
        "procLaunch": moment(when - age),
        "exception": {"type": "EXC_BAD_ACCESS", "signal": "SIGSEGV", "subtype": "KERN_INVALID_ADDRESS at 0x10"},
        "faultingThread": 0,
        "threads": [{"triggered": True, "id": 7, "frames": frames}],
        "usedImages": [{"path": path} for path in images],
    }
    path = home / "Library/Logs/DiagnosticReports" / f"Python-{pid}-{when}.ips"
    path.parent.mkdir(parents=True, exist_ok=True)
    fields = ",\n".join(f'  "{name}" : {json.dumps(value)}' for name, value in body.items())
    path.write_text(f'{{"app_name":"Python","bug_type":"309"}}\n{{\n{fields}\n}}\n')
    return path


@pytest.fixture
def macos(tmp_path):
    """The variables for a run that has `tmp_path` as its home, and looks there first for programs."""
    return {"PYTEST_NATIVECRASH_PORTABLE": "macos", "HOME": str(tmp_path), "PATH": f"{tmp_path}:{os.environ['PATH']}"}


@pytest.fixture
def reporter(tmp_path):
    """A process with the name of the one that writes the reports."""
    (tmp_path / "ReportCrash").symlink_to(shutil.which("sleep"))
    with subprocess.Popen(["sleep", "300"], executable=tmp_path / "ReportCrash") as process:
        yield
        process.kill()


def report_once_awaited(project, home, process):
    assert wait_for(lambda: WAITING in project.read("terminal.log")), project.read("terminal.log")
    write_report(home, int(project.read("pid")), (project.folder / "pid").stat().st_mtime)
    return project.finish(process)


def test_report_is_matched_by_pid_and_time(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    death = ips.Death.from_note(ips.Death(4000, time.time() - 100).note)
    write_report(tmp_path, 4001, death.time, "another_process")
    write_report(tmp_path, 4000, death.time - 600, "earlier_owner_of_the_pid")
    write_report(tmp_path, 4000, death.time + 20, "later_owner_of_the_pid", age=10)
    right = write_report(tmp_path, 4000, death.time, "right")
    whole = right.read_text()
    for damaged in (whole[:200], "", "{}\n[]", whole.replace("-0300", "noon"), "{}\n" + "[" * 100_000):
        right.write_text(damaged)
        assert ips.find_report(death, pytest.fail) is None
    right.write_text(whole)
    evidence = ips.find_report(death, pytest.fail)
    assert (evidence.frames[0].function, ips.MAY_LACK_A_FRAME in evidence.notes) == ("right", True)


@every_mode
def test_late_report_reaches_every_output(project, macos, reporter, tmp_path, flags):
    process = project.write(SUITE).start(*flags, NO_LLDB, env=macos)
    assert wait_for((project.folder / "went on").exists)
    run = report_once_awaited(project, tmp_path, process)
    crash, failure = run.crash(), run.failure("test_it")
    assert (blamed(crash), crash.stack_source, crash.fault_address) == ("grid::invert", "ips", "0x10")
    assert (crash.python_location.line, crash.signature) == (3, "segfault | grid::invert")
    assert run.outcomes == {"test_it": "failure", "test_next": "passed"}
    assert all("SIGSEGV in grid::invert" in text for text in (failure.message, failure.text, run.output))
    assert "no native frames" not in run.output + failure.text


@pytest.mark.parametrize("moment", ["import", "shutdown", "script"])
def test_late_report_of_a_crash_outside_any_test(project, macos, reporter, tmp_path, moment):
    call = "import atexit; atexit.register(die)\ndef test_it(): pass" if moment == "shutdown" else "die()"
    project.write(SUITE.replace("test_it", "die").replace("\n    ", "\n") + call)
    if moment == "script":
        write_program(tmp_path, "lldb", "exit 1")
        command = [sys.executable, "-m", "pytest_nativecrash", "run", "--json=crashes.json", "test_it.py"]
        with open(project.folder / "terminal.log", "wb") as log:
            process = subprocess.Popen(command, cwd=project.folder, env=project.environment(macos), stderr=log)
    else:
        process = project.start(GUARD, NO_LLDB, env=macos)
    run = report_once_awaited(project, tmp_path, process)
    assert (blamed(run.crash()), "SIGSEGV in grid::invert" in run.output, run.status != 0) == (
        "grid::invert",
        True,
        True,
    )


def test_ctrl_c_ends_the_wait_and_keeps_the_results(project, macos, reporter):
    process = project.write(SUITE).start(GUARD, NO_LLDB, env=macos)
    assert wait_for(lambda: WAITING in project.read("terminal.log"))
    os.killpg(process.pid, signal.SIGINT)
    run = project.finish(process)
    assert (run.outcomes, run.status != 0) == ({"test_it": "failure", "test_next": "passed"}, True)
    assert f"crash report on process {project.read('pid')}," in run.failure("test_it").text


BROKEN_LLDBS = {
    "hangs": ("exec sleep 300", "lldb did not answer within 2 s"),
    "is refused": (
        """while read line; do case $line in
        *attach*) echo "error: attach failed (Not allowed to attach to process.)";;
        *prompt) echo 'prompt (string) = "(lldb) "';; esac; done""",
        "Not allowed to attach",
    ),
}


@pytest.mark.parametrize("fault", BROKEN_LLDBS)
def test_failure_of_lldb_leaves_the_python_stack_and_a_note(project, macos, tmp_path, fault):
    script, reason = BROKEN_LLDBS[fault]
    write_program(tmp_path, "lldb", f"echo >> {tmp_path}/starts\n{script}")
    project.write(SUITE + "    def test_again(): lib.aborts()")
    run = project.run(GUARD, "-o", "native_crash_tool_timeout=2", env=macos)
    assert [(crash.signal, crash.python_location.line) for crash in run.crashes] == [("SIGSEGV", 3), ("SIGABRT", 5)]
    assert all(reason in crash.notes[0] for crash in run.crashes)
    assert (tmp_path / "starts").read_text() == "\n"


def test_socket_of_a_crashed_watcher_is_removed(project, macos, request):
    temporary = Path(tempfile.mkdtemp())  # A socket's path must be short.
    request.addfinalizer(lambda: shutil.rmtree(temporary))
    project.write("""
        import glob, os, pytest, tempfile
        @pytest.mark.isolate
        def test_isolated(): assert len(glob.glob(tempfile.gettempdir() + "/nativecrash-*/dumps")) == 2
        def test_exit(): os._exit(1)
    """)
    run = project.run(GUARD, env={**macos, "TMPDIR": str(temporary)})
    assert (run.outcomes["test_isolated"], list(temporary.glob("nativecrash-*"))) == ("passed", [])


def test_hang_is_sampled_without_lldb(project, macos, tmp_path):
    (tmp_path / "report").write_text(SAMPLE)
    script = 'for last; do :; done; mv "$HOME/report" "$last" 2>/dev/null || { echo cannot examine process; exit 255; }'
    write_program(tmp_path, "sample", script)
    project.write("""
        import pytest
        from faults import with_gil
        @pytest.mark.isolate(timeout=3)
        @pytest.mark.parametrize("name", ["read", "refused"])
        def test_it(name): with_gil.deadlock()
    """)
    read, refused = project.run(NO_LLDB, env=macos).crashes
    assert (read.kind, blamed(read), read.python_location.line) == ("timeout", "grid::solve", 5)
    assert (refused.kind, refused.culprit, refused.python_location.line) == ("timeout", None, 5)
    assert "sample failed (cannot examine process)" in refused.notes[0]


def test_audit_hook_that_refuses_a_new_connection_costs_no_test(project, macos):
    run = project.write("""
        import os, sys
        from faults import lib
        def refuse(event, _):
            if event == "socket.connect": raise RuntimeError("no network in tests")
        def test_closes(): sys.addaudithook(refuse); os.closerange(500, 600)
        def test_it(): lib.null_pointer()
    """).run(GUARD, NO_LLDB, env=macos)
    assert (run.outcomes, run.crash().python_location.line) == ({"test_closes": "passed", "test_it": "failure"}, 6)
