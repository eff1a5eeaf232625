"""Who waits for whom when time runs out."""

import pytest

from ....support import FREE_THREADED, ISOLATE, by_id

has_gil = pytest.mark.skipif(FREE_THREADED, reason="needs a GIL")
GIL_DEADLOCK = "Deadlock: 2 threads wait for each other, one of them for the GIL ("
HANGS = """
    import ctypes, sys, threading, time
    from faults import lib, with_gil
    def test_crossed(): lib.crossed()
    def test_join(): lib.joins_while_holding()
    def test_gil():
        holding = threading.Event()
        def inside(): holding.set(); time.sleep(0.7)
        callback = ctypes.CFUNCTYPE(None)(inside)
        threading.Thread(target=lib.calls_back_while_holding, args=(callback,)).start()
        holding.wait()
        with_gil.counts_stock()
    def test_left_locked(): lib.left_locked()
    def test_limit(): lib.waits_with_a_limit()
    def test_pool(): lib.joins_a_pool()
    def test_spin(): lib.spins()
    def test_python_lock(): threading.Event().wait()
    def test_gil_between_waits():
        # With no interval and no timer slack, the thread that wants the GIL is hardly ever asleep.
        sys.setswitchinterval(1e-6); ctypes.CDLL(None).prctl(29, 1, 0, 0, 0)
        test_gil()
"""


@pytest.fixture(scope="module")
def run(build, new_project):
    project = new_project(build("-g", "-O1", source="waits.cpp"))
    return project.write(HANGS).run(ISOLATE, "--native-crash-timeout=1.5")


@pytest.mark.parametrize(
    ("test", "start"),
    [
        ("test_crossed", "Deadlock: 2 threads wait for each other's mutex ("),
        ("test_join", "Deadlock: 2 threads wait for each other ("),
        pytest.param("test_gil", GIL_DEADLOCK, marks=has_gil),
        pytest.param("test_gil_between_waits", GIL_DEADLOCK, marks=has_gil),
        ("test_left_locked", "Timeout in depot::count_stock"),
        ("test_limit", "Timeout in waits_with_a_limit"),
        ("test_pool", "Timeout in joins_a_pool"),
        ("test_spin", "Timeout in spins"),
        ("test_python_lock", "Timeout at test_it.py:16:"),
    ],
)
def test_headline(run, test, start):
    assert run.failure(test).message.startswith(start)


def test_each_thread_of_a_deadlock_names_the_other(run):
    first, second = run.crash("test_crossed").threads
    assert (first.waits_for, second.waits_for) == (second.id, first.id)


@pytest.mark.parametrize(
    ("test", "text"),
    [
        ("test_crossed", "> depot::ship"),
        ("test_join", "to end\n"),
        pytest.param("test_gil", "waits for the GIL, which thread", marks=has_gil),
        ("test_left_locked", "which has ended or is in another process"),
        ("test_pool", "and 16 more, waiting"),
    ],
)
def test_text(run, test, text):
    assert text in run.failure(test).text


@pytest.mark.parametrize(
    ("test", "state"), [("test_spin", "running"), ("test_limit", "waiting"), ("test_python_lock", "waiting")]
)
def test_a_thread_that_waits_for_no_other(run, test, state):
    (thread,) = run.crash(test).threads
    assert (thread.state, thread.waits_for) == (state, None)


def test_equal_stacks_stand_once(run):
    assert run.failure("test_pool").text.count("depot::idle") == 1


def test_a_fork_that_waits_for_its_parents_openmp_team(build, new_project):
    project = new_project(build("-g", "-fopenmp", source="team.cpp"))
    run = project.write("""
        import pytest
        from faults import lib
        lib.team_size()
        @pytest.mark.isolate(start="fork", timeout=1.5)
        def test_it(): lib.team_size()
    """).run()
    assert by_id(run.crash().advice)["fork-unsafe"].text.startswith("OpenMP waits for threads")
