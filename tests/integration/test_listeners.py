"""What is said once is not said again after a crash: `native_crash_no_replay`, pytest-sugar and PyCharm."""

import re
import sys

import pexpect
import pytest

from ..support import GUARD, XDIST
from . import reporters

SUITE = """
    import pytest
    from faults import lib
    @pytest.fixture
    def broken(): lib.aborts()
    def test_1(): assert 1 == 2
    def test_2(): lib.aborts()
    def test_3(broken): pass
    def test_4(): pass
"""
SENDER = """
    def pytest_runtest_logfinish(nodeid):
        with open("sent", "a") as file: file.write(nodeid[-1])
"""


@pytest.mark.parametrize(
    ("file", "flags", "names"),
    [
        ("conftest.py", (), "conftest"),
        ("conftest.py", (), "conftest.py"),
        ("cloud/sender.py", ("-p", "cloud.sender"), "cloud"),
        ("sender.py", ("-p", "sender", "-p", "timeout"), "pytest-timeout, sender"),
    ],
)
def test_ways_to_name_a_plugin(project, file, flags, names):
    run = project.write(SUITE).write(SENDER, file).run(GUARD, *flags, "-o", f"native_crash_no_replay={names}")
    assert project.read("sent") == "1234"
    assert "names no plugin" not in run.output


def test_entry_points_name_covers_the_objects_of_its_package(project):
    flags = (*reporters.JSON_REPORT, "-o", "native_crash_no_replay=pytest_jsonreport")
    run = project.write(SUITE).run(GUARD, *flags)
    assert [test["nodeid"][-1] for test in reporters.json_report(run)["tests"]] == ["3", "4"]


@pytest.mark.parametrize("flags", [(), XDIST, ("-Werror",)], ids=["guard", "xdist", "warnings-as-errors"])
def test_unknown_name_is_warned_of_once(project, flags):
    run = project.write(SUITE).run(GUARD, *flags, "-o", "native_crash_no_replay=uplaoder")
    assert "native_crash_no_replay: 'uplaoder' names no plugin" in run.output
    assert run.totals == {"failed": 2, "passed": 1, "error": 1, "warning": 1}


def test_pytests_own_plugins_cannot_be_left_out(project):
    run = project.write(SUITE).run(GUARD, "-o", "native_crash_no_replay=session terminalreporter")
    assert run.totals == {"failed": 2, "passed": 1, "error": 1, "warnings": 2}


def test_collection_errors_are_heard_once(project):
    for name in "ab":
        project.write("from faults import lib\nlib.aborts()", f"test_{name}.py")
    project.write(SUITE).write(
        """
        def pytest_collectreport(report):
            if report.failed: print(report.nodeid, file=open("sent", "a"), flush=True)
        """,
        "conftest.py",
    )
    flags = ("--continue-on-collection-errors", "-o", "native_crash_no_replay=conftest", *reporters.TEAMCITY)
    run = project.run(GUARD, *flags)
    assert project.read("sent").split() == ["test_a.py", "test_b.py"]
    assert run.output.count("##teamcity[testFailed") == 5


def test_what_a_hook_prints_is_not_repeated(project):
    project.write("def pytest_runtest_logfinish(nodeid): print('finished', nodeid[-1])", "conftest.py")
    assert re.findall(r"finished (\d)", project.write(SUITE).run(GUARD).output) == [*"1234"]


@pytest.mark.parametrize("mode", reporters.MODES)
def test_sugar_in_a_terminal(project, mode):
    flags, start = reporters.MODES[mode]
    project.write(SUITE + (f"    pytestmark = pytest.mark.isolate(start={start!r})" if start else ""))
    terminal = project.terminal(*flags, "-p", "sugar")
    terminal.expect(pexpect.EOF, timeout=240)
    terminal.close()
    screen = terminal.before
    assert sorted(re.findall(r"― (?:ERROR at setup of )?test_(\d) ―", screen)) == [*"123"]
    assert "faults.cpp" in screen
    assert screen.count("Test session starts") == 1
    assert screen.count("Results (") == 1
    assert re.findall(r"(\d) (passed|failed|error)\r", screen) == [("1", "passed"), ("2", "failed"), ("1", "error")]
    assert re.findall(r"(\d+)% ", screen)[-1] == "100"


# As PyCharm's runner does: the module is passed as an object, the environment switches it on, and the class
# of its messages is replaced by one that numbers the tests.
IDE_RUNNER = """
    import os, sys, pytest
    from teamcity import messages
    os.environ["TEAMCITY_VERSION"] = "LOCAL"
    started = []
    class Numbered(messages.TeamcityServiceMessages):
        def message(self, kind, **properties):
            if kind == "testStarted": started.append(properties["name"])
            if "name" in properties: properties["nodeId"] = str(started.index(properties["name"]) + 1)
            super().message(kind, **properties)
    messages.TeamcityServiceMessages = Numbered
    from teamcity import pytest_plugin
    class Plugin:
        @staticmethod
        def pytest_configure(config): pass
    sys.exit(pytest.main(sys.argv[1:], [pytest_plugin, Plugin]))
"""


@pytest.mark.parametrize("mode", reporters.MODES)
def test_teamcity_as_pycharm_loads_it(project, mode):
    project.write(SUITE).write(IDE_RUNNER, "runner.py")
    run = reporters.run_in(mode, project, python=(sys.executable, "runner.py"))
    nodes = {}
    for message in reporters.teamcity_messages(run):
        nodes.setdefault(message.get("nodeId"), []).append(message["kind"].removeprefix("test"))
    failed = ["Started", "Failed", "Finished"]
    assert sorted(nodes[number] for number in "1234") == [failed, failed, failed, ["Started", "Finished"]]
    assert run.status == 1
