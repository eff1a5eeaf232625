"""The promises hold in small suites drawn at random, which are compared with plain pytest.

NATIVECRASH_EXAMPLES sets how many are drawn. `tox -e plugins` runs the same comparison beside popular plugins.
"""

import os
import re
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from .popular_plugins import POPULAR, Plugin
from .support import GUARD, ISOLATE

MODES = {
    "guard": (GUARD,),
    "fresh": (GUARD, "-o", "native_crash_restart=fresh"),
    "isolate": (ISOLATE,),
    "module": ("--native-crash-scope=module",),
    "xdist": (GUARD, "-p", "xdist", "-n2"),
}
#: Each of these is given to plain pytest too.
FEATURES = {
    "inherit": ("-o", "native_crash_inherit=model"),
    "restart_on": ("-o", "native_crash_restart_on=context is lost"),
    "time limit": ("--timeout=100",),
    "reruns": ("-p", "rerunfailures", "--reruns=1"),
}
BODIES = (
    "pass",
    "pytest.fail('wrong', pytrace=False)",
    "pytest.skip()",
    "pytest.xfail()",
    "logging.warning('noted')",
    "raise RuntimeError('context is lost')",
    "assert is_second_attempt(NAME)",
    "assert plugin_remembers_all_before(NAME)",
    "threading.Event().wait(60)",
)
FIXTURES = (
    *("tmp_path", "shared", "folder", "model", "broken", "capfd"),
    *("fs", "frozen", "no_write", "no_pickle", "no_open"),
)
DEATHS = ("null_pointer()", "aborts()", "exits(0)", "exits_at_once()")
#: Where a test's crash comes: in one of its phases, or in a hook as that phase is reported.
MOMENTS = ("setup", "call", "teardown", "logstart", "log setup", "log call", "log teardown", "logfinish")
CONFTEST = """
    import freezegun, os, pytest, tempfile
    from faults import lib
    from plan import CRASHES
    REAL = {"open": os.open}
    HERE = os.path.dirname(__file__)
    def is_first_time(file):
        try: REAL["open"](os.path.join(HERE, file), os.O_CREAT | os.O_EXCL)
        except FileExistsError: return False
        return True
    def reach(name, moment):
        if CRASHES.get(name, [None])[0] == moment and is_first_time(name + ".crashed"):
            eval("lib." + CRASHES[name][1])
    def is_second_attempt(name): return not is_first_time(name + ".attempted")
    def name_in(nodeid): return nodeid.partition("::")[2]
    def pytest_runtest_logstart(nodeid): reach(name_in(nodeid), "logstart")
    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(report): reach(name_in(report.nodeid), "log " + report.when)
    def pytest_runtest_logfinish(nodeid): reach(name_in(nodeid), "logfinish")

    ORDER, ENTERED, MADE = [], set(), set()
    def pytest_collection_finish(session): ORDER.extend(item.name for item in session.items)
    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(item): ENTERED.add(item.name); return (yield)
    def pytest_runtest_makereport(item): MADE.add(item.name)
    def plugin_remembers_all_before(name):
        is_spread = "PYTEST_XDIST_WORKER" in os.environ
        return is_spread or set(ORDER[: ORDER.index(name)]) <= ENTERED & MADE

    @pytest.fixture(autouse=True)
    def around(request):
        reach(request.node.name, "setup"); yield; reach(request.node.name, "teardown")
    DEVICE = []
    @pytest.fixture(scope="session", autouse=True)
    def device(): DEVICE.append("cpu"); yield; DEVICE.pop()
    @pytest.fixture(scope="session")
    def model(): assert DEVICE == ["cpu"]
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
IMPORTS = (
    "import logging, pytest, threading\nfrom conftest import is_second_attempt, plugin_remembers_all_before, reach"
)


class Case(NamedTuple):
    body: str
    fixture: str | None
    isolated: bool
    #: A moment and a way to die.
    crash: tuple[str, str] | None

    def source(self, name):
        marks = "@pytest.mark.isolate\n" if self.isolated else ""
        if "wait(" in self.body:
            marks += "@pytest.mark.timeout(0.3, func_only=True)\n"
        body = self.body.replace("NAME", repr(name))
        return f"{marks}def {name}({self.fixture or ''}):\n    reach({name!r}, 'call')\n    {body}"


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


def compare(project, drawn, modes, flags, other_tests="", env=None):
    """Run the suite under plain pytest without its crashes, and then with them in each mode."""
    suite = {f"test_{number}": case for number, case in enumerate(drawn)}
    sources = [case.source(name) for name, case in suite.items()]
    project.write(CONFTEST, "conftest.py").write("\n".join([IMPORTS, other_tests, *sources]))
    flags, env = ("-p", "fakefs", "-p", "timeout", *flags), {"PYTHONDONTWRITEBYTECODE": "1", **(env or {})}
    project.write("CRASHES = {}", "plan.py")
    plain = project.run(*flags, "-Wignore", json=False, env={**env, "PYTEST_PLUGINS": ""})
    expected = results(plain)
    assert plain.status in (0, 1), plain.output
    project.write(f"CRASHES = { ({name: case.crash for name, case in suite.items() if case.crash}) }", "plan.py")

    for mode in modes:
        for path in [*project.folder.glob("*.attempted"), *project.folder.glob("*.crashed")]:
            path.unlink()
        run = project.run(*flags, *MODES[mode], env=env)
        crashed = {path.stem for path in project.folder.glob("*.crashed")}
        reported = {name: found for name, found in results(run).items() if name in expected}
        not_run = max(map(int, re.findall(r"tests not run: (\d+)", run.output)), default=0)

        assert len(reported) == len(expected) - not_run, run.output
        healthy = reported.keys() - crashed
        assert {name: reported[name] for name in healthy} == {name: expected[name] for name in healthy}, run.output
        assert bool(run.crashes) == bool(crashed), run.output
        if not crashed:
            assert run.status == plain.status, run.output
        elif "--reruns=1" not in flags:  # The XML lists each attempt, and the second one does not crash.
            assert run.status != 0, run.output
            assert all(len(reported[name]) == 1 for name in crashed & reported.keys()), run.output


@settings(
    max_examples=int(os.environ.get("NATIVECRASH_EXAMPLES", "12")),
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
@given(
    st.lists(cases, min_size=2, max_size=5),
    st.sampled_from(list(MODES)),
    st.lists(st.sampled_from(list(FEATURES)), unique=True),
)
def test_promises(new_project, drawn, mode, features):
    compare(new_project(), drawn, [mode], [flag for feature in features for flag in FEATURES[feature]])


@pytest.mark.parametrize("name", POPULAR if os.environ.get("NATIVECRASH_POPULAR_PLUGINS") else ())
def test_promises_beside_a_popular_plugin(project, name):
    plugin: Plugin = POPULAR[name]
    drawn = [
        Case("pass", "model", False, ("call", "null_pointer()")),
        Case("pytest.fail('wrong', pytrace=False)", "shared", False, None),
        Case("pass", "tmp_path", False, ("teardown", "aborts()")),
        Case("assert plugin_remembers_all_before(NAME)", None, False, None),
    ]
    for file, text in plugin.files.items():
        project.write(text, file)
    # The plugin's own tests stand both before the crashes and after them.
    project.write(plugin.tests.replace("def test_", "def test_later_"), "test_later.py")
    flags = ("-p", plugin.entry_point, *plugin.flags.split())
    compare(project, drawn, plugin.modes, flags, plugin.tests)
