"""Diagnosis of a crash that does not come each time, from this run or from an earlier run's report."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from pytest_nativecrash.backend import backend

from ..hidden import hidden_project  # noqa: F401
from ..support import FREE_THREADED, GUARD, by_id

DIAGNOSE, FROM = "--native-crash-diagnose", "--native-crash-diagnose-from=night.json"


def without_valgrind(project):
    """Keep a diagnosis quick. tests/diagnose/test_diagnosis.py has the experiment under valgrind."""
    return {"PATH": str(project.folder)}


@pytest.mark.parametrize(
    ("work", "of_helgrind"),
    [("pass", "not needed: no other thread ran"), ("POOL.submit(int).result()", "left undone: this needs valgrind")],
    ids=["idle pool", "busy pool"],
)
def test_a_crash_that_comes_and_goes_has_a_rate_and_gets_each_check(project, work, of_helgrind):
    run = project.write(f"""
        import concurrent.futures, os, threading
        from faults import lib
        POOL = concurrent.futures.ThreadPoolExecutor(1)
        WORKER = POOL.submit(threading.get_native_id).result()
        while open(f"/proc/{{WORKER}}/syscall").read().split()[4:5] != ["0x0"]:
            pass  # The pool is idle only once its thread waits without a timeout.
        def test_it():
            {work}
            print(file=open("runs", "a"), flush=True)
            os.path.getsize("runs") % 2 and lib.aborts()
    """).run(DIAGNOSE, env=without_valgrind(project))
    crash = run.crash()
    alone, *checks = crash.experiments
    assert (crash.verdict, alone.crashes, alone.runs) == ("flaky", 5, 10)
    assert [check.id for check in checks] == ["debug-allocator", "gc-stress", "valgrind", "helgrind"]
    assert "left undone: this needs valgrind" in checks[-2].finding
    assert of_helgrind in checks[-1].finding


def test_a_pools_work_is_seen_before_its_thread_waits_again():
    with ThreadPoolExecutor(1) as pool:
        for _ in range(500):
            before = backend.work_of_other_threads()
            pool.submit(int).result()
            assert backend.work_of_other_threads() != before


@pytest.mark.skipif(FREE_THREADED, reason="Its collector waits for the heap to grow.")
def test_last_nights_crash_is_provoked_after_its_earlier_tests_with_its_seed(hidden_project):  # noqa: F811
    project = hidden_project().write("""
        import gc, os
        from hidden import lib, view
        views = []
        def test_opens(): views.append(view)
        def test_it(request):
            seeds = request.config.option.randomly_seed, os.environ["PYTHONHASHSEED"]
            print(*seeds, file=open("seeds", "a"), flush=True)
            gc.collect()
            pointer = views[0]().pointer if views else lib.open_view()
            rows = [[number] for number in range(200)]
            "NIGHT" in os.environ and gc.collect()
            lib.read_view(pointer)
    """)
    randomly = "-p", "pytest_randomly", "--randomly-dont-reorganize"
    night = project.run(GUARD, *randomly, env={"NIGHT": "1", "PYTHONHASHSEED": "77"})
    seeds = project.read("seeds")
    assert f"--randomly-seed={seeds.split()[0]}" in by_id(night.crash().advice)["rerun"].command
    (project.folder / "crashes.json").rename(project.folder / "night.json")

    run = project.run(FROM, *randomly, "--native-crash-diagnose-budget=40", env={"PYTHONHASHSEED": "1"})
    found = by_id(run.crash().experiments)
    assert (run.status, run.outcomes, run.crash().verdict) == (1, {"test_it": "failure"}, "flaky")
    assert (found["alone"].crashes, found["in-order"].crashes, found["gc-stress"].crashes) == (0, 0, 3)
    assert "--native-crash-check=gc" in found["gc-stress"].command
    assert "valgrind" not in found
    assert set(project.read("seeds").splitlines()) == {seeds.strip()}


def test_a_report_that_cannot_be_diagnosed_gets_a_clear_message(project):
    project.write("from faults import lib\ndef test_old(): lib.aborts()\ndef test_kept(): lib.zero_rows()").run(GUARD)
    document = json.loads(project.read("crashes.json"))
    document["crashes"][1]["context"]["options"] = ["--basetemp=precious"]
    project.write(json.dumps(document), "night.json").write("", "precious/file")
    run = project.write("from faults import lib\ndef test_kept(tmp_path): lib.zero_rows()").run(FROM)
    assert "The test test_it.py::test_old no longer exists" in run.failure("test_old").text
    assert (run.status, run.crash("test_kept").verdict) == (1, "deterministic")
    assert "precious" not in run.crash("test_kept").experiments[0].command

    run = project.write("[]", "night.json").run(FROM)
    assert run.status == pytest.ExitCode.USAGE_ERROR
    assert "night.json: not a crash report" in run.output


def test_a_hypothesis_crash_keeps_its_seed_and_is_shrunk(project):
    run = project.write("""
        from hypothesis import given, settings, strategies
        from faults import lib
        @settings(deadline=None, database=None, derandomize=False)
        @given(strategies.lists(strategies.integers(0, 1000), min_size=2, max_size=4))
        def test_it(tmp_path_factory, sizes):
            for size in sizes:
                size > 99 and lib.zero_rows()
    """).run(DIAGNOSE, "-p", "_hypothesis_pytestplugin")
    crash = run.crash()
    assert re.search(r"--hypothesis-seed=\d+ test_it.py", by_id(crash.advice)["rerun"].command)
    assert by_id(crash.experiments)["shrink"].finding.endswith("\nsizes=[0, 100]")
    assert " -l " in by_id(crash.advice)["show-locals"].command


@pytest.mark.parametrize("fault", ["lib.zero_rows()", "lib.aborts()", "ctypes.CDLL(None).exit(3)"])
def test_an_example_that_is_being_shrunk_dies_without_waiting_for_the_watcher(project, fault):
    run = project.write(f"""
        import ctypes, os, signal
        from hypothesis import given, settings, strategies
        from faults import lib
        OWN_PID, handler_of = os.getpid(), ctypes.pythonapi["PyOS_getsig"]
        @settings(deadline=None, database=None)
        @given(strategies.integers(0, 1000))
        def test_it(size):
            if os.getpid() != OWN_PID:
                print(*map(handler_of, (signal.SIGFPE, signal.SIGABRT, signal.SIGTRAP)), file=open("forks", "a"))
            size > 99 and {fault}
    """).run(DIAGNOSE, "-p", "_hypothesis_pytestplugin")
    assert by_id(run.crash().experiments)["shrink"].finding.endswith("\nsize=100")
    assert set(project.read("forks").split()) == {"0"}


ON_CI, AT_HOME = {"CI": "true"}, {}
DRAWS_THEN_CRASHES = """
    from hypothesis import given, settings, strategies
    from faults import lib
    @given(strategies.integers())
    def test_earlier(number): pass
    drawn = []
    @settings(deadline=None, database=None)
    @given(strategies.integers())
    def test_it(number):
        drawn.append(number)
        if len(drawn) == 20:
            print(drawn, file=open("drawn", "a"), flush=True)
            lib.zero_rows()
"""
STRICT_HYPOTHESIS = "-p", "_hypothesis_pytestplugin", "-W", "error::hypothesis.errors.HypothesisWarning"


@pytest.mark.parametrize("prefix", ["", "CI=true "], ids=["at home", "on CI"])
def test_the_rerun_of_a_derandomized_test_draws_the_same_inputs(project, prefix):
    run = project.write(DRAWS_THEN_CRASHES).run(GUARD, *STRICT_HYPOTHESIS, env=ON_CI)
    assert "SIGFPE" in project.shell(prefix + by_id(run.crash().advice)["rerun"].command)
    first, second = project.read("drawn").splitlines()
    assert first == second


@pytest.mark.parametrize(("night", "day"), [(ON_CI, AT_HOME), (AT_HOME, ON_CI)], ids=["from CI", "to CI"])
def test_a_record_draws_its_inputs_on_another_kind_of_machine(project, night, day):
    project.write(DRAWS_THEN_CRASHES).run(GUARD, *STRICT_HYPOTHESIS, env=night)
    (project.folder / "crashes.json").rename(project.folder / "night.json")
    assert project.run(FROM, *STRICT_HYPOTHESIS, env=day).crash().verdict == "deterministic"
    drawn = project.read("drawn").splitlines()
    assert len(drawn) > 1
    assert len(set(drawn)) == 1


def test_a_derandomized_test_takes_another_seed_as_under_plain_pytest(project):
    """Newer releases of Hypothesis warn that it has no effect."""
    words = *STRICT_HYPOTHESIS, "--hypothesis-seed=5", "-k", "test_earlier"
    plain = project.write(DRAWS_THEN_CRASHES).run(*words, env=ON_CI, json=False)
    assert project.run(GUARD, *words, env=ON_CI).totals == plain.totals
