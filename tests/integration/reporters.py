"""Reads what other plugins have reported."""

import html
import json
import re

#: The flags, and the start method that a conftest gives to each test.
MODES = {
    "guard": (("--native-crash",), None),
    "fork": (("--native-crash-isolate",), None),
    "spawn": ((), "spawn"),
    "xdist": (("--native-crash", "-p", "xdist", "-n2"), None),
}
ALLURE = ("-p", "allure_pytest", "--alluredir=allure", "--clean-alluredir")
BENCHMARK = ("-p", "benchmark", "--benchmark-json=times.json")
HTML = ("-p", "metadata", "-p", "pytest_html.fixtures", "-p", "pytest_html.plugin", "--html=report.html")
JSON_REPORT = ("-p", "pytest_jsonreport", "--json-report")
REPORT_LOG = ("-p", "pytest_reportlog", "--report-log=log.jsonl")
TEAMCITY = ("-p", "pytest-teamcity", "--teamcity")

_MARK_ALL = """
    import pytest
    def pytest_itemcollected(item): item.add_marker(pytest.mark.isolate(start={!r}))
"""
# cpuinfo would take a second or more.
_QUICK_BENCHMARK = """
    import pytest
    @pytest.hookimpl(optionalhook=True)
    def pytest_benchmark_generate_machine_info(): return {}
"""


def run_in(mode, project, *args, **options):
    flags, start = MODES.get(mode, ((), None))
    project.write(_QUICK_BENCHMARK + (_MARK_ALL.format(start) if start else ""), "mode.py")
    return project.run(*flags, "-p", "mode", *args, timeout=300, **options)


def allure_results(run):
    results = [json.loads(path.read_text()) for path in run.folder.glob("allure/*-result.json")]
    return sorted(results, key=lambda result: (result["name"], result["stop"]))


def benchmarks(run):
    path = run.folder / "times.json"
    return json.loads(path.read_text() or '{"benchmarks": []}')["benchmarks"] if path.exists() else []


def html_tests(run):
    blob = re.search('data-jsonblob="([^"]*)"', (run.folder / "report.html").read_text())
    return json.loads(html.unescape(blob[1]))["tests"]


def json_report(run):
    return json.loads((run.folder / ".report.json").read_text())


def logged_reports(run):
    entries = map(json.loads, (run.folder / "log.jsonl").read_text().splitlines())
    return [entry for entry in entries if entry["$report_type"] == "TestReport"]


def teamcity_messages(run):
    """Each as its attributes, with its own name under "kind"."""
    found = re.findall(r"##teamcity\[(\w+) (.*)\]", run.output)
    return [{"kind": kind, **dict(re.findall(r"(\w+)='((?:\|.|[^'|])*)'", text))} for kind, text in found]
