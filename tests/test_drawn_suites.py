"""The promises hold in small suites drawn at random. NATIVECRASH_EXAMPLES sets how many."""

import os
import re
from collections import Counter
from typing import NamedTuple

from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from .support import GUARD, ISOLATE

MODES = {
    "guard": (GUARD,),
    "fresh": (GUARD, "-o", "native_crash_restart=fresh"),
    "isolate": (ISOLATE,),
    "module": ("--native-crash-scope=module",),
    "xdist": (GUARD, "-p", "xdist", "-n2"),
}
BODIES = ("pass", "pytest.fail('wrong', pytrace=False)", "pytest.skip()", "pytest.xfail()", "logging.warning('noted')")
FIXTURES = ("tmp_path", "shared", "folder", "broken", "capfd", "fs", "frozen", "no_write", "no_pickle", "no_open")
DEATHS = ("null_pointer()", "aborts()", "exits(0)", "exits_at_once()")
#: Where a test's crash comes: in one of its phases, or in a hook as that phase is reported.
MOMENTS = ("setup", "call", "teardown", "logstart", "log setup", "log call", "log teardown", "logfinish")
CONFTEST = """
    import freezegun, os, pytest, tempfile
    from faults import lib
    from plan import CRASHES
    REAL = {"open": os.open}
    def reach(name, moment):
        if CRASHES.get(name, [None])[0] == moment:
            try: REAL["open"](os.path.join(HERE, name + ".crashed"), os.O_CREAT | os.O_EXCL)
            except FileExistsError: return
            eval("lib." + CRASHES[name][1])
    HERE = os.path.dirname(__file__)
    def name_in(nodeid): return nodeid.partition("::")[2]
    def pytest_runtest_logstart(nodeid): reach(name_in(nodeid), "logstart")
    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(report): reach(name_in(report.nodeid), "log " + report.when)
    def pytest_runtest_logfinish(nodeid): reach(name_in(nodeid), "logfinish")
    @pytest.fixture(autouse=True)
    def around(request):
        reach(request.node.name, "setup"); yield; reach(request.node.name, "teardown")
    @pytest.fixture(scope="module")
    def shared():
        with tempfile.TemporaryDirectory() as name: yield name
    @pytest.fixture(scope="session")
    def folder(tmp_path_factory): return tmp_path_factory.mktemp("folder", numbered=False)
    @pytest.fixture
    def broken(): pytest.fail("no device", pytrace=False)
    @pytest.fixture
    def frozen():
        with freezegun.freeze_time("2001-01-01"): yield
    @pytest.fixture
    def no_write(monkeypatch): monkeypatch.setattr("os.write", lambda number, data: len(data))
    @pytest.fixture
    def no_pickle(monkeypatch): monkeypatch.setattr("pickle.dumps", None)
    @pytest.fixture
    def no_open(monkeypatch): monkeypatch.setattr("os.open", None)
"""


class Case(NamedTuple):
    body: str
    fixture: str | None
    isolated: bool
    #: A moment and a way to die.
    crash: tuple[str, str] | None

    def source(self, name):
        mark = "@pytest.mark.isolate\n" if self.isolated else ""
        return f"{mark}def {name}({self.fixture or ''}):\n    reach({name!r}, 'call')\n    {self.body}"


cases = st.builds(
    Case,
    st.sampled_from(BODIES),
    st.none() | st.sampled_from(FIXTURES),
    st.sampled_from([False, False, False, True]),
    st.none() | st.tuples(st.sampled_from(MOMENTS), st.sampled_from(DEATHS)),
)


def results(run):
    """Test name -> its results. pytest itself lists a test twice when its call and its teardown both fail."""
    found = {}
    for case in run.cases:
        found.setdefault(case.name, []).append([type(result).__name__ for result in case.result])
    return {name: [["Failure", "Error"]] if it == [["Failure"], ["Error"]] else it for name, it in found.items()}


@settings(
    max_examples=int(os.environ.get("NATIVECRASH_EXAMPLES", "12")),
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
@given(st.lists(cases, min_size=2, max_size=5), st.sampled_from(list(MODES)))
def test_promises(new_project, drawn, mode):
    suite = {f"test_{number}": case for number, case in enumerate(drawn)}
    sources = [case.source(name) for name, case in suite.items()]
    project = new_project().write(CONFTEST, "conftest.py")
    project.write("\n".join(["import logging, pytest\nfrom conftest import reach", *sources]))
    plain = project.write("CRASHES = {}", "plan.py").run(
        "-p", "fakefs", "-Wignore", json=False, env={"PYTEST_PLUGINS": "", "PYTHONDONTWRITEBYTECODE": "1"}
    )
    expected = results(plain)

    crashes = {name: case.crash for name, case in suite.items() if case.crash}
    run = project.write(f"CRASHES = {crashes}", "plan.py").run("-p", "fakefs", *MODES[mode])
    crashed = {path.stem for path in project.folder.glob("*.crashed")}
    reported = {name: found for name, found in results(run).items() if name in suite}
    not_run = max(map(int, re.findall(r"tests not run: (\d+)", run.output)), default=0)

    assert Counter(map(len, reported.values())) == Counter({1: len(suite) - not_run}), run.output
    healthy = reported.keys() - crashed
    assert {name: reported[name] for name in healthy} == {name: expected[name] for name in healthy}, run.output
    assert run.status != 0 if crashed else run.status == plain.status, run.output
    assert bool(run.crashes) == bool(crashed), run.output
