"""Real Windows exceptions and exit codes. A process is slow to start under Wine, so checks share their runs."""

import sys

import pytest

from ..support import GUARD, ISOLATE

pytestmark = pytest.mark.skipif(sys.platform != "win32", reason="for .ci/platform windows")

# ctypes catches an access violation, so the faults are faulthandler's own.
SUITE = """
    import ctypes, faulthandler, os, time, pytest
    def test_null(): faulthandler._read_null()
    def test_other_null(): faulthandler._read_null()
    def test_handled():
        with pytest.raises(OSError): ctypes.string_at(8)
    def test_exit(): os._exit(7)
    def test_hang(): time.sleep(60)
    def test_last(): assert 1 + 1 == 2
"""
# At a real stack overflow Wine ends just the thread, so that exception is raised by its code.
DEATHS = """
    import ctypes, faulthandler, os, pytest
    def fail_fast():
        ctypes.windll.kernel32.TerminateProcess(ctypes.c_void_p(-1), ctypes.c_uint(0xC0000409))
    def handled():
        with pytest.raises(OSError): ctypes.string_at(8)
    def test_overflow(): faulthandler._raise_exception(0xC00000FD)
    def test_division(): faulthandler._sigfpe()
    def test_abort(): os.abort()
    def test_fail_fast(): fail_fast()
    def test_handled_then_exit(): handled(); os._exit(7)
    def test_handled_then_null():
        handled()
        faulthandler._read_null()
    @pytest.mark.isolate(expect="SIGSEGV")
    def test_expected(): faulthandler._read_null()
    @pytest.mark.isolate(expect="SIGABRT")
    def test_expected_abort(): os.abort()
"""


def run_in(project, *flags):
    temporary = project.folder / "temporary"
    temporary.mkdir()
    return project.run(*flags, env={"TMP": str(temporary), "TEMP": str(temporary)}, timeout=600)


@pytest.fixture(
    scope="module", params=[(GUARD,), (ISOLATE,), (GUARD, "-p", "xdist", "-n1")], ids=["guard", "isolate", "xdist"]
)
def suite(request, new_project):
    return run_in(new_project().write(SUITE), *request.param, "--native-crash-timeout=5")


@pytest.fixture(scope="module")
def deaths(new_project):
    return run_in(new_project().write(DEATHS), GUARD)


def test_each_death_fails_its_own_test(suite):
    passed = {name for name, outcome in suite.outcomes.items() if outcome == "passed"}
    assert (passed, len(suite.outcomes), suite.status) == ({"test_handled", "test_last"}, 6, 1)


def test_access_violation(suite):
    crash = suite.crash("test_null")
    assert (crash.kind, crash.python_location.line) == ("segfault", 2)


def test_unrelated_access_violations_stay_apart(suite):
    assert suite.crash("test_null").signature != suite.crash("test_other_null").signature


def test_handled_access_violation_is_not_blamed_for_a_later_tests_death(suite):
    crash = suite.crash("test_exit")
    assert (crash.kind, crash.exit_status, crash.python_location) == ("exit", 7, None)


def test_hang_has_its_python_line(suite):
    crash = suite.crash("test_hang")
    assert (crash.kind, crash.python_location.line) == ("timeout", suite.line_of("def test_hang"))


def test_gdb_is_not_advised(suite):
    assert "gdb" not in suite.output


def test_no_temporary_folder_stays(suite):
    assert list((suite.folder / "temporary").glob("*nativecrash*")) == []


@pytest.mark.parametrize(
    ("name", "kind"),
    [("overflow", "stack-overflow"), ("division", "arithmetic-error"), ("abort", "abort"), ("fail_fast", "abort")],
)
def test_kind(deaths, name, kind):
    assert deaths.crash(f"test_{name}").kind == kind


def test_abort_is_not_put_down_to_a_handler_that_exits(deaths):
    assert deaths.crash("test_abort").exit_status is None


def test_status_is_shown_in_hexadecimal(deaths):
    assert "0xC0000409" in deaths.failure("test_fail_fast").message


def test_handled_access_violation_is_not_blamed_for_an_exit_of_its_own_test(deaths):
    assert deaths.crash("test_handled_then_exit").kind == "exit"


def test_fatal_access_violation_is_told_from_a_handled_one(deaths):
    assert deaths.crash("test_handled_then_null").python_location.function == "test_handled_then_null"


@pytest.mark.parametrize("name", ["test_expected", "test_expected_abort"])
def test_expected_signal(deaths, name):
    assert deaths.outcomes[name] == "passed"
