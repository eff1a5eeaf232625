"""`@pytest.mark.isolate`, without a flag."""

import pytest

from ...support import blamed

SUITE = """
    import os, pytest, re, signal
    from faults import lib, with_gil
    isolate, ENGINE, PID = pytest.mark.isolate, os.environ.get("ENGINE"), os.getpid()
    @isolate(env={"ENGINE": "plain"})
    def test_env(): assert ENGINE == "plain"
    @isolate(start="spawn")
    def test_spawn(): assert PID == os.getpid()
    @isolate
    def test_fork(): assert PID == os.getppid() and lib.forget_current()
    def test_parent(): assert lib.read_current() == 1 and "ENGINE" not in os.environ
    @isolate(None, 10**9)
    def test_memory():
        with pytest.raises(MemoryError): bytearray(2 * 10**9)
    @isolate(expect="check-failed", match=r"alpha <= \\d+")
    def test_expected(): lib.fails_assert()
    @isolate(expect=signal.SIGFPE, start="spawn")
    def test_expected_signal(): lib.zero_rows()

    @isolate(0.5)
    def test_timeout(): with_gil.deadlock()
    @isolate(cpu_limit=1)
    def test_cpu():
        while True: pass
    @isolate(expect="check-failed", match="beta")
    def test_other_message(): lib.fails_assert()
    @isolate(expect="abort")
    def test_returns(): pass
    @isolate(start="spawn")
    def test_spawn_crash(): lib.null_pointer()
    @isolate(start="spawn")
    def test_destructor(): lib.pure_virtual_at_exit()
"""
OUTCOMES = {
    **dict.fromkeys(["env", "spawn", "fork", "parent", "memory", "expected", "expected_signal"], "passed"),
    **dict.fromkeys(["timeout", "cpu", "other_message", "returns", "spawn_crash"], "failure"),
    "destructor": "error",
}
WRONG = {
    "timout=1": "timout",
    "1, 2, 3, 'spawn'": "too many",
    "timeout=-1": "timeout=-1",
    "mem_limit='1G'": "mem_limit='1G'",
    "start='thread'": "start='thread'",
    "env={'N': 1}": "env={'N': 1}",
    "start='fork', env={'N': '1'}": "start='fork'",
    "expect='boom'": "expect='boom'",
    "match='x'": "together with expect",
    "expect='abort', match='('": "match='('",
}
one_run = pytest.mark.xdist_group("marker")


@pytest.fixture(scope="module")
def marked(new_project):
    return new_project().write(SUITE).run()


@pytest.fixture(scope="module")
def wrongly_marked(new_project):
    mark = "@pytest.mark.xfail\n@pytest.mark.isolate"
    tests = (f"{mark}({text})\ndef test_{n}(): open('ran', 'w')" for n, text in enumerate(WRONG))
    return new_project().write("\n".join(["import pytest", *tests])).run()


@one_run
@pytest.mark.parametrize("name", OUTCOMES)
def test_outcome(marked, name):
    assert marked.outcomes[f"test_{name}"] == OUTCOMES[name]


@one_run
def test_nothing_else_is_reported(marked):
    assert len(marked.outcomes) == len(OUTCOMES)


@one_run
def test_cpu_limit_leaves_a_stack(marked):
    crash = marked.crash("test_cpu")
    assert (crash.kind, crash.python_location.function) == ("timeout", "test_cpu")


@one_run
def test_other_death_than_the_expected_one(marked):
    assert (
        "expected to die of check-failed with a message that matches 'beta'"
        in marked.failure("test_other_message").text
    )


@one_run
def test_death_test_that_returns(marked):
    assert "but it returned" in marked.failure("test_returns").text


@one_run
def test_new_interpreter_is_read_like_a_fork(marked):
    assert blamed(marked.crash("test_spawn_crash")) == "paint::blue_of"


@one_run
@pytest.mark.parametrize("arguments", WRONG)
def test_wrong_argument_is_named(wrongly_marked, arguments):
    name = f"test_{list(WRONG).index(arguments)}"
    assert wrongly_marked.outcomes[name] == "error"
    assert WRONG[arguments] in wrongly_marked.failure(name).text


@one_run
def test_with_a_wrong_argument_the_test_is_not_run(wrongly_marked):
    assert not (wrongly_marked.folder / "ran").exists()


def test_marker_on_a_module_or_class_applies_to_each_test(project):
    run = project.write("""
        import pytest
        from faults import lib
        pytestmark = pytest.mark.isolate
        class TestGroup:
            def test_spoils(self): assert lib.forget_current()
            def test_unspoiled(self): assert lib.read_current() == 1
    """).run(json=False)
    assert run.totals == {"passed": 2}


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_each_process_tears_down_what_it_set_up(project, start):
    project.write(
        """
        import os, pytest
        PARENT = os.environ.setdefault("PARENT", str(os.getpid()))
        def noting(name):
            who = "parent" if PARENT == str(os.getpid()) else "child"
            print(f"{who}+{name}", file=open("events", "a"))
            yield
            print(f"{'parent' if PARENT == str(os.getpid()) else 'child'}-{name}", file=open("events", "a"))
        @pytest.fixture(scope="module")
        def shared(): yield from noting("shared")
        @pytest.fixture(scope="session")
        def own(): yield from noting("own")
    """,
        "conftest.py",
    ).write(f"""
        import pytest
        def test_a(shared): pass
        @pytest.mark.isolate(start={start!r})
        def test_b(shared, own): pass
    """).write("def test_c(): print('next', file=open('events', 'a'))", "test_next.py")
    assert project.run().status == 0
    in_child = (
        ["child+own", "child-own"] if start == "fork" else ["child+own", "child+shared", "child-shared", "child-own"]
    )
    assert project.read("events").split() == ["parent+shared", *in_child, "parent-shared", "next"]


def test_next_test_finds_neither_the_child_nor_its_locks(project):
    run = project.write("""
        import fcntl, os, pytest
        @pytest.mark.isolate
        @pytest.mark.parametrize("n", range(20))
        def test_child(n):
            pytest.ballast = bytearray(b"x") * 50_000_000
            fcntl.flock(os.open("lock", os.O_CREAT), fcntl.LOCK_EX | fcntl.LOCK_NB)
        def test_parent():
            with pytest.raises(ChildProcessError): os.waitpid(-1, os.WNOHANG)
    """).run()
    assert run.totals == {"passed": 21}


def test_error_in_the_parents_teardown_is_reported(project):
    run = project.write("""
        import pytest
        @pytest.fixture(scope="module")
        def shared():
            yield
            raise OSError("still busy")
        def test_a(shared): pass
        @pytest.mark.isolate
        def test_b(): pass
    """).run()
    assert run.totals == {"passed": 2, "error": 1}
    assert "still busy" in run.failure("test_b").text


def test_isolated_test_does_not_hang_after_openmp(build, new_project):
    run = (
        new_project(build("-fopenmp", source="team.cpp"))
        .write("""
        import pytest
        from faults import lib
        def test_parent(): assert lib.team_size() == 3
        @pytest.mark.isolate(timeout=20)
        def test_auto(): assert lib.team_size() == 3
        @pytest.mark.isolate(timeout=1, start="fork")
        def test_forced_fork(): lib.team_size()
    """)
        .run()
    )
    assert run.outcomes == {"test_parent": "passed", "test_auto": "passed", "test_forced_fork": "failure"}
    assert "fork-unsafe" in [advice.id for advice in run.crash().advice]


def test_new_interpreter_that_cannot_reach_the_test(project):
    run = project.write("""
        import os, pytest
        from faults import lib
        if os.environ.get("BREAK") == "crash": lib.aborts()
        if os.environ.get("BREAK") == "raise": raise RuntimeError("not in this mode")
        @pytest.mark.isolate(env={"BREAK": "crash"})
        def test_crash(): pass
        @pytest.mark.isolate(env={"BREAK": "raise"})
        def test_raise(): pass
    """).run()
    assert run.outcomes == {"test_crash": "error", "test_raise": "error"}
    assert run.crash().phase == "setup"
    assert "not in this mode" in run.failure("test_raise").text
