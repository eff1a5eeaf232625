"""Whatever the moment at which a process dies, each test is listed once and each crash is reported."""

from collections import Counter

import pytest

from ...support import GUARD, ISOLATE, XDIST

ONE_WORKER = (*XDIST[:2], "-n1")
PHASES = ("setup", "call", "teardown")
MOMENTS = [
    *(f"{side}-{hook}" for hook in ("protocol", "logstart", "logfinish") for side in ("before", "after")),
    *(
        f"{side}-{hook}-{when}"
        for hook in ("makereport", "logreport")
        for when in PHASES
        for side in ("before", "after")
    ),
    *(f"journaled-{what}" for what in ("Began", *PHASES)),
]
# The test that is named after a moment dies at it, once.
CONFTEST = """
    import os, pytest
    from faults import lib
    from pytest_nativecrash.integration.serialize import phase_of
    from pytest_nativecrash.process import journal
    current, is_controller = [""], []
    def pytest_configure(config):
        if config.getoption("dist", "no") != "no" and not hasattr(config, "workerinput"): is_controller.append(1)
    def reach(moment, nodeid):
        if nodeid.endswith(f"[{moment}]") and not is_controller and not os.path.exists(moment):
            open(moment, "w").close()
            lib.aborts()
    def around(hook, nodeid):
        reach(f"before-{hook}", nodeid)
        result = yield
        reach(f"after-{hook}", nodeid)
        return result
    wrapper = pytest.hookimpl(wrapper=True)
    @wrapper
    def pytest_runtest_protocol(item): return (yield from around("protocol", item.nodeid))
    @wrapper
    def pytest_runtest_logstart(nodeid): return (yield from around("logstart", nodeid))
    @wrapper
    def pytest_runtest_logfinish(nodeid): return (yield from around("logfinish", nodeid))
    @wrapper
    def pytest_runtest_makereport(item, call): return (yield from around(f"makereport-{call.when}", item.nodeid))
    @wrapper
    def pytest_runtest_logreport(report): return (yield from around(f"logreport-{report.when}", report.nodeid))
    def post_event(shared, event, post=journal.post_event):
        errno = post(shared, event)
        if isinstance(event, journal.Began):
            current[0] = event.nodeid
            reach("journaled-Began", event.nodeid)
        elif isinstance(event, journal.Logged):
            reach(f"journaled-{phase_of(event.report)}", current[0])
        return errno
    journal.post_event = post_event
"""
MODES = {
    "guard": (GUARD,),
    "isolate": (GUARD, ISOLATE),
    "module": (GUARD, "--native-crash-scope=module"),
    "xdist": (GUARD, *ONE_WORKER),
}


@pytest.mark.parametrize("flags", MODES.values(), ids=MODES)
def test_crash_at_each_step_of_a_test(project, flags):
    names = ["first", *MOMENTS, "last"]
    project.write(CONFTEST, "conftest.py")
    run = project.write(f"import pytest\n@pytest.mark.parametrize('moment', {names})\ndef test_it(moment): pass").run(
        *flags, timeout=300
    )
    assert Counter(case.name for case in run.cases) == Counter(f"test_it[{name}]" for name in names)
    assert [name for name, outcome in run.outcomes.items() if outcome == "passed"] == [
        "test_it[first]",
        "test_it[last]",
    ]
    assert sorted(crash.nodeid for crash in run.crashes) == sorted(f"test_it.py::test_it[{name}]" for name in MOMENTS)


@pytest.mark.parametrize("flags", [*MODES.values(), (GUARD, "-m", "isolate")], ids=[*MODES, "spawn"])
@pytest.mark.parametrize("files", [5, 1], ids=["collected again", "same item"])
def test_duplicates_run_once_each(project, flags, files):
    project.write(f"def pytest_collection_modifyitems(items): items *= {5 // files}", "conftest.py")
    mark = "@pytest.mark.isolate(start='spawn', scope='module')" if "-m" in flags else ""
    run = project.write(f"""
        import pytest
        from faults import lib
        {mark}
        def test_it():
            with open("runs", "a") as file:
                turn = file.tell()
                file.write("x")
            assert turn not in (1, 2) or lib.aborts()
    """).run(*flags, "--keep-duplicates", *["test_it.py"] * files)
    assert (run.totals, project.read("runs"), len(run.cases)) == ({"failed": 2, "passed": 3}, "xxxxx", 5)
    assert "not run" not in run.output


@pytest.mark.parametrize("flags", [(GUARD,), (GUARD, *ONE_WORKER)], ids=["guard", "xdist"])
def test_session_timeout_counts_from_the_start_of_the_run(project, flags):
    """Each process writes down its deadline."""
    project.write("""
        import pytest, pytest_timeout
        from faults import lib
        @pytest.mark.parametrize("n", range(3))
        def test_it(n, pytestconfig):
            with open("deadlines", "a") as file: print(pytestconfig.stash[pytest_timeout.SESSION_EXPIRE_KEY], file=file)
            lib.aborts()
    """).run(*flags, "-p", "timeout", "--session-timeout=1000", "-o", "native_crash_restart=fresh")
    first, second, third = map(float, project.read("deadlines").split())
    assert first >= second == third
