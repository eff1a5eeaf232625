"""A listed crash is an xfail wherever it happens, and any other stays red."""

import io
import xml.etree.ElementTree as ET

import pytest

from pytest_nativecrash import Crash, cli
from pytest_nativecrash.explain import read_saved
from pytest_nativecrash.integration.reporting import plain_longrepr
from pytest_nativecrash.outcome.known import excuses
from pytest_nativecrash.report.headline import headline

from ..support import GUARD, ISOLATE, XDIST

KNOWN = "--native-crash-known=known.toml"
LIST = """
    [[crash]]
    culprit = "paint::blue_of"
    reason = "paint <41>"
    [[crash]]
    culprit = "paint::per_row"
    tests = ["test_it.py::test_fixed"]
"""
SUITE = """
    import multiprocessing, pytest
    from faults import lib
    def in_subprocess(function):
        process = multiprocessing.get_context("fork").Process(target=function)
        process.start(); process.join()
        return process.exitcode
    @pytest.fixture
    def before(): lib.null_pointer()
    @pytest.fixture
    def after(): yield; lib.null_pointer()
    def test_setup(before): pass
    def test_teardown(after): pass
    def test_subprocess(): assert in_subprocess(lib.null_pointer) == 0
    def test_also_another(): in_subprocess(lib.aborts); lib.null_pointer()
    @pytest.mark.xfail(reason="by its mark")
    def test_marked(): lib.aborts()
    def test_fixed(): pass
"""


@pytest.mark.parametrize("flags", [(), (ISOLATE,), XDIST], ids=["guard", "isolate", "xdist"])
def test_every_moment(project, flags):
    project.write(SUITE).write(LIST, "known.toml").write("from faults import lib\nlib.null_pointer()", "test_import.py")
    run = project.run(KNOWN, *flags)
    excused = ["test_import", "test_setup", "test_teardown", "test_subprocess"]
    others = {"test_also_another": "failure", "test_marked": "skipped", "test_fixed": "passed"}
    assert run.outcomes == {**dict.fromkeys(excused, "skipped"), **others}
    assert all("> paint::blue_of" in run.failure(name).text for name in excused)
    assert (run.crash("test_setup").known, run.crash("test_marked").known) == ("paint <41>", "by its mark")
    table, fixed = run.output.partition("= native crashes =")[2].split("possibly fixed")
    assert table.index("1  abort | paint::unsupported_depth\n") < table.index("5  segfault | paint::blue_of   (known")
    assert "test_setup" in table
    assert "::test_also_another\n" not in table  # The short summary has it.
    assert ("paint::per_row" in fixed, "paint::blue_of" in fixed) == (True, False)
    assert run.output.count("CRASHED test_import.py (known) - SIGSEGV in paint::blue_of") == 1
    in_xml = read_saved(io.BytesIO((project.folder / "junit.xml").read_bytes()))
    assert [(crash.threads, crash.known) for crash in in_xml] == [(crash.threads, crash.known) for crash in run.crashes]


def test_adopting_takes_two_commands_also_with_a_secret_and_a_crash_at_shutdown(project, capsys):
    project.write("""
        import atexit, os
        from faults import lib
        def test_it():
            open("attempts", "a").write("x")
            os.write(2, b"Fatal Python error: login: " + os.environ["DB_PASSWORD"].encode() + b" was refused\\n")
            os.abort()
        def test_last(): atexit.register(lib.aborts)
    """)
    first = project.run(GUARD, env={"DB_PASSWORD": "first-Secret1"})
    assert cli.main(["known", str(project.folder / "junit.xml")]) == 0
    project.write(capsys.readouterr().out, "known.toml")
    assert "Secret" not in project.read("known.toml")
    rerunning = "-p", "pytest_rerunfailures", "--reruns=2", "--native-crash-diagnose"
    run = project.run(KNOWN, *rerunning, env={"DB_PASSWORD": "other-Secret2"})
    assert (first.status, run.status, project.read("attempts")) == (1, 0, "xx"), run.output
    assert run.outcomes == {"test_it": "skipped", "test_last": "passed", "shutdown": "skipped"}
    assert [(bool(crash.known), crash.experiments) for crash in run.crashes] == [(True, ())] * 2
    assert "possibly fixed" not in run.output
    suite = ET.parse(project.folder / "junit.xml").find("testsuite")
    assert [suite.get(count) for count in ("tests", "skipped", "errors")] == ["3", "2", "0"]
    assert cli.main(["known", str(project.folder / "crashes.json")]) == 0
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("flags", [(), (*XDIST[:2], "-n1")], ids=["guard", "xdist"])
def test_a_listed_crash_while_the_session_finishes(project, flags):
    project.write("def test_it(): open('ran', 'w').close()").write(LIST, "known.toml").write(
        """
        import os
        from faults import lib
        def pytest_sessionfinish():
            if os.path.exists("ran"): os.remove("ran"); lib.null_pointer()
        """,
        "conftest.py",
    )
    run = project.run(KNOWN, *flags)
    assert (run.status, run.outcomes) == (0, {"test_it": "passed", "shutdown": "skipped"}), run.output


def test_a_known_finding_does_not_excuse_a_failure_of_the_tests_own(pytestconfig):
    finding = Crash("sanitizer", fatal=False, message="signed integer overflow", known="listed")

    def is_excused(message):
        report = pytest.TestReport(
            "a.py::b", ("a.py", 0, "b"), {}, "failed", plain_longrepr("", "", 0, message), "call"
        )
        return excuses(pytestconfig, report, [finding])

    assert (is_excused(headline(finding)), is_excused("assert 1 == 2")) == (True, False)


def test_a_listed_crash_at_start_up_is_red(project):
    project.write("def test_it(): pass").write(LIST, "known.toml")
    run = project.write("from faults import lib\nlib.null_pointer()", "conftest.py").run(KNOWN)
    assert (run.status, run.outcomes) == (1, {"start-up": "error"})
    assert "but no test could run" in run.output


def test_a_missing_list_is_a_usage_error(project):
    run = project.write("def test_it(): pass").run(KNOWN)
    assert run.status == 4
    assert "known.toml: No such file" in run.output
