"""What a dying process had to say is in its report, wherever its output went."""

import ctypes.util
import re
import subprocess
import sys

import pytest

from ..support import GUARD, ISOLATE, XDIST, Run, both_modes, missing, need

BUFFERED = {"PYTHONUNBUFFERED": ""}
#: Each call has its kind and a pattern for its message. A line is filled in only if it is still on the stack.
MESSAGES = {
    "asserts(0)": ("check-failed", r".*Assertion `rows > 0' failed\."),
    "throws()": ("uncaught-exception", "short by 250"),
    "throws_in_thread()": ("uncaught-exception", "short by 30"),
    "rethrows()": ("uncaught-exception", "posted twice"),
    "throws_own_what()": ("uncaught-exception", "uncaught exception of type ledger::Frozen"),
    "unfamiliar_helper()": ("abort", "account (17|%d) is closed"),
    "library_assertion()": ("check-failed", r"Assertion failed: (balanced \(src/books\.cpp:88\)|%s \(%s:%d\))"),
    "silent()": ("abort", ""),
}


@pytest.fixture(scope="module")
def endings(build):
    return build("-g", "-O1", source="endings.cpp")


def suite(calls):
    return "\n".join(["from faults import lib", *(f"def test_{c.partition('(')[0]}(): lib.{c}" for c in calls)])


def run_into_pipe(project, *flags, env=None):
    command = [sys.executable, "-m", "pytest", "--native-crash-json=crashes.json", *flags]
    options = {"cwd": project.folder, "env": project.environment(env), "stdin": subprocess.DEVNULL, "timeout": 120}
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)
    return Run(project.folder, done.returncode, done.stdout)


@pytest.mark.parametrize(
    "flags", [(GUARD, "--capture=sys"), (ISOLATE, "-s"), (GUARD, "-s", *XDIST)], ids=["guard", "isolate", "xdist"]
)
def test_the_message_is_found_although_it_went_into_a_pipe(new_project, endings, flags):
    calls = MESSAGES if ISOLATE in flags else list(MESSAGES)[::5]
    run = run_into_pipe(new_project(endings).write(suite(calls)), *flags)
    for call in calls:
        crash, (kind, pattern) = run.crash(f"test_{call.partition('(')[0]}"), MESSAGES[call]
        assert crash.kind == kind
        assert re.fullmatch(pattern, crash.message or ""), call


def test_glogs_message_is_found_although_it_went_into_a_pipe(new_project, build):
    if not ctypes.util.find_library("glog"):
        missing("glog")
    project = new_project(build("-g", "-O1", "-lglog", source="logged.cpp")).write(suite(["fails_check(3)"]))
    assert "(3 vs. 2) not a matrix" in run_into_pipe(project, ISOLATE, "-s").crash().message


def test_address_sanitizer_is_known_in_a_pipe_and_read_from_a_file(new_project, build):
    runtime = subprocess.check_output([need("g++"), "-print-file-name=libasan.so"], text=True).strip()
    project = new_project(build("-g", "-O1", "-fsanitize=address")).write(suite(["overruns()"]))
    env = {"LD_PRELOAD": runtime, "ASAN_OPTIONS": "detect_leaks=0"}
    assert run_into_pipe(project, ISOLATE, "-s", env=env).crash().kind == "sanitizer"
    assert "heap-buffer-overflow" in project.run(ISOLATE, "-s", env=env).crash().message


def test_a_log_file_gives_words_that_were_put_together_but_not_those_of_an_earlier_test(new_project, endings):
    run = new_project(endings).write(suite(["asserts(0)", "silent()", "named_helper()"])).run(ISOLATE, "-s")
    assert (run.crash("test_silent").kind, run.crash("test_silent").message) == ("abort", None)
    assert run.crash("test_named_helper").message.endswith("1234")


def test_a_message_has_the_kind_that_explain_gives_it(new_project, endings):
    crash = new_project(endings).write(suite(["library_assertion()"])).run(GUARD).crash()
    assert (crash.kind, crash.message) == ("check-failed", "Assertion failed: balanced (src/books.cpp:88)")


@both_modes
def test_unflushed_output_is_shown_once(new_project, endings, mode):
    project = new_project(endings).write("""
        import os
        from faults import lib
        def test_c(): lib.prints(41); lib.silent()
        def test_cxx(): lib.streams(42); lib.silent()
        def test_exit(): lib.prints(43); lib.words_and_exit()
        def test_fork():
            os.waitpid(os.fork() or (lib.prints(44), lib.silent()), 0)
    """)
    run = project.run(mode, env=BUFFERED)
    for name, text in {"c": "row 41", "cxx": "streamed 42", "fork": "row 44"}.items():
        assert run.crash(f"test_{name}").output.endswith(f"[unflushed stdout]\n{text}")
    assert run.crash("test_exit").output.count("row 43") == 1


def test_a_secret_is_masked_in_unflushed_output(project):
    run = project.write("""
        import ctypes, os
        def test_it():
            ctypes.CDLL(None).puts(os.environb[b"API_TOKEN"])
            os.abort()
    """).run(GUARD, env={**BUFFERED, "API_TOKEN": "k3y-0f-the-realm"})
    assert run.crash().output == "[unflushed stdout]\n***"


def test_qts_fatal_message_is_taken_back_from_pytest_qt(project):
    pytest.importorskip("pytestqt")
    run = project.write("def test_it(qtbot): pass").run(
        GUARD, "-p", "pytestqt.plugin", env={"QT_QPA_PLATFORM": "nosuch"}
    )
    assert "no Qt platform plugin could be initialized" in run.crash().message
    assert 'Could not find the Qt platform plugin "nosuch"' in run.crash().output
