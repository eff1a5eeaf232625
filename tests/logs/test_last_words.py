"""The line before an abort, and what a handler's own exit adds after a signal."""

import pytest

from pytest_nativecrash.logs import read_traces

from .support import crash, crashes


@pytest.mark.parametrize(
    "line",
    [
        "QPixmap: Must construct a QGuiApplication before a QPixmap",
        "grid::resize(): the grid is frozen",
        "[grid] fatal: no such tile",
        "Cannot mix incompatible library versions",
        "ValueError: raised in a slot",
    ],
)
@pytest.mark.parametrize("ending", ["Aborted", "zsh: abort  python a.py", "Fatal Python error: Aborted"])
def test_complaint_is_the_message(line, ending):
    assert crash(f"step 1\n{line}\n{ending}").message == line


@pytest.mark.parametrize(
    "line",
    [
        "closing the window",
        "Epoch: 3 of 10 done",
        "validation error: 0.31",
        "INFO could not find a cache, building one",
        "a.py:3: UserWarning: invalid value",
        "tests/test_a.py::test_error",
        "3 failed, 2 passed in 0.31s",
        "user@host:~$ python fail.py --error",
    ],
)
def test_other_output_is_not(line):
    assert crash(f"{line}\nAborted (core dumped)").message is None


def test_complaint_does_not_explain_a_fault():
    assert crash("fatal: no such tile\nSegmentation fault").message is None


@pytest.mark.parametrize(
    ("line", "ending", "is_cause"),
    [
        ("grid-ERROR: cannot open the display", "Trace/breakpoint trap (core dumped)", True),
        ("Fatal error: Index out of range", "Illegal instruction (core dumped)", True),
        ("could not find a cache", "Illegal instruction (core dumped)", False),
    ],
)
def test_complaint_before_a_trap(line, ending, is_cause):
    assert crash(f"{line}\n{ending}").message == (line if is_cause else None)


def test_complaint_above_a_bare_stack():
    found = crash("Grid ERROR: no such tile\nBacktrace:\n[0x7f0000001000] grid::load()\n[0x7f0000002000] main\nAborted")
    assert (found.message, found.culprit.function) == ("Grid ERROR: no such tile", "grid::load()")


def test_launchers_own_words_are_not_the_programs():
    assert crash("ERROR: job failed\nProcess completed with exit code 134.").message is None


def test_assertion_in_a_librarys_own_words():
    assert crash("grid.c(7): ASSERT n > 0\nAborted").kind == "check-failed"


def test_live_output_is_left_to_the_analysis():
    (evidence,) = read_traces(["fatal: no such tile", "Aborted"])
    assert evidence.message is None


AFTERMATHS = [
    "terminate called without an active exception",
    "corrupted size vs. prev_size",
    "terminate called after throwing an instance of 'std::system_error'\n  what():  Invalid argument",
]


@pytest.mark.parametrize("words", AFTERMATHS)
def test_abort_inside_a_handlers_exit_is_the_same_crash(words):
    found = crashes(f"Segmentation fault: 11\n\n{words}\nFatal Python error: Aborted\nAborted\nexited with code 134")
    assert [(record.kind, record.message) for record in found] == [("segfault", None)]


def test_what_the_exit_printed_is_kept_in_a_note():
    assert crash(f"Segmentation fault: 11\n{AFTERMATHS[0]}").notes[0].endswith(AFTERMATHS[0])
