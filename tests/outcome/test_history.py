"""The journal's events sorted into what is done and what is owed, without a process."""

import pytest

from pytest_nativecrash import Crash
from pytest_nativecrash.outcome.history import History, as_journaled, what_came_before
from pytest_nativecrash.process.journal import Began, Death, Died, Imported, Logged, Planned, Resumed, WorkerDied

A, B = "test_it.py::test_a", "test_it.py::test_b"


def logged(nodeid, when, outcome="passed", **fields):
    return Logged({"nodeid": nodeid, "when": when, "outcome": outcome, **fields})


def whole(nodeid):
    return [Began(nodeid, True), *(logged(nodeid, when) for when in ("setup", "call", "teardown"))]


def death(nodeid, phase, *logged, attempt=1):
    return Death(Crash("segfault", nodeid, phase), logged=frozenset(logged), attempt=attempt)


def test_a_death_is_owed_until_a_report_carries_it():
    dead = death(A, "call", "setup")
    history = History([Planned([A, B], {}), Began(A, True), logged(A, "setup"), Died(dead)])
    assert (history.pending, history.tests_left) == (dead, 1)
    history.add(Resumed())
    history.add(logged(A, "call", "failed"))
    assert history.pending == dead
    history.add(logged(A, "call", "failed", native_crashes=[{}]))
    assert (history.pending, history.tests_left) == (None, 1)


def test_a_death_is_not_owed_once_the_next_test_has_begun():
    assert History([Began(A, True), Died(death(A, "call")), Began(B, True)]).pending is None


def test_a_second_death_does_not_displace_the_one_that_is_owed():
    first, second = death(A, "call"), death(A, "teardown")
    history = History([Began(A, True), Died(first), Resumed(), Died(second)])
    assert (history.pending, history.other_deaths) == (first, [second])


def test_deaths_outside_tests_are_sorted_by_their_moment():
    in_file, in_no_file, at_exit = death("test_it.py", "collect"), death(None, "collect"), death(None, "exit")
    history = History(map(Died, (in_file, in_no_file, at_exit)))
    assert history.collection_deaths == {"test_it.py": in_file}
    assert (history.pending, history.other_deaths) == (None, [in_no_file, at_exit])


def test_a_workers_death_is_left_to_the_controller():
    history = History([WorkerDied(death(A, "call"))])
    assert (history.pending, history.other_deaths, history.results) == (None, [], [])


def test_a_death_after_the_last_report_takes_that_report_back():
    history = History([*whole(A), Died(death(A, "teardown", "setup", "call", "teardown"))])
    assert [event.report["when"] for event in history.results] == ["setup", "call"]
    assert history.pending.logged == {"setup", "call"}


@pytest.mark.parametrize(
    ("events", "in_status", "expected"),
    [
        ([*whole(A), Began(B, True)], death(A, "teardown", "setup", "call", "teardown"), death(B, "setup")),
        ([Began(A, True)], death(None, None), death(A, "setup")),
        (whole(A)[:2], death(A, "setup"), death(A, "call", "setup")),
        ([Began(A, True), logged(A, "setup", "failed")], death(A, "setup"), death(A, "teardown", "setup")),
        (whole(A)[:3], death(A, "call", "setup"), death(A, "teardown", "setup", "call")),
        (whole(A), death(A, "setup", attempt=2), death(A, "setup", attempt=2)),
        (whole(A), death(None, "exit"), death(None, "exit")),
        ([*whole(A), Resumed()], death(A, "setup"), death(A, "setup")),
    ],
    ids=["next test", "first test", "setup", "failed setup", "call", "rerun", "shutdown", "resumed"],
)
def test_the_journal_corrects_a_status_that_lags_behind_it(events, in_status, expected):
    assert as_journaled(in_status, events) == expected


def test_earlier_tests_are_those_that_ran_in_the_process():
    events = [Imported("test_it.py"), Resumed(), Began("isolated", False), *whole(A), Began(B, True)]
    assert what_came_before(events, in_test=True) == ((A,), ("test_it.py",))
    assert what_came_before(events, in_test=False)[0] == (A, B)
