"""What the guard does when a child has ended, without a process."""

import itertools
import signal

import pytest

from pytest_nativecrash import Crash
from pytest_nativecrash.process.journal import Death
from pytest_nativecrash.process.spec import ChildSpec
from pytest_nativecrash.process.status import Progress, Stage
from pytest_nativecrash.runners.guard.supervisor import Done, GiveUp, Restart, next_step

FIRST = ChildSpec("guard", None, None)
RESTARTED = FIRST._replace(restarted_from=1.0)
REPORTING = RESTARTED._replace(stop_reason="a crash outside any test")
IN_TEST, IN_FILE, IN_SESSION, AT_START, AT_EXIT = DEATHS = [
    Death(Crash("abort", nodeid, phase))
    for nodeid, phase in [("t.py::t", "call"), ("t.py", "collect"), (None, None), (None, "startup"), (None, "exit")]
]


def step(death, stage, spec=FIRST, cancelled_by=None):
    """Give the step's type too, since named tuples of different types can be equal."""
    found = next_step(death, Progress(stage=stage), spec, cancelled_by)
    return type(found), *found


@pytest.mark.parametrize(
    ("situation", "expected"),
    [
        ((None, Stage.FINISHED), (Done,)),
        ((None, Stage.GAVE_UP), (Done,)),
        ((None, Stage.FINISHED, RESTARTED, signal.SIGINT), (Done,)),
        ((None, Stage.GAVE_UP, RESTARTED), (GiveUp, "pytest could not start again after a crash")),
        ((None, Stage.GAVE_UP, RESTARTED, signal.SIGINT), (GiveUp, "cancelled by SIGINT")),
        ((None, Stage.RETIRED), (Restart, None)),
        ((None, Stage.RETIRED, FIRST, signal.SIGINT), (Restart, "cancelled by SIGINT")),
        ((IN_TEST, Stage.WORKING), (Restart, None)),
        ((IN_TEST, Stage.IDLE, RESTARTED), (Restart, None)),
        ((IN_FILE, Stage.WORKING), (Restart, None)),
        ((IN_TEST, Stage.WORKING, FIRST, signal.SIGTERM), (Restart, "cancelled by SIGTERM")),
        ((IN_TEST, Stage.REENACTING, RESTARTED), (Restart, "a crash outside any test")),
        ((IN_SESSION, Stage.WORKING), (Restart, "a crash outside any test")),
        ((AT_START, Stage.WORKING), (GiveUp, None)),
        ((AT_EXIT, Stage.IDLE), (Restart, "a crash while the session was finishing")),
        ((AT_EXIT, Stage.REPORTED), (GiveUp, None)),
        ((AT_EXIT, Stage.FINISHED, FIRST, signal.SIGINT), (GiveUp, None)),
    ],
)
def test_next_step(situation, expected):
    assert step(*situation) == expected


def test_no_death_goes_unreported_and_no_run_restarts_for_ever():
    for death, stage, cancelled_by in itertools.product(DEATHS, Stage, (None, signal.SIGINT)):
        assert all(step(death, stage, spec, cancelled_by)[0] is not Done for spec in (FIRST, RESTARTED))
        assert step(death, stage, REPORTING, cancelled_by)[0] is GiveUp
