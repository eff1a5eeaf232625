"""Consecutive tests of a class or a module share a child."""

import pytest

from ...support import GUARD, XDIST, blamed

HEADER = """
    import os, pytest
    from faults import lib
    def note(name, text=None):
        with open(name, "a") as file: file.write(f"{text or os.getpid()} ")
"""
SHARING = """
    {mark}
    @pytest.fixture(scope="module", autouse=True)
    def table(): note("events", "up"); yield; note("events", "down")
    def test_1(): note("pids")
    def test_2(): note("pids"); lib.forget_current()
    def test_3(): lib.read_current()
    def test_4(): note("pids"); lib.read_current()
    def test_5(): note("pids"); lib.forget_current()
"""
MODULE = "pytestmark = pytest.mark.isolate(scope='module')"
SPAWNED = "pytestmark = pytest.mark.isolate(scope='module', start='spawn')"
WAYS = {
    "marker": (MODULE, ()),
    "guard": (MODULE, (GUARD,)),
    "spawn": (SPAWNED, ()),
    "spawn under the guard": (SPAWNED, (GUARD,)),
    "xdist": (MODULE, (*XDIST, "--dist=loadfile")),
    "xdist under the guard": (MODULE, (GUARD, *XDIST, "--dist=loadfile")),
    "option": ("", ("--native-crash-scope=module",)),
}
both_starts = pytest.mark.parametrize("mark", [MODULE, SPAWNED], ids=["fork", "spawn"])


def run_suite(project, text, *flags):
    return project.write(HEADER + text).run(*flags)


def pattern(pids):
    """Equal letters for equal processes."""
    order = list(dict.fromkeys(pids.split()))
    return "".join("abcdef"[order.index(pid)] for pid in pids.split())


@pytest.mark.parametrize(("mark", "flags"), WAYS.values(), ids=WAYS)
def test_module_goes_on_in_a_new_child_after_a_crash(project, mark, flags):
    project.write("from faults import lib\ndef test_next(): lib.read_current()", "test_next.py")
    run = run_suite(project, SHARING.format(mark=mark), *flags)
    assert run.totals == {"failed": 1, "passed": 5}
    assert blamed(run.crash("test_3")) == "paint::blue_of"
    assert pattern(project.read("pids")) == "aabb"
    assert project.read("events") == "up up down "


def test_each_class_has_a_child_and_so_has_each_plain_function(project):
    suite = """
    class TestA:
        def test_1(self): note("pids")
        def test_2(self): note("pids")
    class TestB:
        def test_3(self): note("pids")
    def test_4(): note("pids")
    def test_5(): note("pids")
    """
    assert run_suite(project, suite, "--native-crash-scope=class").status == 0
    assert pattern(project.read("pids")) == "aabcd"


@both_starts
def test_fixtures_are_torn_down_when_the_run_stops_early(project, mark):
    suite = SHARING.format(mark=mark).replace('def test_1(): note("pids")', "def test_1(): assert 0")
    assert run_suite(project, suite, "-x").totals == {"failed": 1}
    assert project.read("events") == "up down "


@both_starts
def test_deselected_tests_do_not_run(project, mark):
    assert run_suite(project, SHARING.format(mark=mark), "-k", "test_1 or test_4").outcomes.keys() == {
        "test_1",
        "test_4",
    }
    assert pattern(project.read("pids")) == "aa"


def test_timeout_is_for_each_test(project):
    suite = """
    import time
    pytestmark = pytest.mark.isolate(scope="module", timeout=2)
    @pytest.mark.parametrize("n", range(3))
    def test_slow(n): time.sleep(0.8)
    def test_stuck(): lib.deadlock()
    def test_last(): pass
    """
    run = run_suite(project, suite)
    assert (run.totals, run.crash("test_stuck").kind) == ({"failed": 1, "passed": 4}, "timeout")


def test_limits_and_expectations_end_with_their_test(project):
    suite = """
    @pytest.mark.isolate(scope="module", mem_limit=1 << 30)
    def test_limited():
        note("pids")
        with pytest.raises(MemoryError): bytes(2 << 30)
    @pytest.mark.isolate(scope="module")
    def test_free(): note("pids"); bytes(2 << 30)
    @pytest.mark.isolate(scope="module", expect="SIGABRT")
    def test_dies(): note("pids"); lib.aborts()
    @pytest.mark.isolate(scope="module", expect="SIGABRT")
    def test_survives(): note("pids")
    @pytest.mark.isolate(scope="module")
    def test_unexpected(): note("pids"); lib.aborts()
    """
    assert list(run_suite(project, suite).outcomes.values()) == ["passed"] * 3 + ["failure"] * 2
    assert pattern(project.read("pids")) == "aaabb"


@both_starts
def test_output_stays_with_its_test(project, mark):
    suite = f"""
    {mark}
    def test_1(): print("of the first")
    def test_2(): print("of the second", flush=True); lib.aborts()
    """
    assert run_suite(project, suite).crash().output == "[stdout]\nof the second"


def test_crash_in_a_shared_fixtures_teardown(project):
    suite = f"""
    {MODULE}
    @pytest.fixture(scope="module", autouse=True)
    def device(): yield; lib.aborts()
    def test_1(): pass
    def test_2(): pass
    """
    assert run_suite(project, suite).outcomes == {"test_1": "passed", "test_2": "error"}


def test_diagnosis_finds_the_earlier_test_of_the_child(project):
    run = run_suite(project, SHARING.format(mark=MODULE), "--native-crash-diagnose")
    (bisection,) = [found for found in run.crash().experiments if found.id == "bisect"]
    assert bisection.tests == ("test_it.py::test_2",)


def test_unknown_scope_of_the_marker(project):
    run = run_suite(project, "    @pytest.mark.isolate(scope='session')\n    def test_it(): pass")
    assert "scope='session' is wrong" in run.failure("test_it").message


def test_unknown_scope_of_the_option(project):
    run = project.run("--native-crash-scope=package")
    assert run.status == 4
    assert "'package' is not one of function, class, module" in run.output


def test_teardown_error_after_exitfirst_belongs_to_the_last_test(project):
    project.write("""
        import pytest
        @pytest.fixture(scope="module")
        def server(): yield; raise OSError("still listening")
        def test_1(server): assert False
        def test_2(server): pass
    """)
    run = project.run("--native-crash-scope=module", "-x")
    assert run.totals == {"failed": 1, "error": 1}
    assert "ERROR test_it.py::test_1 - OSError: still listening" in run.output


def test_teardown_error_of_a_child_whose_next_test_never_comes(project):
    project.write("def pytest_runtest_logfinish(): raise KeyboardInterrupt", "conftest.py").write("""
        import pytest
        @pytest.fixture(scope="module")
        def server(): yield; raise OSError("still listening")
        def test_1(server): pass
        def test_2(server): pass
    """)
    assert "still listening" in project.run("--native-crash-scope=module").failure("teardown").text
