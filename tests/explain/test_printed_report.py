"""Reports of this plugin in shapes that no sample gives: a hang's, and an earlier release's."""

from pytest_nativecrash.explain.logs import read_log

DEADLOCK = """\
Deadlock: 2 threads wait for each other's mutex (still running after 60 s)
Time ran out, with the thread waiting.

Thread 81 (the test) waits for a mutex that thread 82 holds
> grid::update   store.cpp:88   libgrid.so+0x1148

Thread 82 waits for a mutex that thread 81 holds
> grid::compact   store.cpp:131   libgrid.so+0x1190

Signature: timeout | grid::update
"""


def read(text):
    (crash,) = read_log([text])
    return crash


def test_deadlock_blames_the_tests_thread():
    assert read(DEADLOCK).culprit.function == "grid::update"


def test_deadlock_keeps_its_message():
    assert read(DEADLOCK).message == "still running after 60 s"


def test_timeout_at_a_python_line():
    assert read("Timeout at test_a.py:2: after 5 s\nTime ran out.\n\nSignature: timeout\n").message == "after 5 s"


def test_message_that_the_first_release_printed_twice():
    text = "SIGABRT: no  tile\nThe process aborted.\n  no  tile\n  at all\n\nSignature: abort\n"
    assert read(text.replace("no  tile", "no tile", 1)).message == "no  tile\nat all"


def test_panic_in_the_words_of_earlier_releases():
    assert read("Panic: no tile\nRust panic.\n\nSignature: panic\n").message == "no tile"
