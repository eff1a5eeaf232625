"""After an error that makes its process unusable, the next test gets a new one."""

import pytest

from ..support import GUARD, ISOLATE

MODES = {
    "guard": (GUARD,),
    "fresh": (GUARD, "-o", "native_crash_restart=fresh"),
    "xdist": (GUARD, "-p", "xdist", "-n1"),
    "shared child": ("--native-crash-scope=module",),
    "isolate": (ISOLATE,),
}
SUITE = """
    import pytest
    STATE = []
    @pytest.fixture(scope="session", autouse=True)
    def device():
        yield
        open("closed", "a").write("x")
    def use():
        if STATE: raise RuntimeError({error!r})
    def test_spoils(): STATE.append(1); use()
    def test_2(): use()
    def test_spoils_again(): STATE.append(1); use()
    def test_4(): use()
"""
ASSERT = "CUDA error: device-side assert triggered"
REPLACED = ["failure", "passed"] * 2


@pytest.mark.parametrize("flags", MODES.values(), ids=MODES)
def test_next_test_starts_clean(project, flags):
    run = project.write(SUITE.format(error=ASSERT)).run(*flags)
    assert {name for name, outcome in run.outcomes.items() if outcome == "passed"} == {"test_2", "test_4"}
    assert "The next test gets a new process" in run.failure("test_spoils").text


def test_fixtures_of_a_spoiled_process_are_torn_down(project):
    project.write(SUITE.format(error=ASSERT)).run(GUARD)
    assert project.read("closed") == "xxx"


@pytest.mark.parametrize(
    ("error", "is_sticky"),
    [
        ("cudaErrorIllegalAddress: an illegal memory access was encountered", True),
        ("[700] Call to cuMemcpyDtoH results in CUDA_ERROR_ILLEGAL_ADDRESS", True),
        ("CUDA_ERROR_LAUNCH_FAILED", True),
        ("CUDA out of memory. Tried to allocate 2 GiB", False),
        ("CUDA error: invalid device ordinal", False),
        ("misaligned address in the header", False),
    ],
)
def test_which_errors_are_built_in(project, error, is_sticky):
    run = project.write(SUITE.format(error=error)).run(GUARD)
    assert list(run.outcomes.values()) == (REPLACED if is_sticky else ["failure"] * 4)


def test_patterns_of_the_ini_file(project):
    project.write("[pytest]\nnative_crash_restart_on =\n  out of tokens\n  context \\d+ is lost", "pytest.ini")
    run = project.write(SUITE.format(error="context 7 is lost")).run(GUARD)
    assert list(run.outcomes.values()) == REPLACED


def test_bad_pattern_is_a_usage_error(project):
    run = project.run(GUARD, "-o", "native_crash_restart_on=context (")
    assert run.status == 4
    assert "native_crash_restart_on: 'context (' is not a regular expression" in run.output


def test_exitfirst_ends_the_run_as_usual(project):
    run = project.write(SUITE.format(error=ASSERT)).run(GUARD, "-x")
    assert (run.status, run.outcomes) == (1, {"test_spoils": "failure"})


def test_nothing_is_replaced_without_the_guard(project):
    run = project.write(SUITE.format(error=ASSERT)).run()
    assert list(run.outcomes.values()) == ["failure"] * 4
    assert "new process" not in run.output


@pytest.mark.parametrize(
    "wrapping",
    ["raise OSError(error)", "raise OSError('several', [ValueError(), error])", "raise OSError from ValueError(error)"],
)
def test_wrapped_error_spoils_the_process_too(project, wrapping):
    project.write(f"""
        STATE = []
        class Lost(Exception):
            def __repr__(self): return "Lost()"
        def test_spoils():
            STATE.append(error := Lost("the context is gone"))
            {wrapping}
        def test_next(): assert not STATE
    """)
    run = project.run(GUARD, "-o", "native_crash_restart_on=Lost: the context")
    assert run.outcomes == {"test_spoils": "failure", "test_next": "passed"}


@pytest.mark.parametrize("mode", ["guard", "xdist", "shared child"])
def test_teardown_error_of_the_replaced_process_is_reported(project, mode):
    project.write(f"""
        import pytest
        @pytest.fixture(scope="session")
        def device(): yield; raise OSError("would not close")
        @pytest.mark.xfail
        def test_spoils(device): raise RuntimeError({ASSERT!r})
        def test_next(): pass
    """)
    run = project.run(*MODES[mode])
    assert run.totals == {"passed": 1, "xfailed": 1, "error": 1}
    assert "would not close" in project.read("junit.xml")
