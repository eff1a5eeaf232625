"""A crash at any moment of a run has its phase, its stack and its JUnit entry."""

import pytest

from ..support import GUARD, blamed, both_modes, every_mode, whole_session

PASSING = "def test_it(): assert 1 < 2"


@every_mode
def test_fixtures(project, flags):
    run = project.write("""
        import pytest
        from faults import lib
        @pytest.fixture
        def early(): lib.null_pointer()
        @pytest.fixture
        def late():
            print("set up")
            yield
            lib.aborts()
        def test_setup(early): open("ran", "w")
        def test_teardown(late): pass
        def test_call(late): lib.traps()
        def test_next(): assert lib.read_current() == 1
    """).run(*flags)
    assert run.outcomes == {
        "test_setup": "error",
        "test_teardown": "error",
        "test_call": "failure",
        "test_next": "passed",
    }
    assert [run.crash(f"test_{phase}").phase for phase in ("setup", "call", "teardown")] == [
        "setup",
        "call",
        "teardown",
    ]
    assert run.totals == {"failed": 1, "passed": 2, "errors": 2}
    assert "| set up" in run.failure("test_call").text
    assert not (project.folder / "ran").exists()


@both_modes
def test_teardown_after_a_skip_invents_no_pass(project, mode):
    run = project.write("""
        import pytest
        from faults import lib
        @pytest.fixture
        def late(request):
            request.addfinalizer(lib.aborts)
            pytest.skip("no device")
        def test_it(late): pass
    """).run(mode)
    assert run.totals == {"skipped": 1, "error": 1}


@both_modes
def test_repr_of_a_failure(project, mode):
    run = project.write("""
        import pytest
        from faults import lib
        class Image:
            def __repr__(self): return str(lib.null_pointer())
        @pytest.fixture
        def image(): return Image()
        def test_it(image): raise ValueError
    """).run(mode)
    assert run.outcomes == {"test_it": "failure"}
    assert (run.crash().phase, run.crash().python_location.function) == ("call", "__repr__")


@whole_session
@pytest.mark.parametrize("file", ["test_bad.py", "sub/conftest.py"])
def test_collection(project, flags, file):
    project.write(PASSING).write("from faults import lib\nlib.null_pointer()", file)
    run = project.run(*flags, "--continue-on-collection-errors")
    assert (run.crash().phase, run.crash().nodeid) == ("collect", file.removesuffix("/conftest.py"))
    assert (sorted(run.outcomes.values()), run.status) == (["error", "passed"], 1)
    assert "paint::blue_of" in run.output


def test_collection_crash_stops_the_run_as_an_import_error_does(project):
    run = project.write(PASSING).write("from faults import lib\nlib.aborts()", "test_bad.py").run(GUARD)
    assert (list(run.outcomes.values()), run.status) == (["error"], 2)


@pytest.mark.parametrize(
    ("conftest", "phase", "passes"),
    [
        ("lib.null_pointer()", "startup", 0),
        ("def pytest_sessionstart(): lib.null_pointer()", "startup", 0),
        ("def pytest_collection_modifyitems(): lib.null_pointer()", "collect", 0),
        ("def pytest_sessionfinish(): lib.null_pointer()", "exit", 1),
        ("@pytest.hookimpl(tryfirst=True)\ndef pytest_sessionfinish(): lib.null_pointer()", "exit", 1),
        ("def pytest_unconfigure(): lib.null_pointer()", "exit", 1),
        ("atexit.register(lib.null_pointer)", "exit", 1),
    ],
    ids=["import", "sessionstart", "modifyitems", "sessionfinish", "before the XML", "unconfigure", "atexit"],
)
def test_conftest(project, conftest, phase, passes):
    project.write(f"import atexit, pytest\nfrom faults import lib\n{conftest}", "conftest.py")
    run = project.write(PASSING).run(GUARD)
    assert (run.crash().phase, blamed(run.crash())) == (phase, "paint::blue_of")
    assert sorted(run.outcomes.values()) == ["error"] + ["passed"] * passes
    assert run.status in (1, 2)
    assert "paint::blue_of" in run.output


def test_hook_that_crashes_on_every_report_ends_the_run(project):
    project.write("from faults import lib\ndef pytest_runtest_logreport(): lib.aborts()", "conftest.py")
    run = project.write(PASSING).run(GUARD)
    assert run.status > 0
    assert "paint::unsupported_depth" in run.output
    assert "passed" not in run.outcomes.values()


@whole_session
def test_static_destructor(project, flags):
    run = project.write("from faults import lib\ndef test_it(): lib.pure_virtual_at_exit()").run(*flags)
    crash = run.crash()
    assert (crash.phase, crash.kind, crash.message) == ("exit", "pure-virtual", "pure virtual method called")
    assert (run.outcomes, run.status) == ({"test_it": "passed", "shutdown": "error"}, 1)
    assert "paint::Layer::close" in run.failure("shutdown").text


@whole_session
def test_crash_at_shutdown_can_be_a_warning(project, flags):
    project.write("from faults import lib\ndef test_it(): lib.pure_virtual_at_exit()")
    run = project.run(*flags, "-o", "native_crash_at_exit=warn")
    assert (run.outcomes, run.status, run.crash().phase) == ({"test_it": "passed"}, 0, "exit")
    assert "paint::Layer::close" in run.output


def test_library_cannot_turn_a_failed_run_green_at_exit(project):
    run = project.write("from faults import lib\ndef test_it(): assert lib.status_at_exit()").run(GUARD)
    assert (run.status, run.crash().kind, run.crash().exit_status) == (1, "exit", 0)


def test_changed_collection_is_an_error(project):
    run = project.write("""
        import os, pytest
        from faults import lib
        def test_it(): lib.aborts()
        @pytest.mark.parametrize("pid", [os.getpid()])
        def test_later(pid): assert pid == os.getpid()
    """).run(GUARD)
    assert sorted(run.outcomes.values()) == ["error", "failure", "passed"]
    assert "test_later" in run.failure("collection-changed").text


def test_same_test_collected_twice(project):
    project.write("from faults import lib\ndef test_it(): lib.aborts()\ndef test_ok(): pass")
    run = project.run(GUARD, "--keep-duplicates", "test_it.py", "test_it.py")
    assert run.totals == {"failed": 2, "passed": 2}


@every_mode
def test_xfail(project, flags):
    run = project.write("""
        import pytest
        from faults import lib
        from pytest_nativecrash import NativeCrash
        @pytest.mark.xfail(strict=True)
        def test_plain(): lib.aborts()
        @pytest.mark.xfail(raises=NativeCrash)
        def test_admitted(): lib.aborts()
        @pytest.mark.xfail(raises=ValueError)
        def test_other(): lib.aborts()
        @pytest.mark.xfail("1 > 2", reason="not here")
        def test_false(): lib.aborts()
    """).run(*flags)
    assert run.outcomes == {
        "test_plain": "skipped",
        "test_admitted": "skipped",
        "test_other": "failure",
        "test_false": "failure",
    }


@both_modes
def test_output_and_log_records_are_kept_and_bounded(project, mode):
    run = project.write(r"""
        import logging, os
        from faults import lib
        def test_before(): logging.warning("of another test")
        def test_it():
            os.write(2, b"\0\xfe\x1b[2J<![CDATA[\n" * 500_000 + b"the end\n")
            logging.warning("%d tiles", 6 * 7)
            lib.null_pointer()
        def test_capfd(capfd): lib.fails_assert()
    """).run(mode)
    text = run.failure("test_it").text
    assert "| the end" in text
    assert "42 tiles" in text
    assert "of another test" not in text
    assert len(text) < 10_000
    assert "\x1b" not in run.output
    assert "alpha <= 255" in run.crash("test_capfd").message


def test_earlier_message_does_not_explain_a_later_fault(project):
    crash = (
        project.write("""
        import sys
        from faults import lib
        def test_it():
            print("terminate called after throwing an instance of 'std::logic_error'", file=sys.stderr)
            lib.null_pointer()
    """)
        .run(GUARD)
        .crash()
    )
    assert (crash.kind, crash.message) == ("segfault", None)


@every_mode
def test_xfail_added_at_run_time_covers_the_crash_that_it_admits(project, flags):
    project.write("""
        import pytest
        from faults import lib
        @pytest.fixture
        def on_old_driver(request): request.node.add_marker(pytest.mark.xfail(reason="old driver"))
        def test_by_fixture(on_old_driver): lib.aborts()
        def test_by_itself(request): request.applymarker(pytest.mark.xfail); lib.aborts()
        def test_other_error(request): request.applymarker(pytest.mark.xfail(raises=KeyError)); lib.aborts()
        def test_false_condition(request): request.applymarker(pytest.mark.xfail(False, reason="")); lib.aborts()
    """)
    outcomes = project.run(*flags).outcomes
    assert {name for name in outcomes if outcomes[name] == "skipped"} == {"test_by_fixture", "test_by_itself"}
    assert list(outcomes.values()).count("failure") == 2


@every_mode
def test_unittest_failure_is_reported_beside_the_crash_of_its_teardown(project, flags):
    project.write("""
        import unittest
        from faults import lib
        class Case(unittest.TestCase):
            def tearDown(self): lib.aborts()
            def test_it(self): self.assertIn(4, [5])
    """)
    run = project.run(*flags)
    assert (run.totals, run.crash().phase) == ({"failed": 1, "error": 1}, "teardown")
    assert "4 not found in [5]" in project.read("junit.xml")
