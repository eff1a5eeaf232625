"""gdb on top of the tracer, at a prompt and for cores."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from ...support import GUARD, ISOLATE, XDIST, blamed, by_id, every_mode, native_line, need

ATTACH, PROMPT = "--native-crash-gdb=attach", "--native-crash-gdb=prompt"
CRASH = "from faults import lib\ndef test_it(): lib.null_pointer()\ndef test_next(): assert lib.read_current() == 1"


@pytest.fixture(autouse=True)
def gdb():
    return need("gdb")


def script(project, text):
    project.write("#!/bin/sh\n" + text, "wrapper")
    (project.folder / "wrapper").chmod(0o700)
    return "-onative_crash_gdb_path=./wrapper"


@every_mode
def test_attached_gdb_sees_the_deaths_that_no_handler_does(project, flags):
    run = project.write("""
        from faults import lib
        def test_blocked(): lib.faults_with_signals_blocked()
        def test_overflow(): lib.recursion_in_thread()
        def test_exit(): lib.exits_at_once()
        def test_next(): assert lib.read_current() == 1
    """).run(*flags, ATTACH)
    assert run.totals == {"failed": 3, "passed": 1}
    blocked, overflow, exited = (run.crash(f"test_{name}") for name in ("blocked", "overflow", "exit"))
    assert (blamed(blocked), blocked.stack_source, blocked.python_location.line) == ("paint::blue_of", "gdb", 2)
    assert (overflow.kind, overflow.signature) == ("stack-overflow", "stack-overflow | paint::flood | paint::spread")
    assert (exited.kind, exited.exit_status, blamed(exited)) == ("exit", 9, "paint::leave_at_once")


def test_report_gains_values_and_the_instruction(build, new_project):
    run = new_project(build("-g", "-O0")).write("from faults import lib\ndef test_it(): lib.zero_rows()").run(ATTACH)
    assert run.crash().culprit.arguments == ("pixels=640", "rows=0")
    assert "div" in run.crash().instruction
    assert "arguments: pixels=640, rows=0" in run.failure("test_it").text


def test_signals_that_the_program_survives_are_no_crash(project):
    run = project.write("""
        import multiprocessing, signal, subprocess
        from faults import lib
        def test_probe(): assert lib.start_probing_runtime() and lib.probe() == 42
        def test_own_signal():
            seen = []
            signal.signal(signal.SIGUSR1, lambda *_: seen.append(1)); signal.raise_signal(signal.SIGUSR1)
            assert seen
        def test_children():
            child = multiprocessing.get_context("fork").Process(target=int)
            child.start(); child.join()
            assert child.exitcode == subprocess.call(["true"]) == 0
    """).run(ATTACH)
    assert (run.status, run.totals, run.crashes) == (0, {"passed": 3}, [])


def test_timeout_under_gdb(project):
    project.write("from faults import with_gil\ndef test_it(): with_gil.deadlock()")
    crash = project.run(ATTACH, "--native-crash-timeout=3").crash()
    assert (crash.kind, blamed(crash)) == ("timeout", "paint::lock_palette_twice")


def test_init_files_are_not_read(project):
    project.write("shell touch was-read", ".gdbinit").write(CRASH)
    assert project.run(ATTACH, env={"HOME": str(project.folder)}).crash().stack_source == "gdb"
    assert not (project.folder / "was-read").exists()


@pytest.mark.parametrize(("behaviour", "reason"), [("exec sleep 600", "gave no answer in 2 s"), ("exit 1", "died")])
def test_gdb_that_never_attaches_costs_only_its_detail(project, behaviour, reason):
    run = project.write(CRASH).run(ATTACH, script(project, behaviour), "-onative_crash_tool_timeout=2")
    assert run.outcomes == {"test_it": "failure", "test_next": "passed"}
    assert (blamed(run.crash()), run.crash().stack_source) == ("paint::blue_of", "live")
    assert reason in run.failure("test_it").text


@pytest.mark.parametrize("flag", [ATTACH, PROMPT, "--native-crash-cores=cores"])
def test_missing_gdb_is_a_usage_error_when_asked_for(project, flag):
    run = project.write(CRASH).run(flag, "-onative_crash_gdb_path=no-such-gdb")
    assert run.status == 4
    assert "'no-such-gdb' was not found" in run.output


def test_missing_gdb_is_silent_otherwise(project):
    project.write("from faults import lib\ndef test_it(): lib.null_function()")
    crash = project.run(GUARD, "-onative_crash_gdb_path=no-such-gdb").crash()
    assert (blamed(crash), crash.notes) == ("paint::apply", ())


@pytest.mark.parametrize(("flags", "reason"), [((), "needs a terminal"), (XDIST, "cannot be used with xdist")])
def test_prompt_needs_one_terminal(project, flags, reason):
    run = project.write(CRASH).run(PROMPT, *flags)
    assert run.status == 4
    assert reason in run.output


@pytest.mark.parametrize("mode", [GUARD, ISOLATE])
def test_prompt_opens_at_the_culprit_and_the_run_goes_on(build, new_project, mode):
    project = new_project(build("-g", "-O0")).write(CRASH.replace("null_pointer", "fails_assert"))
    with project.terminal(mode, PROMPT) as terminal:
        terminal.expect_exact("(gdb) ")
        terminal.sendintr()
        terminal.expect_exact("(gdb) ")
        terminal.sendline("print alpha + 1")
        terminal.expect_exact("= 301")
        terminal.sendline("quit")
        terminal.expect_exact("1 failed, 1 passed")
        assert "Interrupt" not in terminal.before


def test_one_private_core_for_each_distinct_crash(project):
    project.write(CRASH + "\ndef test_again(): lib.null_pointer()\ndef test_other(): lib.aborts()")
    run = project.run("--native-crash-cores=my \"cores'")
    cores = list((project.folder / "my \"cores'").iterdir())
    assert [core.stat().st_mode & 0o777 for core in cores] == [0o600, 0o600]
    command = by_id(run.crash("test_again").advice)["open-core"].command
    assert command in run.failure("test_again").text
    stack = subprocess.check_output([*shlex.split(command), "-nx", "-batch", "-ex", "bt"], text=True)
    assert re.search(rf"blue_of .*faults.cpp:{native_line('return pixel->blue')}", stack)


def test_core_past_the_limit_is_not_saved(project):
    run = project.write(CRASH).run("--native-crash-cores=cores", "-onative_crash_core_limit=1")
    assert "larger than native_crash_core_limit (1 MiB)" in run.failure("test_it").text
    assert blamed(run.crash()) == "paint::blue_of"
    assert not os.listdir(Path(project.folder, "cores"))
