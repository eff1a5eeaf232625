"""A worker or the controller dies between two tests, or between two reports."""

import pytest

from ...support import GUARD, XDIST

FOUR = "import pytest\n@pytest.mark.parametrize('n', range(4))\ndef test_it(n): pass"
NAMES = [f"test_it[{n}]" for n in range(4)]


def crashing_once(hook, condition, order):
    return f"""
        import os, pytest
        from faults import lib
        IN_WORKER = "PYTEST_XDIST_WORKER" in os.environ
        @pytest.hookimpl({order}=True)
        def pytest_runtest_{hook}:
            if {condition} and not os.path.exists("crashed"):
                open("crashed", "w").close()
                lib.aborts()
    """


def test_controller_counts_the_tests_that_did_not_run(project):
    condition = "not IN_WORKER and report.when == 'call'"
    project.write(crashing_once("logreport(report)", condition, "trylast"), "conftest.py")
    run = project.write(FOUR).run(GUARD, *XDIST)
    assert "tests not run: 3" in run.failure("not-run").message
    assert sum(name in NAMES for name in run.outcomes) == 1
    assert run.crash().phase is None


@pytest.mark.parametrize("dist", ["load", "loadfile"])
@pytest.mark.parametrize("order", ["tryfirst", "trylast"])
@pytest.mark.parametrize(
    ("hook", "condition"),
    [
        *(
            ("logreport(report)", f"report.when == {when!r} and '[1]' in report.nodeid")
            for when in ("call", "teardown")
        ),
        ("logfinish(nodeid)", "'[1]' in nodeid"),
    ],
    ids=["call", "teardown", "logfinish"],
)
def test_worker_dies_as_it_reports(project, hook, condition, order, dist):
    project.write(crashing_once(hook, f"IN_WORKER and {condition}", order), "conftest.py")
    run = project.write(FOUR).run(GUARD, *XDIST[:2], "-n1", f"--dist={dist}")
    assert sorted(run.outcomes) == NAMES
    assert (run.totals, len(run.crashes)) == ({"passed": 4, "error": 1}, 1)
