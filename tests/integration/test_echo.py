"""Plugins that keep state in the protocol, makereport or exception_interact know what they know under plain pytest."""

import os
import subprocess

import pytest

from ..support import GUARD, ISOLATE

MODES = {
    "guard": (GUARD,),
    "fresh": (GUARD, "-o", "native_crash_restart=fresh"),
    "isolate": (ISOLATE,),
    "module": ("--native-crash-scope=module",),
}
in_each_mode = pytest.mark.parametrize("flags", MODES.values(), ids=MODES)
DIE = """
    import os, pytest
    from faults import lib
    class NativeCrash(Exception): pass
    def die():
        if "PLAIN" in os.environ: raise NativeCrash
        lib.aborts()
"""
SUITE = """
    class Refused(OSError):
        def __init__(self, code): super().__init__(f"refused with {code}"); self.code = code
    @pytest.fixture
    def dies_early(): die()
    @pytest.fixture
    def dies_late(): yield; die()
    def test_passes(): pass
    def test_fails(): raise Refused(7)
    def test_skips(): pytest.skip("no device")
    def test_in_call(): die()
    def test_in_setup(dies_early): pass
    def test_in_teardown(dies_late): pass
    def test_last(): pass
"""
KEEPER = """
    import pytest
    HEARD = []
    def describe(call):
        error = call.excinfo
        text = error and error.typename != "NativeCrash" and (str(error.value), getattr(error.value, "code", None))
        return call.when, error and (error.typename, error.errisinstance(OSError)), text
    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(item):
        HEARD.append(("enter", item.name))
        result = yield
        HEARD.append(("leave", item.name))
        return result
    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(item, call):
        report = yield
        HEARD.append((item.name, report.outcome, *describe(call)))
        return report
    def pytest_exception_interact(node, call): HEARD.append(("interact", node.name, *describe(call)))
    def pytest_sessionfinish():
        with open("heard", "w") as file: print(*HEARD, sep="\\n", file=file)
"""


def as_plain_and_ours(project, flags, name):
    project.run(env={"PLAIN": "1"})
    plain = project.read(name)
    (project.folder / name).unlink()
    project.run(*flags)
    return plain.splitlines(), project.read(name).splitlines()


@in_each_mode
def test_last_process_has_heard_each_hook_once(project, flags):
    plain, ours = as_plain_and_ours(project.write(KEEPER, "conftest.py").write(DIE + SUITE), flags, "heard")
    assert ours == plain


@pytest.mark.parametrize("mode", [GUARD, ISOLATE])
def test_plugin_that_runs_the_protocol_by_itself_runs_no_test_twice(project, mode):
    conftest = """
        from _pytest.runner import runtestprotocol
        OUTCOMES = []
        def pytest_runtest_protocol(item, nextitem):
            OUTCOMES.append([report.outcome for report in runtestprotocol(item, nextitem=nextitem)])
            return True
        def pytest_sessionfinish(): print(OUTCOMES, file=open("heard", "a"), flush=True)
    """
    suite = "    def test_writes(): print('ran', file=open('heard', 'a'), flush=True)" + SUITE
    plain, ours = as_plain_and_ours(project.write(conftest, "conftest.py").write(DIE + suite), [mode], "heard")
    assert ours == plain


@pytest.mark.parametrize("mode", [GUARD, ISOLATE])
def test_what_a_hook_writes_prints_or_starts_happens_once(project, mode):
    conftest = """
        import subprocess
        def pytest_runtest_makereport(item, call):
            if call.when == "call":
                with open("written", "a") as file: print(item.name, file=file)
                print("printed", item.name)
                subprocess.run(f"echo {item.name} >> started", shell=True)
    """
    run = project.write(conftest, "conftest.py").write(DIE + SUITE).run(mode)
    names = [name for name in run.outcomes if name != "test_in_setup"]
    assert project.read("written").split() == project.read("started").split()
    # The call of a test that dies in its teardown is made into a report again, with the crash.
    assert sorted(project.read("written").split()) == sorted([*names, "test_in_teardown"])
    assert run.output.count("printed test_passes") == 1


DEPENDENT = """
    @pytest.mark.dependency()
    def test_login(): pass
    @pytest.mark.dependency()
    def test_dies(): die()
    def test_dies_too(): die()
    {mark}
    @pytest.mark.dependency(depends=["test_a.py::test_install", "test_it.py::test_login"], scope="session")
    def test_runs(): assert 1 == 2
    {mark}
    @pytest.mark.dependency(depends=["test_dies"])
    def test_is_skipped(): pass
"""


@pytest.mark.parametrize(
    ("flags", "mark"),
    [
        ((GUARD,), ""),
        ((ISOLATE,), ""),
        ((GUARD,), "@pytest.mark.isolate(start='spawn')"),
        ((GUARD, "-p", "xdist", "-n1"), ""),
    ],
    ids=["guard", "fork", "spawn", "xdist"],
)
def test_pytest_dependency(project, flags, mark):
    project.write("import pytest\n@pytest.mark.dependency()\ndef test_install(): pass", "test_a.py")
    run = project.write(DIE + DEPENDENT.format(mark=mark)).run(*flags, "-p", "pytest_dependency")
    assert (run.outcomes["test_runs"], run.outcomes["test_is_skipped"]) == ("failure", "skipped")


@pytest.mark.parametrize("mode", [GUARD, ISOLATE])
def test_time_limit_ends_with_the_crash_and_not_in_the_delay_before_its_rerun(project, mode):
    flags = ("-p", "timeout", "-p", "rerunfailures", "--timeout=2", "--reruns=1", "--reruns-delay=2.1")
    run = project.write(DIE + "    def test_it(): die()").run(mode, *flags)
    assert (run.status, run.totals) == (1, {"failed": 1, "rerun": 1})


@pytest.mark.parametrize("mode", [GUARD, ISOLATE])
def test_fail_on_flaky(project, mode):
    project.write(f"""{DIE}
    def test_flaky():
        with open("attempts", "a") as file: file.write(".")
        assert os.path.getsize("attempts") > 1
    @pytest.mark.xfail
    def test_known(): die()
    """)
    assert project.run(mode, "-p", "rerunfailures", "--reruns=1", "--fail-on-flaky").status == 7


@pytest.mark.parametrize("mode", [GUARD, ISOLATE])
def test_reader_of_an_editors_fifo_gets_no_end_of_file_before_the_last_result(project, mode):
    plugin = """
        import os
        def pytest_exception_interact(node):
            with open(os.environ["TEST_RUN_PIPE"], "w") as pipe: print(node.name, file=pipe)
    """
    fifo = project.folder / "pipe"
    os.mkfifo(fifo)
    project.write(plugin, "vscode_pytest.py").write(DIE + SUITE)
    with subprocess.Popen(["cat", fifo], stdout=subprocess.PIPE, text=True) as reader:
        try:
            project.run(mode, "-p", "vscode_pytest", env={"TEST_RUN_PIPE": str(fifo)}, timeout=60)
            sent = reader.communicate(timeout=10)[0].split()
        finally:
            reader.kill()
    assert sent == ["test_fails", "test_in_call", "test_in_setup", "test_in_teardown"]
