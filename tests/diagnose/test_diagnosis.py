"""`--native-crash-diagnose`."""

import math

import pytest
from hypothesis import given, settings, strategies

from pytest_nativecrash.diagnose.repeatability import smallest

from ..support import GUARD, ISOLATE, XDIST, blamed, by_id, native_line, need

DIAGNOSE = "--native-crash-diagnose"
#: A crash that never comes back would use the whole budget, and one that is not deterministic would go to valgrind.
BRIEFLY = "--native-crash-diagnose-budget=12"
NO_VALGRIND = {"PATH": ""}
INNOCENT = "import pytest\nfrom faults import lib\n@pytest.mark.parametrize('n', range(7))\ndef test_{}(n): pass\n"


def experiments(crash):
    return by_id(crash.experiments)


@pytest.mark.parametrize("flags", [(), (ISOLATE,), XDIST], ids=["guard", "isolate", "xdist"])
def test_one_diagnosis_for_each_signature(project, flags):
    run = project.write("""
        from faults import lib
        def test_it(): print(file=open("runs", "a"), flush=True); lib.aborts()
        def test_twin(): print(file=open("runs", "a"), flush=True); lib.aborts()
        def test_next(): pass
    """).run(DIAGNOSE, *flags)
    assert run.totals == {"failed": 2, "passed": 1}
    assert len(project.read("runs")) == 2 + 3
    assert [(crash.verdict, experiments(crash)["alone"].crashes) for crash in run.crashes] == [("deterministic", 3)] * 2
    text = run.failure("test_it").text
    assert text.index("Diagnosis: deterministic") < text.index("Crashed thread")
    assert "diagnosing" in run.output


def test_death_of_another_cause_is_no_reproduction(project):
    crash = (
        project.write("""
        import os
        from faults import lib
        def test_it():
            if os.path.exists("once"): lib.zero_rows()
            open("once", "w"); lib.aborts()
    """)
        .run(DIAGNOSE, BRIEFLY, env=NO_VALGRIND)
        .crash()
    )
    assert (crash.verdict, experiments(crash)["alone"].crashes) == ("not-reproduced", 0)
    assert "died of something else: SIGFPE in paint::per_row" in experiments(crash)["alone"].finding


def test_earlier_test_is_found_and_its_command_reproduces_the_crash(project):
    project.write(
        INNOCENT.format("before")
        + "def test_spoils(): lib.forget_current()\n"
        + INNOCENT.format("between")
        + "def test_it(): lib.read_current()"
    )
    crash = project.run(DIAGNOSE, env=NO_VALGRIND).crash()
    bisect = experiments(crash)["bisect"]
    assert (crash.verdict, bisect.tests) == ("order-dependent", ("test_it.py::test_spoils",))
    assert "SIGSEGV in paint::blue_of" in project.shell(bisect.command)


def test_import_is_found(project):
    for name, statement in (("a", "pass"), ("x", "lib.forget_current()"), ("y", "pass")):
        project.write(f"from faults import lib\n{statement}\ndef test_{name}(): pass", f"test_{name}.py")
    crash = (
        project.write("from faults import lib\ndef test_it(): lib.read_current()")
        .run(DIAGNOSE, env=NO_VALGRIND)
        .crash()
    )
    bisect = experiments(crash)["bisect"]
    assert (bisect.tests, bisect.finding) == (("test_x.py",), "it crashes after importing test_x.py")
    assert "SIGSEGV in paint::blue_of" in project.shell(bisect.command)


@pytest.mark.parametrize("flags", [(), ("-p", "xdist", "-n1")], ids=["guard", "xdist"])
def test_crash_at_shutdown_is_traced_to_the_test_that_left_it(project, flags):
    project.write(INNOCENT.format("before") + "def test_leaves(): lib.pure_virtual_at_exit()\ndef test_z(): pass")
    run = project.run(DIAGNOSE, *flags)
    assert experiments(run.crash())["bisect"].tests == ("test_it.py::test_leaves",)
    assert "it is left behind by test_it.py::test_leaves" in run.failure("shutdown").text


def test_death_without_a_stack_is_rerun_traced(project):
    crash = project.write("from faults import lib\ndef test_it(): lib.exits_at_once()").run(DIAGNOSE).crash()
    assert (crash.culprit, blamed(experiments(crash)["gdb"])) == (None, "paint::leave_at_once")


def test_valgrind_names_the_stray_write_and_the_free(project):
    need("valgrind")
    run = project.write("from faults import lib\ndef test_it(): lib.damages_heap()").run(DIAGNOSE, timeout=400)
    found = experiments(run.crash())["valgrind"]
    assert (blamed(found), found.culprit.line) == ("paint::write_to_released_tile", native_line("the stray write"))
    assert "freed by: paint::release" in found.finding


def test_openmp_team_is_reduced_to_one_thread(build, new_project):
    project = new_project(build("-g", "-fopenmp", source="team.cpp"))
    crash = project.write("from faults import lib\ndef test_it(): lib.team_faults(None)").run(DIAGNOSE).crash()
    found = experiments(crash)["openmp-one-thread"]
    assert (found.crashes, found.python_location.line) == (1, 2)
    assert found.command.startswith("OMP_NUM_THREADS=1 ")


def test_budget_ends_a_rerun_and_says_what_was_left(project):
    crash = (
        project.write("""
        import os, time
        from faults import lib
        def test_it():
            if os.path.exists("once"): time.sleep(600)
            open("once", "w"); lib.frees_twice()
    """)
        .run(DIAGNOSE, "--native-crash-diagnose-budget=2")
        .crash()
    )
    assert crash.verdict is None
    assert list(experiments(crash)) == ["alone", "debug-allocator", "valgrind"]
    assert all("left undone: the time budget of 2 s is spent" in each.finding for each in crash.experiments)


def test_experiments_leave_the_users_files_alone(project):
    project.write("def rerun():\n    return 1", "product.py").write("""
        import logging, os, product
        from faults import lib
        def test_it(request):
            assert request.config.getini("markers")[0] == "mine"
            if os.path.exists("once"): logging.warning("in a rerun"); product.rerun(); return
            open("once", "w"); lib.aborts()
    """)
    reports = ["--log-file=run.log", "-p", "pytest_cov", "--cov=product", "--cov-report=term-missing"]
    run = project.run(DIAGNOSE, BRIEFLY, "-omarkers=mine", *reports, env=NO_VALGRIND)
    assert (run.outcomes, run.crash().verdict) == ({"test_it": "failure"}, "not-reproduced")
    assert "test_it" in project.read(".pytest_cache/v/cache/lastfailed")
    assert project.read("run.log") == ""
    assert "100%" not in run.output.partition("coverage:")[2]


def test_no_test_is_run_twice_without_the_flag(project):
    project.write("from faults import lib\ndef test_it(): print(file=open('runs', 'a'), flush=True); lib.aborts()")
    assert project.run(GUARD).crash().experiments == ()
    assert len(project.read("runs")) == 1


@settings(derandomize=True, deadline=None)
@given(strategies.data(), strategies.integers(1, 300))
def test_bisection_finds_exactly_the_needed_tests(data, count):
    tests = [f"test_{number}" for number in range(count)]
    needed = data.draw(strategies.sets(strategies.sampled_from(tests), max_size=3))
    calls = []
    found = smallest(tests, lambda some: calls.append(some) or needed <= set(some))
    assert found == tuple(test for test in tests if test in needed)
    assert len(needed) != 1 or len(calls) <= 2 * math.ceil(math.log2(count)) + 1
