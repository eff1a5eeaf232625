"""Programs that a test starts through `subprocess`."""

import subprocess
import sys

import pytest

from ...support import GUARD, ISOLATE, blamed, by_id, every_mode, need

TRACE = "--native-crash-trace"
TOOL = """
#include <cstring>
extern "C" int null_pointer(), fails_assert(), faults_in_thread(), start_probing_runtime(), probe();
int main(int, char** words) {
  if (!strcmp(words[1], "assert")) return fails_assert();
  if (!strcmp(words[1], "thread")) return faults_in_thread();
  if (!strcmp(words[1], "probe")) return start_probing_runtime() + probe();
  return null_pointer();
}
"""


@pytest.fixture(scope="module")
def tool(tmp_path_factory, library):
    path = tmp_path_factory.mktemp("tool") / "tool"
    subprocess.run([need("g++"), "-xc++", "-", "-xnone", library, "-o", path], input=TOOL, text=True, check=True)
    return str(path)


@pytest.fixture
def run_tests(project, tool):
    prelude = f"import asyncio, os, signal, subprocess, sys, tempfile\nTOOL = {tool!r}\n"
    return lambda bodies, *flags: project.write(
        prelude + "".join(f"def test_{name}(): {body}\n" for name, body in bodies.items())
    ).run(*flags)


@every_mode
def test_fault_has_a_record_and_fails_nothing(run_tests, tool, flags):
    run = run_tests({"it": "assert subprocess.run([TOOL, 'null']).returncode == -11"}, *flags)
    assert run.status == 0
    assert (run.crash().process, run.crash().signal, run.crash().command) == ("subprocess", "SIGSEGV", (tool, "null"))
    assert "attach-gdb" in by_id(run.crash().advice)


def test_what_it_printed_is_found_wherever_it_went(run_tests):
    ways = {
        "inherited": "subprocess.run([TOOL, 'assert'])",
        "both_pipes": "subprocess.run([TOOL, 'assert'], capture_output=True)",
        "one_pipe": "subprocess.run([TOOL, 'assert'], stderr=subprocess.PIPE, text=True)",
        "merged": "subprocess.run([TOOL, 'assert'], stdout=subprocess.PIPE, stderr=subprocess.STDOUT)",
        "file": "log = open('log', 'w'); subprocess.run([TOOL, 'assert'], stderr=log)",
        "shell": "subprocess.run(f'{TOOL} assert; exit $?', shell=True)",
    }
    run = run_tests(ways, GUARD)
    assert {name: "alpha <= 255" in run.crash(f"test_{name}").message for name in ways} == dict.fromkeys(ways, True)


def test_message_of_one_program_is_not_the_next_ones(run_tests):
    run = run_tests({"it": "subprocess.run([TOOL, 'assert']); subprocess.run('kill -ABRT $$', shell=True)"}, GUARD)
    assert [crash.kind for crash in run.crashes] == ["check-failed", "abort"]


def test_program_of_asyncio(run_tests):
    body = (
        "\n  async def main(): await (await asyncio.create_subprocess_exec(TOOL, 'null')).wait()\n  asyncio.run(main())"
    )
    assert run_tests({"it": body}, GUARD).crash().signal == "SIGSEGV"


@pytest.mark.parametrize("flag", [GUARD, TRACE])
def test_ordinary_ends_are_no_crash(run_tests, flag):
    server = "p = subprocess.Popen(['sleep', '100'], start_new_session=True)"
    ends = {
        "terminate": f"{server}; p.terminate(); assert p.wait() == -15",
        "send_signal": f"{server}; p.send_signal(signal.SIGABRT); assert p.wait() == -6",
        "killpg": f"{server}; os.killpg(p.pid, signal.SIGSEGV); assert p.wait() == -11",
        "stop": f"{server}; p.send_signal(19); assert os.WIFSTOPPED(os.waitpid(p.pid, os.WUNTRACED)[1]); p.kill()",
        "status": "assert subprocess.run('exit 139', shell=True).returncode == 139",
        "handled": "assert subprocess.run([TOOL, 'probe']).returncode == 43",
    }
    run = run_tests(ends, flag)
    assert (run.totals, run.crashes) == ({"passed": len(ends)}, [])


def test_record_outlives_the_test(run_tests):
    run = run_tests({"it": "subprocess.run([TOOL, 'null']); os.abort()"}, GUARD)
    assert [(crash.process, crash.signal) for crash in run.crashes] == [("test", "SIGABRT"), ("subprocess", "SIGSEGV")]


@pytest.mark.parametrize("flags", [(), (ISOLATE,), ("-p", "xdist", "-n1")], ids=["guard", "isolate", "xdist"])
def test_tracing_gives_one_record_with_the_stack(run_tests, tool, flags):
    run = run_tests({"it": "assert subprocess.run([TOOL, 'null']).returncode == -11"}, TRACE, *flags)
    assert run.status == 0
    assert (blamed(run.crash()), run.crash().fault_address) == ("paint::blue_of", "0x10")
    assert run.crash().command == (tool, "null")


def test_tracing_follows_threads_shells_forks_and_handlers(run_tests):
    code = "import faults; faults.lib.null_pointer()"
    ways = {
        "thread": "subprocess.run([TOOL, 'thread'])",
        "shell": "subprocess.run(f'{TOOL} null; exit $?', shell=True)",
        "system": "os.system(f'{TOOL} null')",
        "python": f"subprocess.run([{sys.executable!r}, '-X', 'faulthandler', '-c', {code!r}])",
        "fork": "import faults; os.waitpid(os.fork() or faults.lib.null_pointer(), 0)",
    }
    run = run_tests(ways, TRACE)
    assert {name: blamed(run.crash(f"test_{name}")) for name in ways} == dict.fromkeys(ways, "paint::blue_of")


def test_tracing_keeps_the_message(run_tests):
    crash = run_tests({"it": "subprocess.run([TOOL, 'assert'], capture_output=True)"}, TRACE).crash()
    assert (crash.kind, blamed(crash)) == ("check-failed", "paint::set_alpha")
    assert "alpha <= 255" in crash.message


def test_tracing_reads_a_stuck_program(run_tests):
    body = "subprocess.run([sys.executable, '-c', 'import faults; faults.lib.deadlock()'])"
    run = run_tests({"it": body}, TRACE, "--native-crash-timeout=4")
    assert blamed(run.crashes[1]) == "paint::lock_palette_twice"


def test_tracing_keeps_a_faulting_thread_from_running_on_before_the_others_have_stopped(run_tests):
    run = run_tests({f"try{number}": "subprocess.run([TOOL, 'thread'])" for number in range(25)}, TRACE)
    assert [crash.culprit and blamed(crash) for crash in run.crashes] == ["paint::blue_of"] * 25


def test_programs_that_crash_under_many_threads_are_each_recorded_once(project):
    run = project.write("""
        import subprocess, sys
        from concurrent.futures import ThreadPoolExecutor
        def test_it():
            sys.setswitchinterval(1e-6)
            with ThreadPoolExecutor(6) as pool:
                list(pool.map(subprocess.run, [["sh", "-c", "kill -SEGV $$", str(n)] for n in range(60)]))
    """).run(GUARD)
    assert sorted(int(crash.command[-1]) for crash in run.crashes) == list(range(60))
