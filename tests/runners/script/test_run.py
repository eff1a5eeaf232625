"""`pytest-nativecrash run`, beside plain `python`."""

import importlib.metadata
import os
import shutil
import signal
import subprocess
import sys

import pytest

from ...support import Run, blamed, by_id

RUN = (sys.executable, "-m", "pytest_nativecrash", "run")
PYTHON = (sys.executable,)


def call(project, *words, env=None, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "input": "typed\n", **options}
    return subprocess.run(words, cwd=project.folder, env=project.environment(env), text=True, timeout=120, **options)


def watched(project, source, *flags, **options):
    project.write(source, "train.py")
    done = call(project, *RUN, "--json=crashes.json", *flags, "train.py", **options)
    return Run(project.folder, done.returncode, done.stderr)


SURROUNDINGS = """
import json, os, signal, sys, traceback
print(__name__, __file__, __spec__ and __spec__.name, sys.argv, sys.path, sorted(globals()), sys.stdin.read())
print(sorted(os.environ.items()), len(traceback.extract_stack()), sys.flags, getattr(sys, "customized", None))
print([signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)], "pytest" in sys.modules)
"""
PROGRAMS = {
    "surroundings": SURROUNDINGS,
    "exception": "def fail(): raise KeyError(1)\nfail()",
    "message": "raise SystemExit('no data')",
    "hard exit": "import os\nos._exit(7)",
    "syntax": "def (",
    "shadowed": "import random\nprint(random.OURS)",
    "exec": "import os\nos.execlp('echo', 'echo', 'replaced')",
    "spawn": """
        import multiprocessing
        def square(n): return n * n
        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(2) as pool: print(pool.map(square, [2, 3]))
    """,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_script_behaves_as_under_python(project, name):
    project.write(PROGRAMS[name], "jobs/train.py")
    if name == "shadowed":
        project.write("OURS = 1", "jobs/random.py")
    plain, ours = (call(project, *how, "jobs/train.py", "--json", "--", "-m") for how in (PYTHON, RUN))
    assert (ours.returncode, ours.stdout, ours.stderr) == (plain.returncode, plain.stdout, plain.stderr)


def test_module_behaves_as_under_python_with_the_users_sitecustomize(project):
    project.write(SURROUNDINGS, "job.py").write("import sys\nsys.customized = True", "site/sitecustomize.py")
    env = {"PYTHONPATH": str(project.folder / "site")}
    plain, ours = (call(project, *how, "-m", "job", "-v", env=env) for how in (PYTHON, RUN))
    assert (ours.stdout, ours.stderr) == (plain.stdout, plain.stderr)


def test_output_to_one_place_keeps_its_order(project):
    project.write("import os\nfor n in range(500): os.write(1 + n % 2, b'%d ' % n)", "train.py")
    assert call(project, *RUN, "train.py", stderr=subprocess.STDOUT).stdout.split() == [*map(str, range(500))]


def test_process_that_is_left_running_can_still_write(project):
    run = watched(project, "import subprocess\nsubprocess.Popen('sleep 1; echo late >&2', shell=True)")
    assert (run.status, run.output, run.crashes) == (0, "late\n", [])


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["gone.py"], "'gone.py': no such file"),
        ([], "give a SCRIPT"),
        (["-m"], "give a SCRIPT"),
        (["--timeout", "soon", "faults.py"], "'soon' is not a number"),
        (["--json", ".", "faults.py"], "cannot write to .: Is a directory"),
        (["--jsn=x", "faults.py"], "--jsn"),
    ],
)
def test_bad_input_is_one_line(project, words, cause):
    done = call(project, *RUN, *words)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert cause in done.stderr


def test_crash(project):
    run = watched(project, "from faults import lib\nlib.fails_assert()")
    crash = run.crash()
    assert (run.status, blamed(crash), crash.python_location.line) == (134, "paint::set_alpha", 2)
    assert "alpha <= 255" in crash.message
    assert crash.command == (sys.executable, "train.py")
    assert by_id(crash.advice)["rerun"].command == "pytest-nativecrash run train.py"
    assert "paint::set_alpha" in run.output


@pytest.mark.parametrize(
    ("source", "status", "kind"),
    [
        ("lib.exits(3)", 3, "exit"),
        ("lib.pure_virtual_at_exit()", 134, "pure-virtual"),
        ("lib.faults_under_own_handler(0)", 255, "segfault"),
        ("import faulthandler; faulthandler.enable(); lib.fails_assert()", 134, "check-failed"),
        ("import os; os.kill(os.getpid(), 9)", 137, "killed"),
        ("import ctypes; ctypes.CDLL('libgone.so')", 1, "load-error"),
    ],
)
def test_other_endings(project, source, status, kind):
    run = watched(project, f"from faults import lib\n{source}")
    assert (run.status, run.crash().kind) == (status, kind)


def test_crash_without_a_hold(project):
    run = watched(project, "from faults import lib\nlib.fails_assert()", env={"PYTEST_NATIVECRASH_PORTABLE": "1"})
    assert (run.status, run.crash().kind, run.crash().python_location.line) == (134, "check-failed", 2)


def test_message_after_much_output(project):
    project.write("import os, faults\nfor _ in range(80): os.write(2, b'.' * 1023 * 1024 + b'\\n')", "train.py")
    project.write(project.read("train.py") + "faults.lib.fails_assert()", "train.py")
    done = call(project, *RUN, "--json=crashes.json", "train.py", stderr=subprocess.DEVNULL)
    assert "alpha <= 255" in Run(project.folder, done.returncode, "").crash().message


@pytest.mark.parametrize(
    "start",
    [
        "worker = multiprocessing.get_context('spawn').Process(target=work); worker.start(); worker.join()",
        "subprocess.run([sys.executable, '-c', 'import train; train.work()'])",
    ],
    ids=["multiprocessing", "subprocess"],
)
def test_crash_of_a_worker(project, start):
    source = "import faults, multiprocessing, subprocess, sys\ndef work(): faults.lib.fails_assert()\n"
    run = watched(project, f"{source}if __name__ == '__main__': {start}")
    assert (run.status, run.crash().process, run.crash().kind) == (0, "subprocess", "check-failed")


def test_timeout(project):
    run = watched(project, "import faults, os\nos.waitpid(os.fork() or faults.lib.deadlock(), 0)", "--timeout", "2")
    assert run.status == 124
    assert blamed(run.crashes[1]) == "paint::lock_palette_twice"
    assert "pytest-nativecrash run --timeout=2 train.py" in run.output


def signalled(project, source, kill, number):
    ready = "pathlib.Path('new').write_text(str(os.getpid())); os.rename('new', 'pid')"
    project.write(f"import faults, os, pathlib, signal, time\ndef ready(): {ready}\n{source}", "train.py")
    with open(project.folder / "terminal.log", "wb") as log:
        command = [*RUN, "--json=crashes.json", "train.py"]
        process = subprocess.Popen(command, cwd=project.folder, stdout=log, stderr=log, start_new_session=True)
    project.wait_until_stuck()
    kill(process.pid, number)
    return project.finish(process)


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_signal_comes_once_and_its_handler_gets_its_time(project, kill, number):
    source = f"signal.signal({number:d}, lambda *_: print('heard'))\nready()\nsignal.pause()\ntime.sleep(3.5)"
    run = signalled(project, source, kill, number)
    assert (run.status, run.output) == (0, "heard\n")


@pytest.mark.parametrize(
    ("kill", "number"), [(os.kill, signal.SIGTERM), (os.killpg, signal.SIGTERM), (os.killpg, signal.SIGINT)]
)
def test_cancelling_shows_where_it_hung(project, kill, number):
    run = signalled(project, "ready()\nfaults.lib.deadlock()", kill, number)
    assert (run.status, blamed(run.crash())) == (128 + number, "paint::lock_palette_twice")


def in_terminal(project, source):
    import pexpect

    project.write(source, "train.py")
    command = [*RUN[1:], "train.py"]
    return pexpect.spawn(RUN[0], command, cwd=project.folder, timeout=60, encoding="utf-8", dimensions=(30, 111))


def test_terminal_gets_the_last_words_at_once_and_then_the_report(project):
    terminal = in_terminal(
        project,
        """
        import faults, os, sys
        print([os.isatty(n) for n in range(3)], os.get_terminal_size(2).columns, file=sys.stderr)
        print(input("name? ").upper())
        faults.lib.fails_assert()
        """,
    )
    terminal.expect_exact("[True, True, True] 111\r\nname? ")
    terminal.sendline("ada")
    terminal.expect_exact("ADA")
    assert "SIGABRT in paint::set_alpha (libfaults.so): " in terminal.read()


def test_ctrl_c_in_a_terminal(project, monkeypatch):
    monkeypatch.setenv("PYTHON_COLORS", "0")
    terminal = in_terminal(project, "import time\nprint('ready')\ntime.sleep(100)")
    terminal.expect_exact("ready")
    terminal.sendintr()
    assert terminal.read().endswith("KeyboardInterrupt\r\n")
    assert terminal.wait() == 130


def test_modes_that_are_set_through_the_output_reach_the_keyboard(project):
    terminal = in_terminal(project, "import os, tty\ntty.setcbreak(1)\nprint('ready')\nprint(os.read(0, 1))")
    terminal.expect_exact("ready")
    terminal.send("k")
    assert "b'k'" in terminal.read()


@pytest.mark.parametrize("target", ["app", "app/train.py", "app.zip", "all.zip/app"])
def test_folders_and_archives_run_as_under_python(project, target):
    for name in ("__main__", "train"):
        project.write(SURROUNDINGS + "import random\nprint(random.OURS)", f"app/{name}.py")
    project.write("OURS = 1", "app/random.py")
    shutil.make_archive(project.folder / "app", "zip", project.folder / "app")
    shutil.make_archive(project.folder / "all", "zip", project.folder, "app")
    plain, ours = (call(project, *how, target, "-v") for how in (PYTHON, RUN))
    assert (ours.returncode, ours.stdout, ours.stderr) == (0, plain.stdout, plain.stderr)


def test_version(project):
    printed = call(project, *RUN[:-1], "--version").stdout
    assert printed == f"pytest-nativecrash {importlib.metadata.version('pytest-nativecrash')}\n"


def test_unflushed_output_is_in_the_report(project):
    project.write("import ctypes, os\nctypes.CDLL(None).puts(b'row %d' % 41)\nos.abort()", "tool.py")
    output = project.shell("PYTHONUNBUFFERED= pytest-nativecrash run tool.py 2>&1")
    assert "| [unflushed stdout]\n| row 41" in output


def test_status_is_kept_when_sigchld_is_ignored(project):
    project.write("raise SystemExit(7)", "train.py")
    assert call(project, "env", "--ignore-signal=CHLD", *RUN, "train.py").returncode == 7
