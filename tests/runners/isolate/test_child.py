"""Following a child through its turns, as a state machine: with a scripted watcher, and without a process."""

import signal

import pytest

from pytest_nativecrash.process.cancel import Cancellation
from pytest_nativecrash.process.channel import NextTurn, Question
from pytest_nativecrash.process.journal import Began, Logged, post_event
from pytest_nativecrash.process.shared_state import SharedState
from pytest_nativecrash.process.spec import Isolation, Turn
from pytest_nativecrash.process.status import Stage
from pytest_nativecrash.runners.isolate.child import Child

C = Turn("c", Isolation(), None)
B = Turn("b", Isolation(), "c")
A = Turn("a", Isolation(), "b", ahead=(B, C))


class Asking(Question):
    def __init__(self):
        self.request, self.answers = NextTurn(), []

    def reply(self, answer=None):
        self.answers.append(answer)


class ScriptedLauncher:
    """Each step holds the events that the child writes during one wait, and what that wait returns."""

    def __init__(self, shared):
        self.shared, self.cancellation = shared, Cancellation()

    def child(self, *steps):
        self.steps = list(steps)
        return Child(self, self.cancellation, None, A, 0)

    def watch(self, process, until):
        events, result = self.steps.pop(0)
        for event in events:
            post_event(self.shared, event)
        return result


@pytest.fixture
def launcher(tmp_path):
    shared = SharedState.create(str(tmp_path))
    yield ScriptedLauncher(shared)
    shared.remove()


def events_of(nodeid):
    return [Began(nodeid, True), Logged(nodeid)]


def test_tests_before_a_death_are_returned_one_by_one_and_without_it(launcher):
    child = launcher.child(([*events_of("a"), *events_of("b"), Began("c", True)], -11))
    assert (child.wait_for_test(), child.taken_turn) == ((events_of("a"), None), B)
    assert (child.wait_for_test(), child.taken_turn) == ((events_of("b"), None), C)
    assert (child.wait_for_test(), child.promised) == (([Began("c", True)], -11), None)


def test_test_is_over_only_once_the_next_has_begun(launcher):
    child = launcher.child((events_of("a"), None), ([Logged("late")], None), ([Began("b", True)], None))
    assert child.wait_for_test() == ([*events_of("a"), Logged("late")], None)


def test_child_that_asks_is_answered_only_when_its_tests_are_reported(launcher):
    question = Asking()
    child = launcher.child(([*events_of("a"), *events_of("b")], question), (events_of("c"), 0))
    child.wait_for_test()
    assert (child.wait_for_test(), child.taken_turn, question.answers) == ((events_of("b"), None), None, [])
    child.give(C)
    assert (child.wait_for_test(), question.answers) == ((events_of("c"), 0), [C])


def test_recall_of_a_child_that_is_ahead_interrupts_it_and_keeps_its_events(launcher):
    question = Asking()
    child = launcher.child(([*events_of("a"), Began("b", True)], None), ([Logged("b")], question), ([], 0))
    child.wait_for_test()
    assert child.recall() == (events_of("b"), 0)
    assert (question.answers, launcher.shared.watcher.recalls) == ([None], True)
    assert launcher.cancellation.signal == signal.SIGINT


def test_recall_of_a_waiting_child_interrupts_nothing(launcher):
    child = launcher.child((events_of("a"), Asking()), ([], 0))
    child.wait_for_test()
    assert (child.recall(), launcher.cancellation.signal) == (([], 0), None)


def test_child_that_has_left_while_it_waited_still_counts_as_finished(launcher):
    child = launcher.child((events_of("a"), Asking()))
    launcher.shared.progress.stage = Stage.LEFT
    child.wait_for_test()
    assert launcher.shared.progress.has_finished
