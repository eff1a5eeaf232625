"""A crash in a test that pytest-forked runs is that test's own."""

from ..support import blamed, whole_session


@whole_session
def test_crash_is_the_tests_failure(project, flags):
    run = project.write("""
        import os, pytest
        from faults import lib
        @pytest.fixture
        def broken(): lib.null_pointer()
        @pytest.mark.forked
        def test_call(): lib.null_pointer()
        @pytest.mark.forked
        def test_setup(broken): pass
        @pytest.mark.xfail
        @pytest.mark.forked
        def test_known(): lib.null_pointer()
        @pytest.mark.forked
        def test_killed():
            if not os.fork(): lib.null_pointer()
            os.wait()
            os.kill(os.getpid(), 9)
        def test_last(): assert lib.read_current() == 1
    """).run(*flags, "-p", "pytest_forked")
    assert run.outcomes == {
        "test_call": "failure",
        "test_setup": "error",
        "test_known": "skipped",
        "test_killed": "error",
        "test_last": "passed",
    }
    for name, phase in (("test_call", "call"), ("test_setup", "setup")):
        crash = run.crash(name)
        assert (crash.process, crash.phase, blamed(crash)) == ("test", phase, "paint::blue_of")
        assert "paint::blue_of" in run.failure(name).text
    assert run.crash("test_killed").process == "subprocess"
