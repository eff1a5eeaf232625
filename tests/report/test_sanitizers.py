"""Real reports of AddressSanitizer, LeakSanitizer and UBSan, by the recipe of docs/diagnosis.md."""

import subprocess
import sys

import pytest

from ..support import FREE_THREADED, GUARD, ISOLATE, XDIST, blamed, by_id, native_line, need

AFTER_FREE = """
    from faults import lib
    def test_it():
        print("before the fault")
        lib.make_label(); lib.drop_label()
        lib.read_label()
"""
OVERFLOW = "from faults import lib\ndef test_it(): lib.widen(100000)\ndef test_next(): lib.widen(1)"


def asan(options):
    runtime = subprocess.check_output([need("gcc"), "-print-file-name=libasan.so"], text=True).strip()
    return {"LD_PRELOAD": runtime, "ASAN_OPTIONS": options, "PYTHONMALLOC": "" if FREE_THREADED else "malloc"}


@pytest.fixture(scope="module")
def address(build):
    return build("-g", "-fsanitize=address", compiler="gcc", source="sanitized.c")


@pytest.fixture(scope="module")
def undefined(build):
    return build("-g", "-fsanitize=undefined", compiler="gcc", source="sanitized.c")


@pytest.fixture(scope="module", params=[GUARD, ISOLATE])
def after_free(request, address, new_project):
    return new_project(address).write(AFTER_FREE).run(request.param, env=asan("detect_leaks=0"))


@pytest.mark.parametrize("comment", ["freed here", "allocated here"])
def test_the_blocks_history_is_shown(after_free, comment):
    assert f"sanitized.c:{native_line(comment, 'sanitized.c')}" in after_free.failure("test_it").text


def test_the_python_line_is_known(after_free):
    assert after_free.crash().python_location.line == after_free.line_of("read_label")


def test_the_sanitizers_exit_status_stays(after_free):
    assert (after_free.crash().signal, after_free.crash().exit_status) == (None, 1)


def test_the_last_output_is_the_tests_own(after_free):
    assert after_free.crash().output == "[stdout]\nbefore the fault"


@pytest.fixture(scope="module")
def leak(address, new_project):
    project = new_project(address).write("from faults import lib\ndef test_it(): lib.lose_label()")
    return project.run(GUARD, env=asan("detect_leaks=1")).crash()


def test_a_leak_is_an_error_at_shutdown_that_names_the_allocation(leak):
    assert (leak.kind, leak.phase, blamed(leak)) == ("sanitizer", "exit", "lose_label")


def test_gdb_is_not_advised_for_a_leak(leak):
    assert "attach-gdb" not in by_id(leak.advice)


@pytest.mark.parametrize("flags", [(GUARD,), (ISOLATE,), (GUARD, *XDIST)], ids=["guard", "isolate", "xdist"])
def test_a_report_that_ends_nothing_is_shown_and_fails_nothing(undefined, new_project, flags):
    run = new_project(undefined).write(OVERFLOW).run(*flags)
    assert (run.status, run.crash("test_it").fatal, "signed integer overflow" in run.output) == (0, False, True)


def test_such_a_report_fails_its_own_test_on_request(undefined, new_project):
    run = new_project(undefined).write(OVERFLOW).run(GUARD, "-o", "native_crash_sanitizers=fail")
    assert run.outcomes == {"test_it": "failure", "test_next": "passed"}


def test_such_a_report_can_be_left_alone(undefined, new_project):
    assert new_project(undefined).write(OVERFLOW).run(GUARD, "-o", "native_crash_sanitizers=off").crashes == []


def test_ubsan_that_halts_is_a_death(undefined, new_project):
    run = new_project(undefined).write(OVERFLOW).run(GUARD, env={"UBSAN_OPTIONS": "halt_on_error=1:print_stacktrace=1"})
    assert (run.crash().kind, run.crash().fatal, blamed(run.crash())) == ("sanitizer", True, "widen")


@pytest.fixture
def run_racing(build, new_project):
    runtime = subprocess.check_output([need("gcc"), "-print-file-name=libtsan.so"], text=True).strip()
    project = new_project(build("-g", "-fsanitize=thread", compiler="gcc", source="racing.c"))
    # Older ThreadSanitizers cannot start where the kernel spreads the mappings widely.
    python = (need("setarch"), "-R", "env", f"LD_PRELOAD={runtime}", sys.executable, "-m", "pytest")
    return lambda suite, mode: project.write(suite).run(mode, python=python)


@pytest.mark.parametrize(("mode", "status"), [(GUARD, 66), (ISOLATE, 0)])
def test_the_status_of_thread_sanitizer_is_no_second_crash(run_racing, mode, status):
    run = run_racing("from faults import lib\ndef test_it(): lib.race()", mode)
    assert (run.crash().kind, run.outcomes, run.status) == ("sanitizer", {"test_it": "passed"}, status)


def test_a_race_that_no_test_has_reported_is_an_error_at_shutdown(run_racing):
    run = run_racing("from faults import lib\nlib.race()\ndef test_it(): pass", GUARD)
    assert (run.crash().kind, run.crash().phase, run.status) == ("sanitizer", "exit", 1)
