"""`--native-crash-check` makes a hidden mistake fail the test in which it happens."""

import json
import subprocess
import sys

import pytest

from pytest_nativecrash import Crash
from pytest_nativecrash.process.checks import start_for, without_own_variables

from ..hidden import hidden_line, hidden_project  # noqa: F401
from ..support import FREE_THREADED, ISOLATE, XDIST, blamed, by_id, need

CHECK = "--native-crash-check="
one_run = pytest.mark.xdist_group("memcheck")


@pytest.fixture
def project(hidden_project):  # noqa: F811
    return hidden_project()


@pytest.mark.parametrize("flags", [(), (ISOLATE,), XDIST], ids=["guard", "isolate", "xdist"])
def test_heap_damage_belongs_to_the_test_that_did_it(project, flags):
    run = project.write("""
        import ctypes, pytest
        from hidden import lib, text
        @pytest.fixture
        def label(): return text()
        def test_in_cycle(): text()
        def test_in_fixture(label): pass
        def test_pythons_block(): lib.overrun((ctypes.c_char * 40)(), 40)
        def test_healthy(): pass
    """).run(CHECK + "heap", *flags)
    found = {crash.nodeid.partition("::")[2]: (crash.kind, crash.phase) for crash in run.crashes}
    assert found == {
        "test_in_cycle": ("heap-corruption", "call"),
        "test_in_fixture": ("heap-corruption", "teardown"),
        "test_pythons_block": ("heap-corruption", "call"),
    }
    advice = by_id(run.crash("test_pythons_block").advice)
    assert CHECK + "heap" in advice["rerun"].command
    assert "MALLOC" not in advice["rerun"].command
    assert advice["heap-check"].command.count(CHECK) == advice["heap-check"].command.count(CHECK + "memory") == 1


@pytest.mark.parametrize(("users", "kept"), [({}, {}), ({"MALLOC_PERTURB_": "0"}, {"MALLOC_PERTURB_": "0"})])
def test_a_rerun_keeps_only_the_users_own_variables(users, kept):
    environment = {**users, **start_for(["heap"], "", (), users).env}
    assert without_own_variables(environment, ["heap"]) == kept


@pytest.mark.skipif(FREE_THREADED, reason="Its collector waits for the heap to grow.")
def test_gc_frees_early_and_hides_nothing_from_a_test(project):
    run = project.write("""
        import gc, weakref
        from hidden import lib, view
        kept, thresholds = [view()], gc.get_threshold()
        def test_dropped():
            pointer = view().pointer
            rows = [[number] for number in range(200)]
            lib.read_view(pointer)
        def test_collects_an_older_object():
            reference = weakref.ref(kept.pop())
            gc.collect()
            assert reference() is None
        def test_finds_an_older_referrer():
            assert any(holder is globals() for holder in gc.get_referrers(kept))
    """).run(CHECK + "gc")
    assert run.totals == {"failed": 1, "passed": 2}
    assert blamed(run.crash("test_dropped")) == "read_view"


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ((CHECK + "memory,threads",), "memory and threads cannot be combined"),
        ((CHECK + "memory", "--native-crash-trace"), "neither traced nor read by gdb"),
        ((CHECK + "memory", "-onative_crash_suppressions=absent.supp"), "absent.supp"),
    ],
)
def test_what_cannot_be_checked_is_refused(project, flags, words):
    need("valgrind")
    run = project.write("def test_it(): pass").run(*flags)
    assert run.status == pytest.ExitCode.USAGE_ERROR
    assert words in run.output


@pytest.fixture(scope="module")
def memcheck(hidden_project):  # noqa: F811
    """Make one run for all that is asked of `memory`, since valgrind takes long to start pytest."""
    need("valgrind")
    project = hidden_project().write("{\nours\nMemcheck:Addr1\nfun:tolerated\n}", "ours.supp")
    project.write("from hidden import lib\nlib.copy_of(b'at import')\ndef test_after_import(): pass", "test_import.py")
    project.write("""
        import ctypes, os, time, pytest
        from hidden import lib
        @pytest.fixture
        def untidy(): yield; lib.overrun(ctypes.create_string_buffer(40), 40)
        def test_stale(): lib.after_growth()
        def test_between(): pass
        def test_again(): lib.after_growth()
        def test_teardown(untidy): pass
        def test_suppressed(): lib.tolerated()
        def test_fork():
            if not (pid := os.fork()): lib.release(lib.open_view()); os._exit(0)
            os.waitpid(pid, 0)
        @pytest.mark.timeout(0.5)
        def test_slow(): time.sleep(1)
        @pytest.mark.isolate
        def test_isolated(): lib.after_growth()
        @pytest.mark.isolate(timeout=0.2)
        def test_hangs(): time.sleep(600)
        @pytest.mark.isolate
        def test_dies(): lib.read_view(lib.copy_of(b"") + 8); lib.gives_up()
        @pytest.mark.forked
        def test_forked(): lib.copy_of(b"in a fork")
    """)
    flags = "-onative_crash_suppressions=ours.supp", "-ppytest_timeout", "-ppytest_forked", "--assert=plain"
    return project.run(CHECK + "memory", *flags, timeout=900)


@one_run
def test_memory_fails_exactly_the_guilty_tests(memcheck):
    failed = {name for name, outcome in memcheck.outcomes.items() if outcome != "passed"}
    guilty = {"test_import", "test_stale", "test_again", "test_teardown", "test_fork", "test_isolated"}
    guilty |= {"test_hangs", "test_dies", "test_forked"}
    assert (memcheck.status, failed) == (1, guilty), memcheck.output
    assert memcheck.outcomes["test_after_import"] == "passed"


@one_run
def test_a_finding_has_its_line_and_the_lines_that_freed_and_allocated(memcheck):
    crash, text = memcheck.crash("test_stale"), memcheck.failure("test_stale").text
    assert (crash.kind, crash.phase, crash.culprit.line) == ("sanitizer", "call", hidden_line("reads the old place"))
    freed, _, allocated = text.partition("The block was freed by")[2].partition("The block was allocated by")
    assert f"hidden.cpp:{hidden_line('moves the values')}" in next(row for row in freed.split("\n") if row[:1] == ">")
    assert "after_growth" in allocated


@one_run
def test_a_finding_knows_its_phase_and_process(memcheck):
    assert memcheck.crash("test_teardown").phase == "teardown"
    assert memcheck.crash("test_fork").process == "subprocess"
    assert [crash.phase for crash in memcheck.crashes if crash.nodeid == "test_import.py"] == ["collect"]
    assert "test_it.py::test_stale, where it happened before" in memcheck.crash("test_again").notes[0]


@one_run
def test_a_death_under_valgrind_has_its_stack_and_the_findings_before_it(memcheck):
    death, *findings = [crash for crash in memcheck.crashes if crash.nodeid.endswith("test_dies")]
    assert (death.signal, blamed(death)) == ("SIGABRT", "gives_up")
    assert death.python_location.line == memcheck.line_of("gives_up")
    assert "read_view" in map(blamed, findings)


@one_run
def test_a_hang_under_valgrind_has_a_longer_limit_and_no_false_stack(memcheck):
    crash = memcheck.crash("test_hangs")
    assert (crash.kind, crash.message, crash.culprit) == ("timeout", "still running after 10 s", None)
    assert crash.python_location.line == memcheck.line_of("test_hangs")


def run_program(project, check, source):
    project.write(source, "job.py")
    command = [sys.executable, "-m", "pytest_nativecrash", "run", f"--check={check}", "--json=crashes.json", "job.py"]
    status = subprocess.run(command, cwd=project.folder, env=project.environment(), timeout=900).returncode
    return status, [Crash.from_json(crash) for crash in json.loads(project.read("crashes.json"))["crashes"]]


@pytest.mark.skipif(FREE_THREADED, reason="helgrind cannot follow its locks.")
def test_threads_finds_the_race_of_two_python_threads_and_nothing_else(project):
    need("valgrind")
    source = """
        import threading
        from hidden import lib
        lib.cooperate()
        calls = [0, 0]
        def work(own):
            while min(calls) < 10:  # Neither stops before the other has had its share, so their calls overlap.
                lib.deposit()
                calls[own] += 1
        threads = [threading.Thread(target=work, args=[own]) for own in (0, 1)]
        for thread in threads: thread.start()
        for thread in threads: thread.join()
    """
    status, crashes = run_program(project, "threads", source)
    assert (status, [crash.culprit.line for crash in crashes]) == (1, [hidden_line("has no lock")])
    assert "--check=threads" in by_id(crashes[0].advice)["rerun"].command


@pytest.mark.skipif(FREE_THREADED, reason="Its collector waits for the heap to grow.")
def test_gc_for_a_program(project):
    source = "from hidden import *\npointer = view().pointer\nrows = [[n] for n in range(200)]\nlib.read_view(pointer)"
    status, crashes = run_program(project, "gc", source)
    assert (status, list(map(blamed, crashes))) == (139, ["read_view"])
