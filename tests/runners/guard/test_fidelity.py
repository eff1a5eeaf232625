"""Tests that do not crash give what they give under plain pytest, also around one that does."""

import re
import sys

import pytest

from ...support import GUARD, ISOLATE, both_modes

ORDINARY = '''
    import logging, pytest, sys, threading, unittest, warnings
    def double(n):
        """
        >>> double(2)
        4
        """
        return 2 * n
    class Unpicklable:
        lock = None
        def __init__(self): self.lock = threading.Lock()
        def __str__(self): return "as text"
    def test_streams(capsys):
        print("out"); assert capsys.readouterr().out == "out\\n"
    def test_log(caplog):
        logging.error("seen"); assert caplog.messages == ["seen"]
    def test_warning():
        class Local(UserWarning): pass
        warnings.warn("it is going", Local)
    def test_properties(record_property, record_testsuite_property):
        record_property("thing", Unpicklable()); record_testsuite_property("arch", "any")
    def test_diff():
        print("what led to it"); assert {"a": 1} == {"a": 2}
    @pytest.fixture
    def broken(): raise OSError("no device")
    def test_error(broken): pass
    @pytest.mark.skip(reason="later")
    def test_skip(): pass
    @pytest.mark.xfail
    def test_xfail(): assert 0
    @pytest.mark.xfail(strict=True)
    def test_strict(): pass
    class Case(unittest.TestCase):
        @classmethod
        def setUpClass(cls): cls.ready = True
        def test_ready(self): self.assertTrue(self.ready)
        def test_each(self):
            for n in range(2):
                with self.subTest(n=n): self.assertEqual(n, 0)
    if pytest.version_tuple >= (9,):
        def test_subtests(subtests):
            for n in range(2):
                with subtests.test(n=n): assert n
'''
CRASH = "from faults import lib\ndef test_crash(): lib.aborts()"


def essence(run):
    xml = (run.folder / "junit.xml").read_text()
    cases = [(case.name, [(type(r).__name__, r.message) for r in case.result]) for case in run.cases]
    users_properties = re.findall(r'<property name="(?!pytest-nativecrash\.)[^>]*>', xml)
    return [case for case in cases if case[0] != "test_crash"], users_properties


@both_modes
@pytest.mark.parametrize("crash_file", [None, "test_a.py", "test_z.py"])
def test_same_results(project, mode, crash_file):
    project.write(ORDINARY)
    options = ["--doctest-modules", "--ignore=faults.py", "-rA", "--durations=0", "-vv", "-ojunit_family=xunit1"]
    plain = project.run(*options, json=False)
    expected, totals = essence(plain), plain.totals
    if crash_file:
        project.write(CRASH, crash_file)
        totals["failed"] += 1
    run = project.run(mode, *options)
    assert (essence(run), run.totals, run.status) == (expected, totals, 1)
    for text in ("it is going", "what led to it", "{'a': 1} != {'a': 2}", "call     test_it.py::test_log"):
        assert run.output.count(text) == plain.output.count(text) > 0


def test_unused_plugin_imports_next_to_nothing(project):
    run = project.write("""
        import sys
        def test_it():
            ours = {name.partition(".")[2] for name in sys.modules if name.startswith("pytest_nativecrash.")}
            assert ours == {"plugin", "hookspecs", "settings", "integration", "integration.early"}
            assert not {"pystack", "pydemumble"} & set(sys.modules)
    """).run(json=False)
    assert run.status == 0


@pytest.mark.parametrize("capture", ["fd", "sys", "tee-sys", "no"])
@both_modes
def test_capture_modes(project, mode, capture):
    project.write("def test_it():\n    print('sp' + 'oken')\n    assert 0").write(CRASH, "test_z.py")
    plain = project.run(f"--capture={capture}", "test_it.py", json=False)
    assert project.run(mode, f"--capture={capture}").output.count("spoken") == plain.output.count("spoken")


def test_progress_line_is_as_in_one_process(project):
    run = project.write("""
        import pytest
        from faults import lib
        @pytest.mark.parametrize("n", range(6))
        def test_it(n): assert n in (0, 2, 5) or lib.aborts()
    """).run(GUARD)
    assert re.search(r"^test_it.py \.F\.FF\. +\[100%\]$", re.sub(r"\nCRASHED .*\n", "", run.output), re.MULTILINE)


@both_modes
def test_maxfail_last_failed_and_stepwise(project, mode):
    project.write("""
        import os
        from faults import lib
        def test_a(): pass
        def test_b(): os.path.exists("fixed") or lib.aborts()
        def test_c(): pass
    """)
    assert project.run(mode, "-x").outcomes == {"test_a": "passed", "test_b": "failure"}
    assert project.run(mode, "--lf").outcomes == {"test_b": "failure"}
    assert project.run(mode, "--sw").outcomes == {"test_a": "passed", "test_b": "failure"}
    project.write("", "fixed")
    assert project.run(mode, "--sw").outcomes == {"test_b": "passed", "test_c": "passed"}


@both_modes
def test_pytest_exit(project, mode):
    run = project.write("import pytest\ndef test_a(): pytest.exit('enough', 7)\ndef test_b(): pass").run(mode)
    assert (run.status, run.crashes, "enough" in run.output) == (7, [], True)


@both_modes
def test_restart_keeps_temporary_folders_and_the_log_file(project, mode):
    run = project.write("""
        import logging
        from faults import lib
        def test_a(tmp_path):
            logging.warning("first"); (tmp_path / "kept").touch(); lib.aborts()
        def test_b(tmp_path):
            logging.warning("second"); assert list(tmp_path.parent.glob("test_a*/kept"))
    """).run(mode, "--basetemp=base", "--log-file=run.log")
    assert run.outcomes == {"test_a": "failure", "test_b": "passed"}
    assert re.findall("first|second", project.read("run.log")) == ["first", "second"]


def test_conftest_of_a_folder_hears_only_of_its_own_tests(project):
    project.write(
        """
        seen = []
        def pytest_runtest_logreport(report): seen.append(report.nodeid)
        def pytest_sessionfinish(): open("seen", "w").write(" ".join(seen))
    """,
        "a/conftest.py",
    ).write("def test_in(): pass", "a/test_in.py").write(CRASH)
    assert project.run(GUARD).totals == {"failed": 1, "passed": 1}
    assert project.read("seen").split() == ["a/test_in.py::test_in"] * 3


def test_plugin_that_looks_for_fixtures_does_not_hide_a_crash(project):
    project.write(
        """
        import pytest
        @pytest.hookimpl(wrapper=True)
        def pytest_runtest_makereport(item, call):
            if call.excinfo: item.funcargs["tmp_path"]
            return (yield)
    """,
        "conftest.py",
    )
    run = project.write("from faults import lib\ndef test_it(tmp_path): lib.aborts()").run(GUARD)
    assert (run.status, run.outcomes) == (1, {"test_it": "failure"})


@pytest.mark.parametrize("start", ["pass", "threading.Thread(target=time.sleep, args=(60,), daemon=True).start()"])
def test_pytest_main_returns_to_its_caller_once(project, start):
    project.write(CRASH + "\ndef test_ok(): pass").write(
        f"""
        import pytest, sys, threading, time
        {start}
        print("returned", int(pytest.main(sys.argv[1:])))
        sys.exit(42)
    """,
        "main.py",
    )
    run = project.run(GUARD, python=(sys.executable, "main.py"))
    assert (run.status, re.findall(r"returned \d", run.output)) == (42, ["returned 1"])
    assert run.outcomes == {"test_crash": "failure", "test_ok": "passed"}


def test_a_profiler_that_discards_the_status_does_not_turn_a_crash_green(project):
    run = project.write(CRASH).run(GUARD, python=(sys.executable, "-m", "cProfile", "-o", "profile", "-m", "pytest"))
    assert (run.status, run.outcomes["test_crash"]) == (1, "failure")


def test_statuses_are_kept_when_pytest_inherits_an_ignored_sigchld(project):
    project.write("import os\ndef test_killed(): os.kill(os.getpid(), 9)\ndef test_ok(): pass")
    run = project.run(GUARD, python=("env", "--ignore-signal=CHLD", sys.executable, "-m", "pytest"))
    assert (run.status, run.outcomes) == (1, {"test_killed": "failure", "test_ok": "passed"})
    assert run.crash().signal == "SIGKILL"


def test_plugin_object_given_to_pytest_main_sees_the_whole_run(project):
    project.write("def test_ok(): pass\n" + CRASH).write(
        """
        import pytest, sys
        class Tally(list):
            __hash__ = object.__hash__
            def pytest_runtest_logreport(self, report):
                if report.when == "call": self.append(report.outcome)
        tally = Tally()
        pytest.main(sys.argv[1:], plugins=[tally])
        print(tally)
    """,
        "main.py",
    )
    assert "['passed', 'failed']" in project.run(GUARD, python=(sys.executable, "main.py")).output


@pytest.mark.parametrize("marker", ["skipif(False, reason='')", "isolate", "isolate(start='spawn')"])
def test_pdb(project, marker):
    project.write(
        f"import pytest\n@pytest.mark.{marker}\ndef test_it():\n    secret = 6\n    assert not secret\n{CRASH}"
    )
    with project.terminal(GUARD, "--pdb", "--native-crash-timeout=30") as terminal:
        terminal.expect_exact("(Pdb)")
        terminal.sendline("p secret * 7")
        terminal.expect(r"42\s+\(Pdb\)")
        terminal.sendline("continue")
        assert terminal.expect_exact(["2 failed", "(Pdb)"]) == 0


@pytest.mark.parametrize("mode", [GUARD, ISOLATE])
def test_seed_of_the_user_holds(project, mode):
    project.write("import random\nrandom.seed(1)\ndef test_it(): assert random.random() == random.Random(1).random()")
    assert project.run(mode).status == 0
