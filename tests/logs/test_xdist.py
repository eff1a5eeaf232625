"""Workers that die under plain xdist, which names their tests only at the end of the run."""

import pytest

from tests.support import GUARD

from .support import crash, crashes

TESTS = """
    import os
    def test_fine(): pass
    def test_read(): os.kill(os.getpid(), 11)
    def test_exit(): os._exit(3)
    def test_abort(): os.abort()
"""
DUMP = """Fatal Python error: Segmentation fault

Current thread 0x01 (most recent call first):
  File "/src/test_a.py", line 3 in {}
  File "/env/_pytest/python.py", line 1 in pytest_pyfunc_call
  File "/env/xdist/remote.py", line 1 in run_one_test
"""
DOWN = "..[gw{}] node down: Not properly terminated\n"
NAMED = "worker 'gw{}' crashed while running 'test_a.py::{}'\n"


def kinds(text):
    return {record.nodeid.partition("::")[2]: record.kind for record in crashes(text)}


def test_real_run(project):
    run = project.write(TESTS).run("-p", "xdist", "-n1", json=False)
    assert kinds(run.output) == {"test_read": "segfault", "test_exit": "unknown", "test_abort": "abort"}


def test_real_run_under_this_plugin_counts_each_crash_once(project):
    run = project.write(TESTS).run("-p", "xdist", "-n1", GUARD)
    assert sorted(record.kind for record in crashes(run.output)) == ["abort", "exit", "segfault"]


def test_name_comes_long_after_the_dump():
    assert kinds(DUMP.format("test_b") + DOWN.format(0) + "PASSED\n" * 5000 + NAMED.format(0, "test_b")) == {
        "test_b": "segfault"
    }


@pytest.mark.parametrize("order", [1, -1])
def test_another_worker_goes_down_first(order):
    named = [NAMED.format(0, "test_quiet"), NAMED.format(1, "test_b[x]")][::order]
    text = DUMP.format("test_b") + DOWN.format(0) + DOWN.format(1) + "".join(named)
    assert kinds(text) == {"test_b[x]": "segfault", "test_quiet": "unknown"}


def test_dump_of_another_test_is_not_taken():
    found = crashes(DUMP.format("test_b") + NAMED.format(0, "test_c"))
    assert [record.nodeid for record in found] == [None, "test_a.py::test_c"]


def test_summary_line_alone():
    assert crash("FAILED a.py::test_b - worker 'gw1' crashed while runnin...").nodeid == "a.py::test_b"


def test_name_with_a_quote():
    assert crash("""worker 'gw1' crashed while running "a.py::test_b[it's]\"""").nodeid == "a.py::test_b[it's]"


def test_worker_that_is_never_named():
    assert crash(DOWN.format(0)).kind == "unknown"


def test_progress_of_other_workers_inside_the_dump():
    assert crash(DUMP.format("test_b").replace('  File "/src', '..s  File "/src')).frames[0].function == "test_b"
