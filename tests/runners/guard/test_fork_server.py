"""After the first crash, later children are forks of one that has collected, where that is as good as a new process."""

import os
import re
import signal

import pytest

from ...support import GUARD, blamed, is_running, wait_for

COUNT_IMPORTS = "import os\nwith open('imports', 'a') as file: file.write(f'{os.getpid()} ')\ndel file\n"
ALTERNATING = """
    import pytest
    from faults import lib
    @pytest.mark.parametrize("n", range(8))
    def test_it(n): assert (lib.read_current() if n % 2 else lib.forget_current() and lib.read_current())
"""
EXPECTED = ["failure", "passed"] * 4


@pytest.fixture
def project(project):
    return project.write(COUNT_IMPORTS, "conftest.py").write(ALTERNATING)


def imports(project):
    return len(project.read("imports").split())


def with_tests(project, on_import, check, name="test_it.py"):
    project.write(f"""
        import pytest
        from faults import lib
        {on_import if name == "test_it.py" else "import helper"}
        @pytest.mark.parametrize("n", range(8))
        def test_it(n{", pid" if "metafunc" in on_import else ""}): assert {check} if n % 2 else lib.aborts()
    """)
    return project if name == "test_it.py" else project.write(on_import, name)


def test_suite_is_imported_twice(project):
    run = project.run(GUARD)
    assert list(run.outcomes.values()) == EXPECTED
    assert imports(project) == 2
    assert [blamed(crash) for crash in run.crashes] == ["paint::blue_of"] * 4


@pytest.mark.parametrize("flags", [("-o", "native_crash_restart=fresh"), ("-o", "native_crash_restart=auto")])
def test_terminal_is_the_same_either_way(project, flags):
    run = project.run(GUARD, "-q", "--tb=no", *flags)
    assert re.sub(r"\nCRASHED .*\n", "", run.output).startswith("F.F.F.F. ")
    assert run.output.count("\nCRASHED ") == 4


def test_fresh_restarts_on_request(project):
    run = project.run(GUARD, "-o", "native_crash_restart=fresh")
    assert (list(run.outcomes.values()), imports(project)) == (EXPECTED, 5)


@pytest.mark.parametrize("plugin", ["xdist", "rerunfailures", "pytest_cov", "timeout", "randomly", "hypothesispytest"])
def test_an_idle_plugin_is_no_hazard(project, plugin):
    project.run(GUARD, "-p", "xdist", "-p", plugin)
    assert imports(project) == 2


def test_a_library_that_prepares_for_forks_is_no_hazard(project):
    pytest.importorskip("numpy")
    run = with_tests(project, "import numpy; A = numpy.ones((300, 300)); A @ A", "(A @ A)[0, 0] == 300").run(GUARD)
    assert (list(run.outcomes.values()), imports(project)) == (EXPECTED, 2)


def test_ordinary_values_are_no_hazard(project):
    pytest.importorskip("numpy")
    project.write(
        """
        import ctypes, dataclasses, enum, logging, pathlib, re, typing, numpy, pytest
        from unittest import mock
        logging.basicConfig(filename="suite.log")
        LOG = logging.getLogger(__name__)
        LOG.warning("imported")
        WORD, HERE, LIBC = re.compile("a+"), pathlib.Path(__file__).parent, ctypes.CDLL(None)
        SEEDED, SERVICE, T = numpy.random.RandomState(0), mock.MagicMock(), typing.TypeVar("T")
        class Mode(enum.Enum): FAST, EXACT = 1, 2
        @dataclasses.dataclass
        class Case(typing.Generic[T]):
            mode: Mode
            rows: typing.Optional[list[int]] = dataclasses.field(default_factory=list)
        @pytest.fixture(params=[Case(mode) for mode in Mode])
        def case(request): return request.param
        @pytest.mark.filterwarnings("error")
        @pytest.mark.parametrize("data", [SEEDED.rand(3), pytest.approx(1.0), pytest.raises(ValueError)])
        @mock.patch("os.getlogin")
        def test_more(getlogin, case, data): assert case.mode in Mode
        """,
        "test_more.py",
    )
    run = project.run(GUARD, "-v")
    assert (run.totals, imports(project)) == ({"failed": 4, "passed": 10}, 2), run.output


HAZARDS = {
    "Python thread": (
        "import concurrent.futures as f; pool = f.ThreadPoolExecutor(1); pool.submit(int).result()",
        "pool.submit(int, 1).result(10)",
        "",
    ),
    "native thread": ("lib.uses_pool()", "lib.uses_pool()", "a fork would lose threads"),
    "file": ("data = open('pytest.ini', 'rb', 0)", "data.read(1) == b'['", "pytest.ini is open"),
    "socket": ("import socket, builtins; builtins.ends = socket.socketpair()", "ends", "socket:"),
    "pid": ("import os; pid = os.getpid()", "pid == os.getpid()", "test_it.pid is different"),
    "parameter": (
        "import os; pytest_generate_tests = lambda metafunc: metafunc.parametrize('pid', [os.getpid()], ids='a')",
        "pid == os.getpid()",
        "a parameter of a test is different",
    ),
    "variable": ("import os; os.environ['RUN'] = str(os.getpid())", "os.environ['RUN'] == str(os.getpid())", "RUN"),
    "folder": (
        "import os, pathlib, tempfile; folder = pathlib.Path(tempfile.mkdtemp(dir='.'))",
        "not (folder / 'used').touch(exist_ok=False)",
        "test_it.folder is different",
    ),
    "child": ("import os; os.spawnlp(os.P_NOWAIT, 'sleep', 'sleep', '1') and None", "os.wait()", "child processes"),
    "shared memory": (
        "import mmap; page = mmap.mmap(-1, 1)",
        "page[0] == 0 and page.write(b'1')",
        "shared memory is in use",
    ),
    "lock": (
        "import fcntl; log = open('log', 'a'); fcntl.lockf(log, fcntl.LOCK_EX)",
        "not fcntl.lockf(log, fcntl.LOCK_EX | fcntl.LOCK_NB)",
        "log is locked",
    ),
    "whole-file lock": (
        "import fcntl; log = open('log', 'a'); fcntl.flock(log, fcntl.LOCK_EX)",
        "log",
        "log is locked",
    ),
    "uuid in a closure": (
        "import uuid; name = (lambda run: lambda: str(run))(uuid.uuid4())",
        "open(name(), 'x')",
        "test_it.name is different",
    ),
    "coarse clock": ("import time; year = time.strftime('%Y')", "year", "test_it.py:3 reads the clock"),
    "randomness kept by a library": (
        "import json, uuid; json.run = uuid.uuid4().hex",
        "open(json.run, 'x')",
        "test_it.py:3 reads the system's randomness",
    ),
    "native object": ("import zlib; packer = zlib.compressobj()", "packer", "test_it.packer holds a zlib.Compress"),
    "alarm": ("import signal; signal.alarm(500)", "signal.alarm(0)", "an alarm is set"),
}


@pytest.mark.parametrize(("on_import", "check", "reason"), HAZARDS.values(), ids=HAZARDS)
def test_hazard_restarts_afresh_and_says_why_once(project, on_import, check, reason):
    run = with_tests(project, on_import, check).run(GUARD, "-v")
    assert (list(run.outcomes.values()), imports(project)) == (EXPECTED, 5)
    (line,) = [line for line in run.output.splitlines() if "each restart imports the suite again" in line]
    assert reason in line


def test_pid_kept_by_a_module_of_the_project(project):
    run = with_tests(project, "import os\npid = os.getpid()", "helper.pid == helper.os.getpid()", "helper.py").run(
        GUARD
    )
    assert list(run.outcomes.values()) == EXPECTED
    assert "imports the suite again" not in run.output


@pytest.mark.parametrize("place", ["config._owner", "config.stash[KEY]"])
def test_pid_kept_on_the_config(project, place):
    configure = f"def pytest_configure(config): {place} = os.getpid()"
    project.write(f"import os, pytest\nKEY = pytest.StashKey()\n{configure}", "conftest.py")
    run = project.write(f"""
        import os, pytest
        from conftest import KEY
        from faults import lib
        @pytest.mark.parametrize("n", range(8))
        def test_it(n, pytestconfig): assert pytest{place} == os.getpid() if n % 2 else lib.aborts()
    """).run(GUARD)
    assert list(run.outcomes.values()) == EXPECTED


def test_exit_handlers_run_once(project):
    with_tests(project, "import atexit; atexit.register(lambda: open('exits', 'a').write('x'))", "True").run(GUARD)
    assert (project.read("exits"), imports(project)) == ("x", 2)


def test_crash_at_shutdown_of_the_last_worker(project):
    project.write("from faults import lib\ndef test_last(): lib.pure_virtual_at_exit()", "test_z.py")
    run = project.run(GUARD)
    assert (run.crashes[-1].phase, run.crashes[-1].kind) == ("exit", "pure-virtual")


def test_maxfail_counts_the_crashes_of_all_workers(project):
    assert list(project.run(GUARD, "--maxfail=3").outcomes.values()) == EXPECTED[:5]


def test_reruns_of_a_crash_end(project):
    run = project.run(GUARD, "-p", "rerunfailures", "--reruns=2")
    assert (run.totals, imports(project)) == ({"failed": 4, "passed": 4, "rerun": 8}, 2)


def test_workers_share_one_temporary_folder(project):
    project.write("""
        import pytest
        from faults import lib
        @pytest.mark.parametrize("n", range(6))
        def test_it(n, request):
            if n > 1: print(request.getfixturevalue("tmp_path").parent, file=open("folders", "a"), flush=True)
            lib.aborts()
    """).run(GUARD)
    assert len(set(project.read("folders").split())) == 1


def test_coverage_has_the_lines_of_every_worker(project):
    functions = "".join(f"def f{n}():\n    return 1\n" for n in range(1, 8, 2))
    with_tests(project, functions, "getattr(helper, f'f{n}')()", "helper.py")
    run = project.run(GUARD, "-p", "pytest_cov", "--cov=helper", "--cov-report=json")
    assert (list(run.outcomes.values()), imports(project)) == (EXPECTED, 2)
    assert '"missing_lines": 0' in project.read("coverage.json")


def test_diagnosis_finds_an_earlier_test_of_a_worker(project):
    run = project.write("""
        from faults import lib
        def test_1(): lib.aborts()
        def test_2(): lib.aborts()
        def test_spoils(): lib.forget_current()
        def test_innocent(): pass
        def test_victim(): lib.read_current()
    """).run("--native-crash-diagnose")
    (bisection,) = [found for found in run.crash("test_victim").experiments if found.id == "bisect"]
    assert bisection.tests == ("test_it.py::test_spoils",)


def test_timeouts_in_workers(project):
    run = with_tests(project, "lib.aborts = lib.deadlock", "True").run("--native-crash-timeout=1", "--maxfail=3")
    assert [crash.kind for crash in run.crashes] == ["timeout"] * 3


WAITS_AFTER_CRASHES = """
    import os, time
    from faults import lib
    def test_1(): lib.aborts()
    def test_2(): lib.aborts()
    def test_waits(): open("ready", "w").write(f"{os.getpid()} {os.getppid()}"); time.sleep(100)
    def test_last(): pass
"""


def waiting(project):
    process = project.write(WAITS_AFTER_CRASHES).start(GUARD)
    ready = project.folder / "ready"
    return process, [int(pid) for pid in wait_for(lambda: ready.exists() and ready.read_text().split())]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["guard", "group"])
def test_cancellation_writes_the_reports_and_leaves_no_process(project, send, number):
    process, pids = waiting(project)
    send(process.pid, number)
    run = project.finish(process)
    assert (run.status, run.outcomes["test_2"]) == (2, "failure")
    assert not any(map(is_running, pids))


def test_server_and_worker_die_with_the_guard(project):
    process, pids = waiting(project)
    process.kill()
    process.wait()
    assert wait_for(lambda: not any(map(is_running, pids)), 10)


def test_run_outlives_its_server(project):
    process, (_, server) = waiting(project)
    os.kill(server, signal.SIGKILL)
    run = project.finish(process)
    assert list(run.outcomes.values()) == ["failure", "failure", "failure", "passed"]


def test_a_suite_that_ignores_sigchld_goes_on_ignoring_it(project):
    ignore = "import signal; signal.signal(signal.SIGCHLD, signal.SIG_IGN)"
    run = with_tests(project, ignore, "signal.getsignal(signal.SIGCHLD) == signal.SIG_IGN").run(GUARD)
    assert (run.status, list(run.outcomes.values()), imports(project)) == (1, EXPECTED, 2)
