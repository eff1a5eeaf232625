"""A report that cannot be written costs no other report, and the run is not green."""

import pytest

from ..support import GUARD

BLOCKS = "os.path.exists('crashes.json') and os.remove('crashes.json'); os.mkdir('crashes.json')"


@pytest.mark.parametrize(
    ("test", "outcomes"),
    [
        (BLOCKS, {"test_it": "passed"}),
        (f"{BLOCKS}; lib.aborts()", {"test_it": "failure"}),
        (
            "atexit.register(lambda: (os.remove('crashes.json'), lib.aborts()))",
            {"test_it": "passed", "shutdown": "error"},
        ),
    ],
    ids=["no crash", "crash", "crash at shutdown"],
)
def test_json_report_that_cannot_be_written(project, test, outcomes):
    project.write(f"import atexit, os\nfrom faults import lib\ndef test_it(): {test}")
    run = project.run(GUARD, env={"GITHUB_ACTIONS": "true"})
    assert (run.outcomes, run.status) == (outcomes, 1)
    assert "could not write the JSON report" in run.output
    assert ("::error" in run.output) == ("aborts" in test)


@pytest.mark.parametrize("crash", ["lib.aborts()", "atexit.register(lib.aborts)"], ids=["crash", "crash at shutdown"])
def test_junit_report_that_cannot_be_written(project, crash):
    test = f"os.remove('junit.xml'); os.mkdir('junit.xml'); {crash}"
    run = project.write(f"import atexit, os\nfrom faults import lib\ndef test_it(): {test}").run(GUARD)
    assert run.status != 0
    assert "abort" in [crash.kind for crash in run.crashes]
