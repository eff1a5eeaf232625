"""A job that is killed leaves its own results, and a job that ends leaves pytest's."""

import json
import os
import signal
import subprocess
import sys
import xml.etree.ElementTree as ET

import pytest

from pytest_nativecrash import cli

from ...support import GUARD, ISOLATE, XDIST, wait_for


def kill_once(project, process, condition):
    def holds():
        try:
            return condition(json.loads(project.read("crashes.json")), project.read("junit.xml"))
        except FileNotFoundError:
            return False

    has_held = wait_for(holds)
    os.killpg(process.pid, signal.SIGKILL)
    run = project.finish(process)
    assert has_held, run.output
    return run


def run_in_place(project, *args):
    """Run pytest without first removing the reports."""
    command = [sys.executable, "-m", "pytest", GUARD, *args]
    return subprocess.run(command, cwd=project.folder, env=project.environment(), capture_output=True, timeout=120)


@pytest.mark.parametrize("flags", [(GUARD,), (ISOLATE,), (GUARD, *XDIST[:2], "-n1")], ids=["guard", "isolate", "xdist"])
def test_killed_in_a_fixture(project, flags, capsys):
    process = project.write("""
        import time, pytest
        from faults import lib
        @pytest.fixture
        def stuck(): time.sleep(600)
        @pytest.mark.parametrize("text", ['<"a::b&'])
        def test_passes(text): pass
        def test_fails(): assert "<error " == "\\x00"
        def test_skips(): pytest.skip("not here")
        def test_crashes(): lib.null_pointer()
        def test_stuck(stuck): pass
        def test_never(): pass
    """).start(*flags)
    stuck = ["test_it.py::test_stuck"]
    run = kill_once(project, process, lambda report, xml: report["running"] == stuck and 'name="test_stuck"' in xml)
    assert run.document["complete"] is False
    assert run.outcomes == {
        'test_passes[<"a::b&]': "passed",
        "test_fails": "failure",
        "test_skips": "skipped",
        "test_crashes": "failure",
        "test_stuck": "error",
    }
    suite = ET.parse(project.folder / "junit.xml").find("testsuite")
    assert [suite.get(count) for count in ("tests", "failures", "skipped", "errors")] == ["5", "2", "1", "1"]
    assert "cut off" in run.failure("test_stuck").message
    assert run.output.count("\nCRASHED test_it.py::test_crashes - SIGSEGV in paint::blue_of") == 1
    assert cli.main(["explain", "--json", str(project.folder / "junit.xml")]) == 0
    out, err = capsys.readouterr()
    assert [crash["threads"] for crash in json.loads(out)["crashes"]] == [run.document["crashes"][0]["threads"]]
    assert (json.loads(out)["complete"], "cut off" in err) == (False, True)


@pytest.mark.parametrize("flags", [(GUARD,), (GUARD, *XDIST[:2], "-n1")], ids=["guard", "xdist"])
def test_killed_before_a_new_process_could_report_the_crash(project, flags):
    process = project.write("""
        import os, time
        from faults import lib
        if os.path.exists("crashed"): time.sleep(600)
        def test_it(): open("crashed", "w").close(); lib.null_pointer()
    """).start(*flags)
    run = kill_once(project, process, lambda report, xml: report["crashes"] and "blue_of" in xml)
    assert (run.outcomes, run.document["running"]) == ({"test_it": "failure", "cut-off": "error"}, [])


def test_last_nights_files_are_replaced_before_any_conftest_and_keep_link_and_mode(project):
    project.write("last night", "kept/junit.xml").write("last night", "crashes.json").write("def test_it(): pass")
    (project.folder / "junit.xml").symlink_to("kept/junit.xml")
    (project.folder / "kept/junit.xml").chmod(0o640)
    project.write(
        "import shutil\nshutil.copy('junit.xml', 'early.xml'); shutil.copy('crashes.json', 'early')", "conftest.py"
    )
    assert run_in_place(project, "--junitxml=junit.xml", "--native-crash-json=crashes.json").returncode == 0
    assert ET.parse(project.folder / "early.xml").find(".//error") is not None
    assert [json.loads(project.read(name))["complete"] for name in ("early", "crashes.json")] == [False, True]
    assert [case.get("name") for case in ET.parse(project.folder / "kept/junit.xml").iter("testcase")] == ["test_it"]
    assert (project.folder / "junit.xml").is_symlink()
    assert [path.stat().st_mode & 0o777 for path in (project.folder / "kept").iterdir()] == [0o640]


def test_the_final_reports_stay_through_a_slow_shutdown(project):
    project.write("import time\ndef pytest_terminal_summary(): time.sleep(2.5)", "conftest.py")
    run = project.write("def test_it(): pass").run(GUARD)
    assert (run.outcomes, run.document["complete"]) == ({"test_it": "passed"}, True)


def test_a_pipe_gets_only_the_final_report(project):
    done = run_in_place(
        project.write("def test_it(): pass"), "--junitxml=/dev/stderr", "--native-crash-json=/dev/stdout"
    )
    assert [case.get("name") for case in ET.fromstring(done.stderr).iter("testcase")] == ["test_it"]
    assert done.stdout.count(b'"complete"') == 1


def test_a_run_that_never_starts_leaves_nothing_new_and_nothing_stale(project):
    project.write("last night", "junit.xml").write("import nowhere", "conftest.py")
    assert run_in_place(project, "--junitxml=junit.xml", "--native-crash-json=crashes.json").returncode == 4
    assert "ended with status 4" in ET.parse(project.folder / "junit.xml").find(".//error").text
    assert not (project.folder / "crashes.json").exists()


def test_the_guard_loads_no_object_of_a_tests(project):
    """Loading one could import the user's modules into every later child, or crash the guard."""
    process = project.write("""
        import os, time
        class Mine:
            def __reduce__(self): return os.mkdir, ("loaded",)
        def test_fails(request): request.node.user_properties.append(("mine", Mine())); assert False
        def test_stuck(): time.sleep(600)
    """).start(GUARD)
    run = kill_once(project, process, lambda _, xml: 'name="test_stuck"' in xml)
    assert run.outcomes == {"test_fails": "failure", "test_stuck": "error"}
    assert not (project.folder / "loaded").exists()
