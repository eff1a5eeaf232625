"""A crash passes through other plugins' hooks as an ordinary failure does."""

import pytest

from ..support import GUARD, both_modes, every_mode
from . import reporters

CRASH = "from faults import lib\ndef test_crash(): lib.aborts()\ndef test_last(): pass"
SAY = """
    import pytest
    def say(*words):
        with open("said", "a") as file: print(*words, file=file)
"""


@every_mode
def test_wrappers_of_the_call_and_the_report_see_the_crash(project, flags):
    conftest = """
    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(item):
        try:
            return (yield)
        except Exception as error:
            item.seen = error.crash.kind
            raise
    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_makereport(item, call):
        report = (yield).get_result()
        if report.failed: say(item.seen, call.excinfo.typename, "faults.cpp" in report.longreprtext)
    """
    project.write(SAY + conftest, "conftest.py").write(CRASH).run(*flags)
    assert project.read("said").split() == ["abort", "NativeCrash", "True"]


@pytest.mark.parametrize(
    "text",
    [
        "''.join(traceback.format_exception(call.excinfo.value))",
        "call.excinfo.getrepr()",
        "item.repr_failure(call.excinfo)",
    ],
    ids=["traceback", "getrepr", "repr_failure"],
)
def test_exception_has_the_dead_stack_as_its_traceback(project, text):
    conftest = f"""
    import traceback
    def pytest_runtest_makereport(item, call):
        if call.excinfo: say({text})
    """
    crash = project.write(SAY + conftest, "conftest.py").write(CRASH).run(GUARD).crash()
    said = project.read("said").replace('", line ', ":")
    assert "test_it.py:2" in said
    assert f"faults.cpp:{crash.culprit.line}" in said


@both_modes
def test_wrappers_that_miss_their_fixture_cost_only_their_own_work(project, mode):
    project.write(
        """
        import pytest
        @pytest.fixture(autouse=True)
        def browser(): return 1
        @pytest.hookimpl(hookwrapper=True, tryfirst=True)
        def pytest_runtest_call(item): item.funcargs["browser"]; yield
        @pytest.hookimpl(hookwrapper=True, trylast=True)
        def pytest_runtest_makereport(item): yield; item.funcargs["browser"]
        """,
        "conftest.py",
    ).write(CRASH + "\nimport pytest\n@pytest.mark.xfail\ndef test_known(): lib.aborts()")
    run = project.run(mode, *reporters.ALLURE, *reporters.JSON_REPORT)
    assert run.totals == {"failed": 1, "passed": 1, "xfailed": 1}
    assert [result["status"] for result in reporters.allure_results(run)] == ["broken", "skipped", "passed"]


@both_modes
def test_wrapper_cannot_swallow_a_crash(project, mode):
    conftest = """
        import contextlib, pytest
        @pytest.hookimpl(wrapper=True)
        def pytest_runtest_call():
            with contextlib.suppress(Exception): yield
    """
    run = project.write(conftest, "conftest.py").write(CRASH).run(mode)
    assert run.outcomes == {"test_crash": "failure", "test_last": "passed"}


@both_modes
@pytest.mark.parametrize("death", ["lib.aborts()", "os._exit(3)"])
def test_wrapper_that_has_crashed_is_not_run_again(project, mode, death):
    conftest = f"""
        import os, pytest
        from faults import lib
        def check(item): item.name == "test_first" and {death}
        @pytest.hookimpl(hookwrapper=True)
        def pytest_runtest_call(item): yield; check(item)
        @pytest.hookimpl(hookwrapper=True)
        def pytest_runtest_teardown(item): yield; check(item)
    """
    run = project.write(conftest, "conftest.py").write("def test_first(): pass\ndef test_last(): pass").run(mode)
    assert run.outcomes == {"test_first": "failure", "test_last": "passed"}


def test_refused_marker_is_an_error_in_each_report(project):
    project.write("import pytest\n@pytest.mark.isolate(start='thread')\ndef test_it(): pass")
    run = project.run(*reporters.ALLURE, *reporters.JSON_REPORT)
    assert run.totals == {"error": 1}
    assert [result["fullName"] for result in reporters.allure_results(run)] == ["test_it#test_it"]
    assert reporters.json_report(run)["summary"]["error"] == 1


@pytest.mark.parametrize("mode", ["plain", "guard", "fork", "xdist"])
def test_allure_has_each_attempt_of_a_rerun_test(project, mode):
    project.write(f"""
        import os
        from faults import lib
        def test_it():
            with open("attempts", "a") as file: file.write(".")
            assert os.path.getsize("attempts") > 1
            if os.path.getsize("attempts") == 2: {"raise OSError" if mode == "plain" else "lib.aborts()"}
    """)
    run = reporters.run_in(mode, project, *reporters.ALLURE, "-p", "rerunfailures", "--reruns=2")
    assert [result["status"] for result in reporters.allure_results(run)] == ["failed", "broken", "passed"]


def test_experiments_add_nothing_to_the_reports(project):
    flags = ("--native-crash-diagnose", "--native-crash-diagnose-budget=5", *reporters.ALLURE, *reporters.TEAMCITY)
    run = project.write(CRASH).run(*flags)
    assert run.crash().experiments
    assert [result["name"] for result in reporters.allure_results(run)] == ["test_crash", "test_last"]
    assert run.output.count("##teamcity[testStarted") == 2


def test_benchmarks_of_parent_and_child_are_each_saved_once(project):
    project.write("""
        import pytest
        def test_here(benchmark): benchmark.pedantic(int)
        @pytest.mark.isolate
        def test_forked(benchmark): benchmark(int)
        @pytest.mark.isolate(start="spawn")
        @pytest.mark.benchmark(timer=lambda: __import__("time").perf_counter())
        def test_spawned(benchmark): benchmark.pedantic(int)
    """)
    flags = ("--benchmark-autosave", "--benchmark-cprofile=cumtime", "--benchmark-max-time=0.01")
    run = reporters.run_in("plain", project, *reporters.BENCHMARK, *flags)
    profiled = [entry["name"] for entry in reporters.benchmarks(run) if entry["cprofile"]]
    assert profiled == ["test_here", "test_forked", "test_spawned"]
    assert len(list(project.folder.glob(".benchmarks/*/*.json"))) == 1


def test_isolated_benchmark_outlives_later_crashes_of_its_parent(project):
    project.write("""
        import pytest
        from faults import lib
        @pytest.mark.isolate
        def test_forked(benchmark): benchmark.pedantic(int)
        @pytest.mark.parametrize("n", range(3))
        def test_crash(n): lib.aborts()
    """)
    run = reporters.run_in("guard", project, *reporters.BENCHMARK)
    assert [entry["name"] for entry in reporters.benchmarks(run)] == ["test_forked"]
