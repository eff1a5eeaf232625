"""A Python program that a test starts has both stacks, and notices nothing of how."""

import json
import sys

import pytest

from pytest_nativecrash.process.programs import _loads_sitecustomize

from ...support import GUARD, blamed, every_mode

TOOL = f"#!{sys.executable}\nimport faults\ndef convert(): faults.lib.null_pointer()\nconvert()"
PRELUDE = "import asyncio, json, os, shlex, subprocess, sys\nPYTHON = sys.executable\n"


def write_tests(project, bodies):
    return project.write(PRELUDE + "".join(f"def test_{name}(): {body}\n" for name, body in bodies.items()))


@every_mode
def test_each_way_to_start_one_gives_both_stacks(project, flags):
    (project.write(TOOL, "tool").folder / "tool").chmod(0o755)
    ways = {
        "list": "assert subprocess.run([PYTHON, '-Wignore', 'tool']).returncode == -11",
        "own_environment": "subprocess.run([PYTHON, 'tool'], env={b'PYTHONPATH': b'elsewhere'})",
        "script_on_the_path": "subprocess.run('tool', env={'PATH': os.getcwd()})",
        "shell": "subprocess.run(shlex.join([PYTHON, 'tool', 'a (b)']), shell=True)",
    }
    run = write_tests(project, ways).run(*flags)
    found = {crash.nodeid.partition("::test_")[2]: (blamed(crash), crash.python_location.line) for crash in run.crashes}
    assert (run.status, len(run.crashes)) == (0, len(ways))
    assert found == dict.fromkeys(ways, ("paint::blue_of", 3))


def test_program_whose_threads_fault_together(project):
    project.write("import faults\nfaults.lib.faults_in_team()", "tool.py")
    body = "assert [subprocess.call([PYTHON, 'tool.py']) for _ in range(10)] == [-11] * 10"
    run = write_tests(project, {"it": body}).run(GUARD)
    assert (run.status, [crash.culprit and blamed(crash) for crash in run.crashes]) == (0, ["paint::blue_of"] * 10)


def test_program_that_turns_faulthandler_on_by_itself_has_both_its_dump_and_its_stack(project):
    project.write("import faulthandler, faults\nfaulthandler.enable()\nfaults.lib.null_pointer()", "tool.py")
    body = "assert b'line 3 in <module>' in subprocess.run([PYTHON, 'tool.py'], capture_output=True).stderr"
    run = write_tests(project, {"it": body}).run(GUARD)
    assert (run.status, blamed(run.crash())) == (0, "paint::blue_of")


def test_guard_that_is_itself_a_tests_program_takes_the_signals_over(project):
    project.write("import faults\ndef test_it(): faults.lib.faults_in_team()", "inner.py")
    inner = f"subprocess.run([PYTHON, '-m', 'pytest', {GUARD!r}, 'inner.py'], stdout=-1)"
    run = write_tests(project, {"it": f"assert b'SIGSEGV in paint::blue_of' in {inner}.stdout"}).run(GUARD)
    assert (run.status, run.crashes) == (0, [])


def test_program_sees_what_it_sees_under_plain_pytest(project):
    project.write("MARK = 'its own'", "site/sitecustomize.py").write(
        """
        import sys
        state = [sorted(sys.modules), sys.path, sys.argv, sorted({*sys.path_importer_cache, *sys.path})]
        import json, os
        own = getattr(sys.modules.get("sitecustomize"), "MARK", None)
        print(json.dumps([*state, own, sorted(os.environ), os.environ.get("PYTHONPATH")]), file=open("seen", "a"))
        """,
        "tool.py",
    )
    ways = {
        "inherited": "os.putenv('SET_BY_C', '1'); subprocess.run([PYTHON, 'tool.py', 'word'])",
        "own_path": "subprocess.run([PYTHON, 'tool.py'], env={'PYTHONPATH': 'site'})",
        "empty_path": "subprocess.run([PYTHON, 'tool.py'], env={'PYTHONPATH': ''})",
        "isolated": "subprocess.run([PYTHON, '-uI', 'tool.py'])",
        "expanded": "subprocess.run(f'{PYTHON} tool.py \"$PYTHONPATH\"', shell=True)",
    }
    write_tests(project, ways).run(json=False)
    project.run(GUARD)
    seen = [json.loads(line) for line in project.read("seen").splitlines()]
    assert seen[: len(ways)] == seen[len(ways) :]
    assert seen[1][4] == "its own"


def test_program_that_has_asked_for_faulthandler_still_prints_its_dump(project):
    body = "assert b'in convert' in subprocess.run([PYTHON, '-Xfaulthandler', 'tool'], capture_output=True).stderr"
    run = write_tests(project.write(TOOL, "tool"), {"it": body}).run(GUARD)
    assert (run.status, run.crash().python_location.line) == (0, 3)


def test_fault_signal_that_the_test_sends_is_no_crash(project):
    start = "p = subprocess.Popen([PYTHON, '-uc', 'print(); __import__(\"time\").sleep(60)'], stdout=-1)"
    body = f"{start}; p.stdout.readline(); p.send_signal(6); assert p.wait() == -6"
    run = write_tests(project, {"it": body}).run(GUARD)
    assert (run.status, run.crashes) == (0, [])


@pytest.mark.parametrize(
    ("arguments", "loads"),
    [
        ("", True),
        ("-u tool.py -I", True),
        ("-Werror::ImportWarning -mE", True),
        ("-c -S", True),
        ("-W ignore -sE tool.py", False),
        ("-X dev -Im tool", False),
        ("--check-hash-based-pycs never -S", False),
    ],
)
def test_options_that_keep_python_from_its_sitecustomize(arguments, loads):
    assert _loads_sitecustomize(arguments.split()) is loads
