"""The watcher and the cancellation as state machines: with a scripted clock, and without a process."""

import signal
from types import SimpleNamespace

import pytest

from pytest_nativecrash.process.cancel import Cancellation
from pytest_nativecrash.process.channel import Join, NextTurn, ReadSubprocesses
from pytest_nativecrash.process.shared_state import SharedState
from pytest_nativecrash.process.status import Phase, Stage
from pytest_nativecrash.process.watcher import Watcher

CHILD = 100


class World:
    """Plays the child, the channel and the system's monitor. Time passes only while the watcher waits."""

    pid, grace_seconds = CHILD, 0

    def __init__(self, shared):
        self.shared, self.progress = shared, shared.progress
        self.now, self.returncode, self.has_subprocesses = 0.0, None, False
        self.watched, self.questions, self.script, self.happened = {}, [], [], []
        self.cancellation = Cancellation(clock=lambda: self.now)
        self.progress.begin_test("test_it.py::test_it", Stage.WORKING)
        self.progress.enter(Phase.CALL)

    def at(self, second, action, *arguments):
        self.script.append((second, action, arguments))

    def watch(self, exit_at=60, **options):
        self.at(exit_at, setattr, self, "returncode", 0)
        return Watcher(self, self, self.cancellation, lambda: self.now).watch(self, self.shared, **options)

    def ask(self, request):
        self.questions.append(SimpleNamespace(request=request, reply=lambda *_: self.note("replied", request)))

    def note(self, *what):
        self.happened.append((self.now, *what))

    def wait(self, descriptors, seconds):
        self.now += seconds
        for step in [step for step in self.script if step[0] <= self.now]:
            self.script.remove(step)
            step[1](*step[2])

    def poll(self):
        return self.returncode

    def kill(self):
        self.returncode = -9

    def next_question(self):
        return self.questions.pop(0) if self.questions else None

    def send(self, pid, number):
        self.note("sent", number)

    def end_stuck(self, watched, known):
        watched.observed = True
        self.note(known.kind, known.message, *known.notes)
        self.kill()

    def read_subprocesses(self, watched, known):
        self.note("read subprocesses")

    def has_own_subprocesses(self, watched):
        return self.has_subprocesses

    def __getattr__(self, name):
        return lambda *_: None


@pytest.fixture
def world(tmp_path):
    shared = SharedState.create(str(tmp_path))
    yield World(shared)
    shared.remove()


def set_limit(world, seconds):
    world.progress.started, world.progress.limit = world.now, seconds


def test_child_within_its_limit_is_left_alone(world):
    set_limit(world, 10)
    world.at(9, set_limit, world, 10)
    assert (world.watch(exit_at=18), world.happened) == (0, [])


def test_child_past_its_limit_is_ended_at_the_next_tick(world):
    set_limit(world, 10)
    assert (world.watch(), world.happened) == (-9, [(10.25, "timeout", "still running after 10 s")])


def test_time_spent_reading_subprocesses_is_not_the_tests(world):
    set_limit(world, 10)
    world.at(1, lambda: world.watched[CHILD].excuse(5))
    world.watch()
    assert world.happened[0][:2] == (15.25, "timeout")


def test_limit_of_another_plugin_is_kept_between_ticks_and_named(world):
    world.progress.borrowed_due, world.progress.borrowed_seconds, world.progress.borrowed_from = 3.1, 3, b"other"
    world.watch()
    ((moment, *report),) = world.happened
    assert 3.1 <= moment <= 3.35
    assert report == ["timeout", "still running after 3 s", "The limit is that of other."]


def test_child_is_killed_unread_when_the_caller_gives_up(world):
    assert (world.watch(give_up_at=2), world.now, world.happened) == (-9, 2.25, [])


def test_ctrl_c_is_passed_on_once_and_a_child_that_ignores_it_is_ended(world):
    world.at(1, world.cancellation.receive, signal.SIGINT, None)
    world.watch()
    assert [event[:2] for event in world.happened] == [(2.25, "sent"), (4.25, "killed")]


def test_child_that_is_winding_up_has_all_the_time_until_a_second_ctrl_c(world):
    world.at(1, world.cancellation.receive, signal.SIGINT, None)
    world.at(1, setattr, world.progress, "interrupted", True)
    world.at(30, world.cancellation.receive, signal.SIGINT, None)
    world.watch()
    assert [event[:2] for event in world.happened] == [(30, "killed")]


def test_ctrl_c_at_a_debuggers_prompt_ends_nothing(world):
    world.progress.interactive = True
    world.at(1, world.cancellation.receive, signal.SIGINT, None)
    assert (world.watch(), world.happened, world.cancellation.signal) == (0, [], None)


@pytest.mark.parametrize(
    ("is_a_watcher", "has_subprocesses", "first"),
    [
        (False, False, ("sent", signal.SIGINT)),
        (True, False, ("sent", signal.SIGTERM)),
        (False, True, ("killed", "the run was cancelled by SIGTERM")),
    ],
)
def test_sigterm_is_acted_on_at_once(world, is_a_watcher, has_subprocesses, first):
    world.progress.delegated, world.has_subprocesses = is_a_watcher, has_subprocesses
    world.at(1, world.cancellation.receive, signal.SIGTERM, None)
    world.watch()
    assert world.happened[0] == (1, *first)


def test_question_for_the_next_turn_goes_to_the_caller_and_the_child_stays_watched(world):
    world.at(1, world.ask, NextTurn())
    assert world.watch().request == NextTurn()
    assert (list(world.watched), world.happened) == ([CHILD], [])


def test_child_that_has_crashed_meanwhile_gets_no_turn(world):
    world.at(1, world.ask, NextTurn())
    world.at(1, lambda: setattr(world.watched[CHILD], "observed", True))
    assert (world.watch(exit_at=2), world.happened) == (0, [(1, "replied", NextTurn())])


def test_subprocesses_are_read_before_the_reply(world):
    world.at(1, world.ask, ReadSubprocesses(CHILD))
    world.watch()
    assert [event[1] for event in world.happened] == ["read subprocesses", "replied"]


def test_worker_of_a_fork_server_takes_its_place_and_an_xdist_worker_is_added(world, tmp_path):
    other, seen = SharedState.create(str(tmp_path)), []
    world.at(1, world.ask, Join(101, world.shared.address))
    world.at(1, world.ask, Join(102, other.address))
    world.at(2, lambda: seen.extend(world.watched))
    world.watch()
    other.remove()
    assert (seen, world.watched) == ([101, 102], {})
