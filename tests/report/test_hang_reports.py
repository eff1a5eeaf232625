"""A hang's report leads with what explains it, and leaves out the threads that only wait for work."""

import pytest

from pytest_nativecrash import Crash, Frame, Thread
from pytest_nativecrash.analysis.hangs import is_idle
from pytest_nativecrash.report.text import plain

from ..support import ISOLATE


def test_the_advice_for_a_forked_worker_comes_before_any_stack(new_project, build):
    project = new_project(build("-g", "-fopenmp", source="team.cpp")).write("""
        import concurrent.futures, multiprocessing
        from faults import lib
        def work(_): lib.team_size()
        def test_it():
            lib.team_size()
            threads = concurrent.futures.ThreadPoolExecutor(1)
            threads.submit(int).result()
            multiprocessing.get_context("fork").Pool(2).map(work, [1])
    """)
    run = project.run(ISOLATE, "--native-crash-timeout=4")
    for text in (run.failure("test_it").text, run.output):
        assert text.count("OpenMP waits for threads") == 1
        assert text.index("OpenMP waits for threads") < text.index("Stuck thread")
        assert "6 other threads" in text


def test_a_killed_process_has_its_size():
    assert "300 MiB resident" in plain(Crash("killed", signal="SIGKILL", resident_bytes=300 << 20))


def python_thread(*places):
    frames = (Frame("python", function, f"/usr/lib/python3.12/{file}") for file, function in places)
    return Thread(1, frames=tuple(frames), state="waiting")


@pytest.mark.parametrize(
    ("innermost", "idle"),
    [
        (("multiprocessing/queues.py", "get"), True),
        (("multiprocessing/connection.py", "_send"), False),
        (("subprocess.py", "wait"), False),
    ],
)
def test_a_pools_worker_is_idle_only_while_it_waits_for_work(innermost, idle):
    assert is_idle(python_thread(innermost, ("multiprocessing/pool.py", "worker"))) is idle
