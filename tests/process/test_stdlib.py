"""What a test patches does not reach the plugin."""

import pytest

from ..support import GUARD, ISOLATE, blamed, every_mode

FAKEFS = ("-p", "fakefs")
BROKEN = [
    *("os.write", "os.open", "os.kill", "os.waitpid", "os.fork", "os._exit", "os.listdir", "os.read"),
    *("pickle.dumps", "pickle.load", "time.monotonic", "time.sleep", "select.poll", "socket.socket"),
    *("subprocess.Popen", "signal.signal", "mmap.mmap", "tempfile.mkdtemp"),
]
TESTS = """
    def test_passes(): logging.warning("noted")
    def test_fails(): pytest.fail("wrong", pytrace=False)
    def test_crash(): lib.null_pointer()
    def test_last(): assert lib.read_current() == 1
"""
OUTCOMES = {"test_passes": "passed", "test_fails": "failure", "test_crash": "failure", "test_last": "passed"}


@every_mode
def test_fake_file_system(project, flags):
    header = "import logging, pytest\n    from faults import lib\n    pytestmark = pytest.mark.usefixtures('fs')"
    run = project.write(f"    {header}{TESTS}").run(*flags, *FAKEFS)
    assert run.outcomes == OUTCOMES


@every_mode
def test_functions_that_do_nothing(project, flags):
    run = project.write(f"""
    import logging, pytest
    from faults import lib
    @pytest.fixture(autouse=True)
    def patched(monkeypatch):
        monkeypatch.setattr("os.write", lambda number, data: len(data))
        monkeypatch.setattr("os.open", None)
        monkeypatch.setattr("pickle.dumps", lambda *_: b"abc")
    {TESTS}""").run(*flags)
    assert run.outcomes == OUTCOMES


@every_mode
def test_audit_hook_that_refuses_each_connection(project, flags):
    hook = """
        import sys
        def refuse(event, _):
            if event == "socket.connect": raise RuntimeError("no network in tests")
        sys.addaudithook(refuse)
    """
    again = "def test_again(): lib.null_pointer()"
    project.write(hook, "conftest.py").write(
        f"    import logging, pytest\n    from faults import lib{TESTS}    {again}"
    )
    run = project.run(*flags)
    assert run.outcomes == {**OUTCOMES, "test_again": "failure"}
    assert [crash.signal for crash in run.crashes] == ["SIGSEGV"] * 2


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_parent_of_an_isolated_test_works_under_a_modules_mocks(project, start):
    run = project.write(f"""
        import pytest
        from faults import lib
        @pytest.fixture(scope="module", autouse=True)
        def patched():
            with pytest.MonkeyPatch.context() as patch:
                for name in {BROKEN}: patch.setattr(name, None)
                yield
        def test_first(): pass
        @pytest.mark.isolate(start={start!r})
        def test_passes(): pass
        @pytest.mark.isolate(start={start!r})
        def test_crash(): lib.null_pointer()
        def test_last(): pass
    """).run("-p", "no:logging")
    assert run.totals == {"failed": 1, "passed": 3}
    assert blamed(run.crash()) == "paint::blue_of"


@pytest.mark.parametrize("flags", [(), (GUARD,)], ids=["marker", "guard"])
def test_parent_of_an_isolated_test_works_in_a_fake_file_system(project, flags):
    run = project.write("""
        import os, pytest
        from faults import lib
        def test_first(fs_module): fs_module.create_file("/fake/file")
        @pytest.mark.isolate
        def test_passes(fs_module): assert os.path.exists("/fake/file")
        @pytest.mark.isolate
        def test_crash(fs_module): lib.null_pointer()
    """).run(*flags, *FAKEFS)
    assert run.totals == {"failed": 1, "passed": 2}
    assert run.crash().python_location.source == "def test_crash(fs_module): lib.null_pointer()"


def test_subprocess_crashes_in_a_fake_file_system(project):
    run = project.write("""
        import os, pytest
        from faults import lib
        @pytest.mark.parametrize("n", range(2))
        def test_it(fs, n): os.waitpid(os.fork() or lib.null_pointer(), 0)
    """).run(GUARD, *FAKEFS)
    assert (run.totals, [blamed(crash) for crash in run.crashes]) == ({"passed": 2}, ["paint::blue_of"] * 2)


@pytest.mark.parametrize("mode", [GUARD, ISOLATE])
@pytest.mark.parametrize("year", [1971, 2099])
def test_frozen_clock_changes_no_limit(project, mode, year):
    run = project.write(f"""
        import freezegun, pytest, time
        from faults import lib
        @pytest.fixture(scope="module", autouse=True)
        def frozen():
            with freezegun.freeze_time("{year}-02-03"): yield
        def test_first(): pass
        def test_in_time(): time.sleep(0.6)
        def test_stuck(): lib.deadlock()
    """).run(mode, "--native-crash-timeout=4")
    assert run.outcomes == {"test_first": "passed", "test_in_time": "passed", "test_stuck": "failure"}
