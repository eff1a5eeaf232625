"""Other plugins report a run with crashes as they report one with exceptions in the same places."""

import os
from operator import itemgetter

import pytest

from . import reporters
from .reporters import MODES, run_in

SUITE = """
    import logging, os, time, unittest, allure, pytest, pytest_html
    from faults import lib
    def die():
        if os.environ["DEATH"] == "exception": raise RuntimeError
        lib.aborts()
    class Shape:
        def __repr__(self): return "Shape()"
    @pytest.fixture
    def bad_setup(): die()
    @pytest.fixture
    def bad_teardown(): yield; die()
    @pytest.fixture
    def annotated(benchmark): yield benchmark; benchmark.extra_info["late"] = True

    @pytest.mark.parametrize("shape", [Shape()])
    def test_1(annotated, json_metadata, extras, shape):
        with allure.step("measure"): annotated.pedantic(int, rounds=3)
        json_metadata["rows"] = 3
        extras.append(pytest_html.extras.url("file:///rows"))
        print("said"); logging.warning("logged")
    def test_2(): assert [1] == [2]
    @allure.feature("grid")
    @pytest.mark.parametrize("rank", [2])
    def test_3(rank): time.sleep(0.2); die()
    def test_4(bad_setup): pass
    def test_5(benchmark, bad_teardown): benchmark.pedantic(int, rounds=4)
    @pytest.mark.xfail(reason="known")
    def test_6(): die()
    class Test7(unittest.TestCase):
        def test_7(self): self.assertEqual("left", "right")
    def test_8(benchmark): benchmark.pedantic(int, rounds=5); raise KeyError
"""
UPLOADER = """
    def send(*words):
        with open("sent", "a") as file: print(*words, file=file)
    class Uploader:
        def pytest_runtest_logstart(self, nodeid): send(nodeid, "start")
        def pytest_runtest_logreport(self, report): send(report.nodeid, report.when, report.outcome)
        def pytest_runtest_logfinish(self, nodeid): send(nodeid, "finish")
    def pytest_configure(config):
        if not hasattr(config, "workerinput"): config.pluginmanager.register(Uploader())
"""
EVERY_REPORTER = (
    *reporters.ALLURE,
    *reporters.BENCHMARK,
    *reporters.HTML,
    *reporters.JSON_REPORT,
    *reporters.REPORT_LOG,
    *reporters.TEAMCITY,
    *("-p", "uploader", "-o", "native_crash_no_replay=uploader"),
)


def run_suite(project, mode, death):
    project.write(SUITE).write(UPLOADER, "uploader.py").write("{}", "allure/stale-result.json")
    return run_in(mode, project, *EVERY_REPORTER, env={"DEATH": death})


@pytest.fixture(scope="module")
def plain(new_project):
    return run_suite(new_project(), "plain", "exception")


@pytest.fixture(scope="module", params=MODES)
def mode(request):
    return request.param


@pytest.fixture(scope="module")
def run(new_project, mode):
    return run_suite(new_project(), mode, "crash")


def allure_view(run):
    kept = ("name", "fullName", "status", "historyId", "parameters")
    return [
        (
            [result.get(key) for key in kept],
            [step["name"] for step in result.get("steps", ())],
            [label for label in result["labels"] if label["name"] != "thread" and label["value"] != "isolate"],
        )
        for result in reporters.allure_results(run)
    ]


def html_view(run):
    rows = reporters.html_tests(run).items()
    return {test: [(row["result"], row["testId"], row["extras"]) for row in of_test] for test, of_test in rows}


def json_view(run):
    return {
        test["nodeid"]: (
            test["outcome"],
            test.get("metadata"),
            [test.get(phase, {}).get("outcome") for phase in ("setup", "call", "teardown")],
            test.get("call", {}).get("stdout"),
            [record["msg"] for record in test.get("call", {}).get("log", ())],
        )
        for test in reporters.json_report(run)["tests"]
    }


def report_log_view(run):
    return sorted(map(itemgetter("nodeid", "when", "outcome"), reporters.logged_reports(run)))


def teamcity_view(run):
    of_tests = [message for message in reporters.teamcity_messages(run) if "name" in message]
    return sorted(((message["name"], message["kind"]) for message in of_tests), key=itemgetter(0))


def uploader_view(run):
    return sorted((run.folder / "sent").read_text().splitlines(), key=lambda line: line.split()[0])


def benchmark_view(run):
    kept = itemgetter("fullname", "params", "extra_info", "options")
    return [(kept(entry), len(entry["stats"]["data"])) for entry in reporters.benchmarks(run)]


def comparison_view(run):
    failures = [message for message in reporters.teamcity_messages(run) if message["kind"] == "testFailed"]
    return {message["name"]: (message.get("actual"), message.get("expected")) for message in failures}


@pytest.mark.parametrize("view", [allure_view, html_view, json_view, report_log_view, teamcity_view, uploader_view])
def test_report_is_as_under_plain_pytest(run, plain, view):
    assert len(view(plain)) >= 8
    assert view(run) == view(plain)


def test_benchmarks_are_as_under_plain_pytest(run, plain, mode):
    if mode == "xdist":
        pytest.skip("pytest-benchmark switches itself off there, or lets the workers overwrite each other's file")
    assert len(benchmark_view(plain)) == 3
    assert benchmark_view(run) == benchmark_view(plain)


def test_teamcity_gets_both_sides_of_a_comparison(run, plain, mode):
    if mode == "xdist":
        pytest.skip("it does not under plain xdist")
    assert comparison_view(plain)["test_it.test_2"] == ("|[1|]", "|[2|]")
    assert comparison_view(run) == comparison_view(plain)


def test_teamcity_is_told_the_count_once(run, mode):
    counts = [message["count"] for message in reporters.teamcity_messages(run) if message["kind"] == "testCount"]
    assert counts == ([] if mode == "xdist" else ["8"])


@pytest.mark.parametrize(
    "failure",
    [
        lambda run: reporters.allure_results(run)[2]["statusDetails"]["trace"],
        lambda run: reporters.html_tests(run)["test_it.py::test_3[2]"][0]["log"],
        lambda run: str([test["call"] for test in reporters.json_report(run)["tests"] if "_3" in test["nodeid"]]),
        lambda run: str([report["longrepr"] for report in reporters.logged_reports(run) if "_3" in report["nodeid"]]),
        lambda run: str(
            [one.get("details") for one in reporters.teamcity_messages(run) if "_3" in one.get("name", "")]
        ),
    ],
    ids=["allure", "html", "json", "reportlog", "teamcity"],
)
def test_crash_is_shown_with_its_native_stack(run, failure):
    assert "faults.cpp" in failure(run)


def test_allure_knows_how_long_the_dead_test_ran(run):
    result = reporters.allure_results(run)[2]
    assert result["stop"] - result["start"] >= 200


def test_json_reports_duration_covers_the_first_test(run):
    report = reporters.json_report(run)
    assert report["created"] - report["duration"] <= min(entry["start"] for entry in reporters.logged_reports(run))


def test_no_plugin_warns(run, plain):
    assert run.totals == plain.totals


def test_nothing_else_is_written(run, plain):
    assert set(os.listdir(run.folder)) <= set(os.listdir(plain.folder))
