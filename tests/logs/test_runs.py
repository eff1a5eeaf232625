"""Dumps in the output of a pytest run, which may or may not have ended it. The text is model-written."""

import pytest

from .support import crash, crashes, names

IN_A_TEST = """ (most recent call first):
  File "test_a.py", line 3 in test_b
  File "/env/_pytest/python.py", line 1 in pytest_pyfunc_call
"""
TIMEOUT = f"Timeout (0:00:30)!\nThread 0x01{IN_A_TEST}"
VIOLATION = f"Windows fatal exception: access violation\n\nCurrent thread 0x01{IN_A_TEST}"
SEGFAULT = f"Fatal Python error: Segmentation fault\n\nCurrent thread 0x01{IN_A_TEST}"
PASSED = "==== 2 passed, 1 warning in 3.20s ====\n"
FAILED = "==== 1 failed, 1 passed in 3.20s ====\n"

CASES = {
    "the log ends": (TIMEOUT, True),
    "the slow test passes": (TIMEOUT + ".\n" * 1000 + PASSED, False),
    "the slow test fails": (TIMEOUT + FAILED, False),
    "the exception is handled": (VIOLATION + FAILED, False),
    "the result follows at once": (VIOLATION + "PASSED  [ 50%]\n", False),
    "another run passes": (VIOLATION + "==== test session starts ====\n" + PASSED, True),
    "a program of the test dies": (VIOLATION.replace("_pytest", "app") + FAILED, True),
    "an xdist worker dies": (VIOLATION + "[gw0] node down: Not properly terminated\n" + FAILED, True),
    "a signal is never survived": (SEGFAULT + PASSED, True),
}


@pytest.mark.parametrize("case", CASES)
def test_whether_the_dump_ended_the_process(case):
    text, fatal = CASES[case]
    assert crash(text).fatal is fatal


def test_pytest_timeout_blames_the_main_thread():
    found = crash("""
        ++++++++++ Timeout ++++++++++
        ~~~~~~~~~~ Stack of MainThread (140) ~~~~~~~~~~
          File "test_a.py", line 3, in test_b
            drain()
          File "grid.py", line 9, in drain
            queue.get()
        ~~~~~~~~~~ Stack of Thread-1 (141) ~~~~~~~~~~
          File "grid.py", line 20, in poll
        ++++++++++ Timeout ++++++++++
    """)
    assert (found.kind, names(found)) == ("timeout", ["drain", "test_b"])


def test_pytest_forked():
    found = crash(f"____ test_b ____\ntest_a.py:3: running the test CRASHED with signal 8\n{FAILED}")
    assert (found.signal, found.nodeid, found.fatal) == ("SIGFPE", "test_b", True)


@pytest.mark.parametrize("progress", ["collecting ... ", "tests/test_a.py ..F", "tests/test_a.py::test_b[a b] ", "..."])
def test_last_words_on_the_progress_line(progress):
    words = "QWidget: Must construct a QApplication before a QWidget"
    assert crash(f"{progress}{words}\nFatal Python error: Aborted").message == words


def test_collector_at_work_points_to_reference_counts():
    collecting = SEGFAULT.replace("first):\n", "first):\n  Garbage-collecting\n")
    advised = ["reference-count" in {advice.id for advice in found.advice} for found in crashes(collecting + SEGFAULT)]
    assert advised == [True, False]


def test_parents_traceback_is_no_part_of_a_childs_dump():
    found = crash(f'{SEGFAULT}Traceback (most recent call last):\n  File "parent.py", line 1, in <module>\n')
    assert names(found) == ["test_b", "pytest_pyfunc_call"]


@pytest.mark.parametrize(
    "line", ["a.py::test_b[{}] PASSED [ 5%]", "[gw0] PASSED a.py::test_b[{}]", "___ test_b[{}] ___"]
)
def test_parameters_of_a_test_are_no_crash(line):
    assert crashes(line.format("Fatal Python error: Aborted")) == []


def test_crash_after_a_tests_parameters():
    assert crash("a.py::test_b[x] Fatal Python error: Aborted").signal == "SIGABRT"
