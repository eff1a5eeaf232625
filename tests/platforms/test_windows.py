"""Real crashes of a faulty DLL on Windows. A process is slow to start under Wine, so the checks share their runs."""

import ctypes
import json
import os
import struct
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from pytest_nativecrash import Crash
from pytest_nativecrash.backend import backend

from ..support import GUARD, ISOLATE, Project, by_id, line_in
from .build_windows_faults import SOURCE, build

pytestmark = pytest.mark.skipif(sysconfig.get_platform() != "win-amd64", reason="for Windows on x86-64")
UNDER_WINE = sys.platform == "win32" and hasattr(ctypes.CDLL("ntdll"), "wine_get_version")
# The limit also holds for imports, which are slow under Wine.
LIMIT = 40 if UNDER_WINE else 10
WINES_OWN_STREAM = 0xFFF0

# ctypes would catch the exceptions, so each export is called as an extension's function is.
FAULTS = """
    import ctypes
    from ctypes import c_void_p

    def call(name, library="msvc"):
        function = ctypes.CDLL(f"{FOLDER}/{library}.dll")[name]
        definition = (c_void_p * 4)(ctypes.cast(b"fault", c_void_p), ctypes.cast(function, c_void_p), 8)
        new = ctypes.PYFUNCTYPE(ctypes.py_object, *[c_void_p] * 3)(("PyCFunction_NewEx", ctypes.pythonapi))
        new(definition, None, None)(None)

    if hasattr(ctypes.CDLL("ntdll"), "wine_get_version"):
        # Wine 8 leaves a stack's guard page below the room that a thread has asked for. Windows puts it above.
        kernel32, bottom, room = ctypes.windll.kernel32, c_void_p(), ctypes.c_uint()
        kernel32.GetCurrentThreadStackLimits(ctypes.byref(bottom), ctypes.byref(c_void_p()))
        kernel32.SetThreadStackGuarantee(ctypes.byref(room))
        kernel32.VirtualProtect(c_void_p(bottom.value + room.value), 4096, 0x104, ctypes.byref(ctypes.c_uint()))
"""
#: Each death has its kind, its culprit, and a text on the culprit's line.
DEATHS = {
    "violation": ("segfault", "store", "writes through"),
    "aborts": ("abort", "grid::give_up", "// aborts"),
    "throws": ("uncaught-exception", "grid::reshape", "// throws"),
    "pure_virtual": ("pure-virtual", "grid::Shape::measure", "calls the pure"),
    "overflow": ("stack-overflow", "grid::descend", None),
    "hang": ("timeout", "grid::wait_for_ever", "// hangs"),
}
SUITE = """
    import ctypes, pytest
    from faults import call
    def test_violation(): call("violation")
    def test_aborts(): call("aborts")
    def test_throws(): call("throws")
    def test_pure_virtual(): call("pure_virtual")
    def test_overflow(): call("overflow")
    def test_hang(): call("hang")
    def test_handled():
        with pytest.raises(OSError): ctypes.string_at(8)
"""
DETAILS = """
    import ctypes, faulthandler, os, pathlib, subprocess, sys, threading, pytest
    from faults import FOLDER, call
    def start_sleeper(name):
        sleeper = subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(900)"])
        pathlib.Path(name).write_text(str(sleeper.pid))
    def test_no_dialogs(): assert ctypes.windll.kernel32.GetErrorMode() & 3 == 3
    def test_in_thread():
        threading.Thread(target=ctypes.CDLL(f"{FOLDER}/msvc.dll").hang, daemon=True).start()
        start_sleeper("of_crash")
        call("in_thread")
    def test_handled_then_exit():
        with pytest.raises(OSError): ctypes.string_at(8)
        start_sleeper("of_exit")
        os._exit(7)
    def test_bare():
        faulthandler.disable()
        call("violation", "bare")
    def test_illegal(): call("illegal")
    def test_astray(): call("astray")
    def test_fail_fast(): call("fail_fast")
    @pytest.mark.isolate(expect="SIGABRT")
    def test_expected(): os.abort()
    @pytest.mark.isolate(mem_limit=300 << 20)
    def test_mem_limit():
        with pytest.raises(MemoryError): bytearray(400 << 20)
"""
TRACED = """
    import ctypes, pytest, time
    from faults import call
    def test_handled():
        with pytest.raises(OSError): ctypes.string_at(8)
    def test_fail_fast(): call("fail_fast")
    def test_heap(): call("heap")
    def test_aborts(): call("aborts")
    def test_grows():
        kept = b"x" * (400 << 20)
        time.sleep(60)
"""


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    if "NATIVECRASH_LIBRARY" in os.environ:  # Under Wine there is no compiler, so the host has built them.
        return Path(os.environ["NATIVECRASH_LIBRARY"]).resolve()
    folder = tmp_path_factory.mktemp("build")
    build(folder)
    return folder


@pytest.fixture(scope="module")
def new_project(tmp_path_factory, libraries):
    def new_project(source, name="test_it.py"):
        project = Project(tmp_path_factory.mktemp("project"), libraries)
        return project.write(f"{FAULTS}    FOLDER = {str(libraries)!r}", "faults.py").write(source, name)

    return new_project


def run_in(project, *flags, **options):
    temporary = project.folder / "temporary"
    temporary.mkdir()
    env = {"TMP": str(temporary), "TEMP": str(temporary)}
    return project.run(*flags, "-o", "native_crash_tool_timeout=300", env=env, timeout=1500, **options)


def run_program(project, *words):
    """Return the exit status of `pytest-nativecrash run`, and the crash that it has reported."""
    command = [sys.executable, "-m", "pytest_nativecrash", "run", "--json=crashes.json", *words]
    ended = subprocess.run(command, cwd=project.folder, input=b"", capture_output=True, timeout=600)
    (crash,) = json.loads(project.read("crashes.json"))["crashes"]
    return ended.returncode, Crash.from_json(crash)


@pytest.fixture(
    scope="module",
    params=[(GUARD,), (ISOLATE,), (GUARD, "-p", "xdist", "-n1", "--max-worker-restart=9")],
    ids=["guard", "isolate", "xdist"],
)
def suite(request, new_project):
    return run_in(new_project(SUITE), *request.param, f"--native-crash-timeout={LIMIT}")


@pytest.fixture(scope="module")
def details(new_project):
    return run_in(new_project(DETAILS), GUARD)


@pytest.fixture(scope="module")
def traced(new_project):
    flags = "--native-crash-trace", "--native-crash-cores=cores", "--native-crash-memory=300M"
    return run_in(new_project(TRACED), *flags, "-o", "native_crash_core_limit=200")


@pytest.mark.parametrize("name", DEATHS)
def test_culprit(suite, name):
    kind, function, text = DEATHS[name]
    crash = suite.crash(f"test_{name}")
    assert (crash.kind, crash.culprit.function, Path(crash.culprit.library).name) == (kind, function, "msvc.dll")
    assert crash.signature == f"{kind} | {function}"
    if text:
        assert (Path(crash.culprit.file).name, crash.culprit.line) == (SOURCE.name, line_in(SOURCE, text))


@pytest.mark.parametrize("name", DEATHS)
def test_python_frames_follow_the_native_ones(suite, name):
    functions = [frame.function for frame in suite.crash(f"test_{name}").frames]
    assert functions.index(DEATHS[name][1]) < functions.index("call") == functions.index(f"test_{name}") - 1


def test_each_death_fails_only_its_own_test(suite):
    assert suite.outcomes == {**{f"test_{name}": "failure" for name in DEATHS}, "test_handled": "passed"}
    assert suite.status == 1


def test_access_violation_has_its_address(suite):
    crash = suite.crash("test_violation")
    assert (crash.signal, crash.fault_address, crash.exit_status) == ("SIGSEGV", "0x18", None)


def test_uncaught_exception_has_its_type_and_message(suite):
    assert suite.crash("test_throws").message == "grid::bad_shape: 3 is not 4"


def test_no_temporary_folder_stays(suite):
    assert list((suite.folder / "temporary").glob("*nativecrash*")) == []


def test_no_tool_of_linux_is_advised(suite):
    assert "gdb" not in suite.output


def test_all_threads_are_read(details):
    crash = details.crash("test_in_thread")
    stacks = [{frame.function for frame in thread.frames} for thread in crash.threads]
    assert "grid::work" in stacks[0]
    assert any({"in_thread", "test_in_thread"} <= functions for functions in stacks)
    assert any({"hang", "_bootstrap"} <= functions for functions in stacks)


@pytest.mark.parametrize("name", ["of_crash", "of_exit"])
def test_a_dead_tests_processes_are_ended(details, name):
    assert not backend.is_alive(int((details.folder / name).read_text()))


def test_handled_access_violation_is_not_blamed_for_an_exit(details):
    crash = details.crash("test_handled_then_exit")
    assert (crash.kind, crash.exit_status, crash.python_location) == ("exit", 7, None)


def test_without_a_pdb_no_name_is_guessed(details):
    crash = details.crash("test_bare")
    own = [frame for frame in crash.frames if Path(frame.library or "").name == "bare.dll"]
    # The second frame's function is exported, and the unwind table shows that the address lies in it.
    assert [(frame.function, frame.line) for frame in own] == [(None, None), ("violation", None)]
    assert crash.signature == f"segfault | bare.dll+{crash.culprit.offset.removeprefix('0x')}"
    assert "symbols" in by_id(crash.advice)


@pytest.mark.parametrize(
    ("name", "kind", "function"),
    [("illegal", "illegal-instruction", "grid::trap"), ("astray", "segfault", "grid::call_nothing")],
)
def test_other_faults(details, name, kind, function):
    crash = details.crash(f"test_{name}")
    assert (crash.kind, crash.culprit.function) == (kind, function)


def test_fail_fast_says_how_to_get_its_stack(details):
    crash = details.crash("test_fail_fast")
    assert (crash.kind, crash.culprit) == ("abort", None)
    assert "0xC0000409" in crash.message
    assert "--native-crash-trace" in " ".join(crash.notes)


@pytest.mark.parametrize("name", ["test_no_dialogs", "test_expected"])
def test_passes(details, name):
    assert details.outcomes[name] == "passed"


def test_mem_limit(details):
    if UNDER_WINE:
        assert "DID NOT RAISE" in details.failure("test_mem_limit").message
        pytest.skip("Wine accepts a job's memory limit, and does not enforce it")
    assert details.outcomes["test_mem_limit"] == "passed"


@pytest.mark.parametrize(
    ("name", "kind", "function"),
    [
        ("fail_fast", "abort", "grid::check_cookie"),
        ("heap", "heap-corruption", "grid::release"),
        ("aborts", "abort", "grid::give_up"),
    ],
)
def test_traced_death(traced, name, kind, function):
    crash = traced.crash(f"test_{name}")
    assert (crash.kind, crash.culprit.function, crash.python_location.function) == (kind, function, "call")


def test_tracing_leaves_a_handled_exception_alone(traced):
    assert traced.outcomes["test_handled"] == "passed"


def test_memory_limit_takes_the_stack(traced):
    crash = traced.crash("test_grows")
    assert (crash.kind, crash.python_location.function) == ("out-of-memory", "test_grows")


def test_minidump_holds_the_exception_and_the_stack(traced):
    from minidump.minidumpfile import MinidumpFile

    crash = traced.crash("test_fail_fast")
    (path,) = [
        path for path in (traced.folder / "cores").iterdir() if path.name in by_id(crash.advice)["open-core"].command
    ]
    data = bytearray(path.read_bytes())
    count, directory = struct.unpack_from("II", data, 8)
    for entry in range(directory, directory + 12 * count, 12):
        if struct.unpack_from("I", data, entry) == (WINES_OWN_STREAM,):  # The reader refuses what it does not know.
            struct.pack_into("I", data, entry, 0)
    dump = MinidumpFile.parse_bytes(data)
    (exception,) = dump.exception.exception_records
    (module,) = [module for module in dump.modules.modules if module.name.endswith("msvc.dll")]
    (thread,) = [thread for thread in dump.threads.threads if thread.ThreadId == crash.threads[0].id]
    stack = data[thread.Stack.MemoryLocation.Rva :][: thread.Stack.MemoryLocation.DataSize]
    record = exception.ExceptionRecord
    assert (exception.ThreadId, record.ExceptionCode_raw) == (thread.ThreadId, 0xC0000409)
    assert record.ExceptionAddress - module.baseaddress == int(crash.culprit.offset, 16)
    assert (module.baseaddress + int(crash.frames[1].offset, 16)).to_bytes(8, "little") in stack


@pytest.mark.parametrize("name", DEATHS)
def test_program(new_project, name):
    project = new_project(f"import faults; faults.call({name!r})", "program.py")
    status, crash = run_program(project, f"--timeout={LIMIT}", "program.py")
    assert (crash.kind, crash.culprit.function) == DEATHS[name][:2]
    assert status != 0


@pytest.mark.parametrize(("name", "message"), [("aborts", None), ("throws", "grid::bad_shape: 3 is not 4")])
def test_mingw(new_project, libraries, name, message):
    if not (libraries / "mingw.dll").exists():
        pytest.skip("needs MinGW")
    _, crash = run_program(new_project(f"import faults; faults.call({name!r}, 'mingw')", "program.py"), "program.py")
    assert (crash.kind, Path(crash.culprit.library).name) == (DEATHS[name][0], "mingw.dll")
    assert crash.message == message


def test_virtual_environment(new_project):
    source = """
        import sys, pytest
        from faults import call
        pytestmark = pytest.mark.isolate(scope="module")
        def test_prefix(): assert sys.prefix.endswith("env") and sys.executable.startswith(sys.prefix)
        def test_violation(): call("violation")
    """
    project = new_project(source)
    venv = [sys.executable, "-m", "venv", "--without-pip", "--system-site-packages", project.folder / "env"]
    subprocess.run(venv, input=b"", capture_output=True, check=True)
    run = run_in(project, "test_it.py", python=(project.folder / "env/Scripts/python.exe", "-m", "pytest"))
    assert (run.outcomes["test_prefix"], run.crash().culprit.function) == ("passed", "store")


def test_a_failing_dbghelp_costs_only_the_native_frames(new_project):
    project = new_project("import os\ndef test_it(): os.abort()")
    run = project.run(ISOLATE, "-o", "native_crash_tool_timeout=0.0001", timeout=600)
    crash = run.crash()
    assert (crash.kind, crash.python_location.function, crash.culprit) == ("abort", "test_it", None)
    assert "dbghelp failed" in " ".join(crash.notes)
