"""No secret reaches the terminal, a report file, GitHub or a hook. The secrets here all contain MARK."""

import subprocess
import sys

import pytest

from ..support import GUARD, by_id, every_mode, need

MARK = "Zq8x"
GITHUB = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": "summary.md"}
CONFTEST = """
    import os, pytest_nativecrash
    os.environ["LOADED_SECRET"] = "Zq" + "8x-from-dotenv"
    def pytest_addoption(parser): parser.addoption("--db-password")
    def pytest_nativecrash_advice(crash):
        with open("heard", "a") as file: print(crash, file=file)
        return pytest_nativecrash.Advice("own", "Log in:", "login " + os.environ["LOADED_SECRET"])
    def pytest_nativecrash_crash(crash):
        with open("heard", "a") as file: print(crash, file=file)
"""


def leaks(run):
    names = ("terminal.log", "junit.xml", "crashes.json", "summary.md", "heard")
    texts = (path.read_text() for name in names if (path := run.folder / name).exists())
    return [line[max(line.index(MARK) - 80, 0) :][:160] for text in texts for line in text.split("\n") if MARK in line]


@every_mode
def test_no_output_holds_a_secret(project, flags):
    project.write(CONFTEST, "conftest.py").write(r"""
        import os, pytest, subprocess, sys
        from faults import lib
        MARK = "Zq" + "8x"
        def connect(rows, *values, **named): lib.aborts()
        def test_values(request):
            token = os.environ["DEPLOY_TOKEN"]
            connect(17, token, request.config.option.db_password, db={"password": MARK})
        def test_own_variable(monkeypatch):
            monkeypatch.setenv("LATE_TOKEN", MARK + "-set-by-the-test")
            print("using", os.environ["LATE_TOKEN"], flush=True)
            connect(18, os.environ["LATE_TOKEN"])
        def test_output():
            print("using", os.environ["DEPLOY_TOKEN"], os.environ["LOADED_SECRET"], flush=True)
            os._exit(3)
        def test_message():
            print("terminate called after throwing an instance of 'E'", file=sys.stderr)
            print(f"  what():  no pg://me:{MARK}@db", file=sys.stderr)
            os.abort()
        def test_program(): subprocess.run(["sh", "-c", f"API_KEY={MARK}; kill -SEGV $$", "--token", MARK])
        @pytest.mark.isolate(env={"MARKER_TOKEN": MARK + "-of-marker"})
        def test_marker():
            print(os.environ["MARKER_TOKEN"], flush=True)
            os._exit(3)
    """)
    env = {**GITHUB, "DEPLOY_TOKEN": f"{MARK}\\'\n" + "long" * 100}
    run = project.run(*flags, "-l", "--db-password", f"{MARK} $(touch x)", env=env)
    assert leaks(run) == []
    assert "rows=17" in run.failure("test_values").text
    assert "no pg://me:***@db" in run.crash("test_message").message
    assert run.crash("test_program").command[-2:] == ("--token", "***")
    assert "--db-password '***' test_it.py::" in by_id(run.crash("test_values").advice)["rerun"].command


@pytest.mark.parametrize(
    "flags", ["--tb=long", "--tb=short", "--tb=short -l", "--tb=line -l", "--tb=native -l", "--tb=no --full-trace"]
)
def test_values_are_shown_where_pytest_shows_them(project, flags):
    run = project.write("""
        from faults import lib
        def call(function, word): function()
        def test_crash(): call(lib.aborts, "cra" + "shed-with")
        def test_failure(): call({}.popitem, "fai" + "led-with")
    """).run(GUARD, *flags.split())
    pytest_shows = "failed-with" in project.read("junit.xml")
    assert ("crashed-with" in project.read("junit.xml"), "crashed-with" in str(run.crashes)) == (pytest_shows,) * 2


def test_gdbs_values_and_the_diagnosis(project):
    need("gdb")
    project.write("void login(int rows, const char *password) { *(volatile int *)0 = rows; }", "login.c")
    subprocess.run([need("gcc"), "-g", "-shared", "-fPIC", "login.c", "-o", "login.so"], cwd=project.folder, check=True)
    run = project.write("""
        import ctypes, pytest
        @pytest.mark.isolate(env={"MARKER_TOKEN": "Zq" + "8x-of-marker"})
        def test_it(): ctypes.CDLL("./login.so").login(17, b"Zq" + b"8x")
    """).run("--native-crash-gdb=attach", "--native-crash-diagnose")
    assert leaks(run) == []
    assert run.crash().culprit.arguments[0] == "rows=17"
    assert "MARKER_TOKEN='***' pytest" in run.crash().experiments[0].command


def test_run_and_explain(project):
    project.write("import os, sys\ndef go(words): os.abort()\ngo(sys.argv[2])", "job.py")
    project.write(f"job: a.c:3: f: Assertion `{MARK}-of-variable' failed.\nAborted (core dumped)", "job.log")
    for words in (["run", "--json=crashes.json", "job.py", "--token", f"{MARK}-of-option"], ["explain", "job.log"]):
        printed = subprocess.run(
            [sys.executable, "-m", "pytest_nativecrash", *words],
            cwd=project.folder,
            env=project.environment({"DEPLOY_TOKEN": f"{MARK}-of-variable"}),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ).stdout
        assert "***" in printed
        assert MARK not in printed + project.read("crashes.json")
