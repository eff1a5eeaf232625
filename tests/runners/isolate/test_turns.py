"""Children run ahead of their parent's reports only where nobody could tell."""

import os
import signal

import pytest

from ...support import ISOLATE, blamed, wait_for

MODULES = "--native-crash-scope=module"
both_scopes = pytest.mark.parametrize("mode", [ISOLATE, MODULES], ids=["function", "module"])
HEADER = """
    import os, pathlib, pytest, signal, time
    from faults import lib
    def note(text):
        with open("events", "a") as file: file.write(f"{text} ")
"""
STUCK_AFTER_FIVE = """
    @pytest.mark.parametrize("n", range(5))
    def test_quick(n): pass
    def test_stuck(): pathlib.Path("stuck").touch(); time.sleep(600)
    def test_never(): note("never")
"""


def test_shared_child_goes_on_while_its_parent_stands_still(project):
    project.write(f"""{HEADER}
    def test_1(): os.kill(os.getppid(), signal.SIGSTOP)
    def test_2(): pass
    def test_3(): lib.forget_current()
    def test_4(): os.kill(os.getppid(), signal.SIGCONT); lib.read_current()
    def test_5(): pass
    """)
    run = project.run(MODULES, timeout=30)
    assert list(run.outcomes.values()) == ["passed", "passed", "passed", "failure", "passed"]
    assert (run.crash().nodeid, run.crash().phase) == ("test_it.py::test_4", "call")


@both_scopes
@pytest.mark.parametrize("fault", ["assert 0", "lib.null_pointer()", "request.session.shouldstop = 'enough'"])
def test_no_test_runs_after_the_one_that_stops_the_run(project, mode, fault):
    project.write(f"""{HEADER}
    @pytest.mark.parametrize("n", range(9))
    def test_it(n, request):
        note(n)
        if n == 4: {fault}
    """)
    assert len(project.run(mode, "-x").outcomes) == 5
    assert project.read("events").split() == list("01234")


def test_each_crash_of_a_long_module_belongs_to_its_own_test(project):
    project.write(f"""{HEADER}
    @pytest.mark.parametrize("n", range(400))
    def test_it(n):
        note(n)
        assert n != 150
        if n in (129, 130, 399): lib.null_pointer()
    """)
    run = project.run(MODULES)
    assert run.totals == {"failed": 4, "passed": 396}
    assert [(crash.nodeid[-4:-1], blamed(crash)) for crash in run.crashes] == [
        (number, "paint::blue_of") for number in ("129", "130", "399")
    ]
    assert project.read("events").split() == [str(n) for n in range(400)]


@both_scopes
def test_plugin_that_hears_of_a_test_does_so_before_the_next_begins(project, mode):
    conftest = f"{HEADER}\n    def pytest_runtest_logfinish(): time.sleep(0.1); note('heard')"
    project.write(conftest, "conftest.py")
    project.write(f"{HEADER}\n    @pytest.mark.parametrize('n', range(3))\n    def test_it(n): note(n)").run(mode)
    assert project.read("events").split() == ["0", "heard", "1", "heard", "2", "heard"]


@both_scopes
@pytest.mark.parametrize(
    ("fixture", "statement", "flags"),
    [
        ("capsys", "with capsys.disabled(): print('said', n)", ()),
        ("request", "print('said', n)", ("-s",)),
        ("request", "logging.warning('said %d', n)", ("-o", "log_cli=true")),
    ],
)
def test_terminal_keeps_its_order(project, mode, fixture, statement, flags):
    project.write(f"""
        import logging, pytest
        @pytest.mark.parametrize("n", range(20))
        def test_it(n, {fixture}):
            {statement}
    """)
    output = project.run(mode, "-v", *flags).output
    places = [output.index(text) for n in range(20) for text in (f"test_it[{n}]", f"said {n}\n")]
    assert places == sorted(places)


@both_scopes
def test_finished_tests_are_shown_while_a_later_one_hangs_and_kept_at_an_interrupt(project, mode):
    process = project.write(HEADER + STUCK_AFTER_FIVE).start(mode, "-v")
    try:
        assert wait_for(lambda: (project.folder / "stuck").exists() and "test_stuck" in project.read("terminal.log"))
        assert project.read("terminal.log").count("PASSED") == 5
    finally:
        os.killpg(process.pid, signal.SIGINT)
    run = project.finish(process)
    assert (run.status, run.totals) == (2, {"passed": 5})
    assert not (project.folder / "events").exists()


@both_scopes
def test_parent_that_is_interrupted_in_its_reports_ends_the_child_that_is_ahead(project, mode):
    conftest = f"""{HEADER}
    def pytest_report_teststatus(report):
        if report.nodeid.endswith("[3]" if "scope" in {mode!r} else "[4]") and report.when == "teardown":
            while not os.path.exists("stuck"): time.sleep(0.01)
            raise KeyboardInterrupt
    """
    run = project.write(conftest, "conftest.py").write(HEADER + STUCK_AFTER_FIVE).run(mode, timeout=30)
    assert run.status == 2
    assert not (project.folder / "events").exists()
