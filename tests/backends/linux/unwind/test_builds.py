"""Other compilers, runtimes and states of debug information."""

import ctypes.util
import os
import subprocess

import pytest

from ....support import GUARD, blamed, both_modes, missing, native_line, need


def calling(call):
    return f"from faults import lib\ndef test_it(): lib.{call}"


def test_pure_virtual_call_under_libcxx(build, new_project):
    if not ctypes.util.find_library("c++abi"):
        missing("libc++")
    project = new_project(build("-g", "-O1", "-stdlib=libc++", compiler="clang++")).write(calling("pure_virtual()"))
    crash = project.run(GUARD).crash()
    assert (crash.kind, blamed(crash)) == ("pure-virtual", "paint::Layer::close")
    assert "Pure virtual function called!" in crash.message


def test_library_without_debug_information_has_names_and_offsets(build, new_project):
    library = build("-O1")
    crash = new_project(library).write(calling("aborts()")).run(GUARD, "--native-crash-gdb=off").crash()
    assert (blamed(crash), crash.culprit.file) == ("paint::unsupported_depth", None)
    before_return = hex(int(crash.culprit.offset, 16) - 1)
    named = subprocess.check_output([need("addr2line"), "-fCe", library, before_return], text=True)
    assert named.startswith("paint::unsupported_depth")


def test_stripped_library_gets_no_name_from_a_neighbour(build, new_project, tmp_path):
    exports = tmp_path / "exports"
    exports.write_text("{ global: null_pointer; zero_rows; local: *; };")
    project = new_project(build("-O1", "-s", f"-Wl,--version-script={exports}"))
    run = project.write(calling("null_pointer()") + "\ndef test_other(): lib.zero_rows()").run(GUARD)
    crash = run.crash("test_it")
    assert (crash.culprit.function, os.path.basename(crash.culprit.library)) == (None, "libfaults.so")
    assert crash.frames[1].function == "null_pointer"
    assert f"libfaults.so+{crash.culprit.offset}" in run.failure("test_it").message


def test_call_through_null_names_its_caller_without_gdb(project):
    crash = project.write(calling("null_function()")).run(GUARD, env={"PATH": ""}).crash()
    assert (blamed(crash), crash.stack_source, crash.python_location.line) == ("paint::apply", "live", 2)
    assert crash.notes == ()


def test_python_callback_stands_between_native_frames(project):
    crash = (
        project.write("""
        import ctypes
        from faults import lib
        def inner(): return lib.null_pointer()
        def test_it(): lib.calls_back(ctypes.CFUNCTYPE(ctypes.c_int)(inner))
    """)
        .run(GUARD)
        .crash()
    )
    wanted = ["null_pointer", "inner", "calls_back", "test_it"]
    assert [frame.function for frame in crash.frames if frame.function in wanted] == wanted
    assert crash.python_location.function == "inner"


def test_nameless_frames_of_a_fatal_logger_are_not_blamed(build, new_project):
    crash = new_project(build("-O1", "-s")).write(calling("gives_up()")).run(GUARD).crash()
    assert (blamed(crash), crash.message) == ("gives_up", "Canvas: destroyed while painting")


def test_rust_panic(build, new_project):
    project = new_project(build("-g", "-Cpanic=abort", compiler="rustc", source="panic.rs"))
    crash = project.write(calling("picks(7)")).run(GUARD).crash()
    assert (crash.kind, crash.culprit.function) == ("panic", "panic::pick")
    assert "the index is 7" in crash.message


def test_glog_trace_and_check(build, new_project):
    if not ctypes.util.find_library("glog"):
        missing("glog")
    project = new_project(build("-g", "-O1", "-lglog", source="logged.cpp"))
    run = project.write(calling("faults_under_glog()") + "\ndef test_check(): lib.fails_check(3)").run(GUARD)
    fault, check = run.crash("test_it"), run.crash("test_check")
    assert (fault.signal, fault.stack_source, blamed(fault)) == ("SIGSEGV", "output", "read_weight")
    assert (check.kind, blamed(check)) == ("check-failed", "fails_check")
    assert "not a matrix" in check.message


@both_modes
def test_address_sanitizer_exit_is_a_crash_with_its_frames(build, new_project, mode):
    runtime = subprocess.check_output([need("g++"), "-print-file-name=libasan.so"], text=True).strip()
    project = new_project(build("-g", "-O1", "-fsanitize=address")).write(calling("overruns()"))
    crash = project.run(mode, env={"LD_PRELOAD": runtime, "ASAN_OPTIONS": "detect_leaks=0"}).crash()
    assert (crash.kind, crash.signal, crash.exit_status) == ("sanitizer", None, 1)
    assert (blamed(crash), crash.culprit.line) == ("paint::overrun", native_line("past the end"))


@pytest.mark.parametrize(
    ("statement", "kind", "signal"),
    [
        ("ctypes.pythonapi.Py_FatalError(b'bad state')", "check-failed", "SIGABRT"),
        ("ctypes.string_at(0)", "segfault", "SIGSEGV"),
        ("signal.raise_signal(signal.SIGTRAP)", "abort", "SIGTRAP"),
    ],
)
def test_interpreter_is_blamed_when_no_extension_is_involved(project, statement, kind, signal):
    crash = project.write(f"import ctypes, signal\ndef test_it(): {statement}").run(GUARD).crash()
    assert (crash.kind, crash.signal, crash.stack_source, crash.python_location.line) == (kind, signal, "live", 2)
    assert "python" in crash.culprit.library


def test_a_library_that_was_replaced_after_loading_gets_no_names_of_the_new_one(project, build):
    other = build("-g", "-O0")
    run = project.write(f"""
        import ctypes, os, shutil
        def test_it():
            lib = ctypes.CDLL(shutil.copy({str(project.library)!r}, "./libown.so"))
            os.replace(shutil.copy({str(other)!r}, "new"), "libown.so")
            lib.null_pointer()
    """).run(GUARD, "--native-crash-gdb=off")
    assert (run.crash().culprit.function, run.crash().culprit.build_id) == (None, None)
