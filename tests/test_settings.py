"""Flags, ini keys, hooks and the public API."""

import pytest

import pytest_nativecrash

from .support import GUARD, blamed, every_mode

CRASH = "from faults import lib\ndef test_it(): lib.null_pointer()"


@pytest.mark.parametrize("line", ["native_crash = true", "native_crash_isolate = true", "native_crash_timeout = 30"])
def test_ini_key_turns_the_guard_on(project, line):
    project.write(f"[pytest]\n{line}\nnative_crash_json = out/by-ini.json", "pytest.ini")
    assert project.write(CRASH).run(json=False).outcomes == {"test_it": "failure"}
    assert '"segfault"' in project.read("out/by-ini.json")


def test_json_alone_is_written_and_guards_nothing(project):
    assert project.write("def test_it(): pass").run().document == {
        "version": 1,
        "complete": True,
        "running": [],
        "crashes": [],
    }
    assert project.write(CRASH).run().status == -11


@pytest.mark.parametrize(
    ("option", "named"),
    [
        ("--native-crash-json=faults.py/out.json", "--native-crash-json: cannot write"),
        ("--junitxml=faults.py/out.xml", "--junitxml: cannot write"),
        ("--native-crash-json=.", "Is a directory"),
        ("--native-crash-timeout=soon", "--native-crash-timeout: could not convert"),
        ("--native-crash-timeout=-1", "-1 is not a number from 0"),
        ("--native-crash-gdb=on", "'on' is not one of auto, off, attach, prompt"),
        ("-onative_crash_at_exit=ignore", "native_crash_at_exit: 'ignore' is not one of"),
    ],
)
def test_bad_value_is_refused_before_any_test(project, option, named):
    run = project.write("def test_it(): open('ran', 'w')").run(GUARD, option)
    assert run.status == 4
    assert named in run.output
    assert not (project.folder / "ran").exists()


def test_help_lists_every_option(project):
    text = project.run("--help").output
    for name in ("isolate", "timeout", "gdb", "diagnose", "diagnose-budget", "json", "cores"):
        assert f"--native-crash-{name}" in text
        assert f"native_crash_{name.replace('-', '_')} (" in text


def test_loaded_from_a_conftest_the_marker_works_and_the_flag_is_refused(project):
    project.write("pytest_plugins = ['pytest_nativecrash']", "conftest.py")
    project.write("import pytest\npytestmark = pytest.mark.isolate\n" + CRASH)
    assert blamed(project.run(env={"PYTEST_PLUGINS": ""}).crash()) == "paint::blue_of"
    refused = project.run(GUARD, env={"PYTEST_PLUGINS": ""})
    assert refused.status == 4
    assert "a conftest cannot load it" in refused.output


def test_entry_point_and_name_together(project):
    environment = {"PYTEST_PLUGINS": "", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": ""}
    assert project.write(CRASH).run(GUARD, "-p", "pytest_nativecrash", env=environment).outcomes == {
        "test_it": "failure"
    }


@pytest.mark.parametrize("name", ["nativecrash", "pytest_nativecrash", "pytest_nativecrash.plugin"])
def test_a_new_interpreter_loads_the_plugin_under_each_of_its_names(project, name):
    project.write("import pytest\npytestmark = pytest.mark.isolate(start='spawn')\n" + CRASH)
    assert blamed(project.run("-p", name, env={"PYTEST_PLUGINS": ""}).crash()) == "paint::blue_of"


@every_mode
def test_hooks(project, flags):
    project.write(
        """
        from pytest_nativecrash import Advice
        def pytest_nativecrash_crash(crash): print(crash.nodeid, crash.kind, file=open("seen", "a"))
        def pytest_nativecrash_advice(crash):
            if crash.kind == "segfault": return Advice("repaint", "Check the palette:", "paint --check")
    """,
        "conftest.py",
    )
    run = project.write(CRASH + "\ndef test_other(): lib.aborts()").run(*flags)
    assert sorted(project.read("seen").splitlines()) == ["test_it.py::test_it segfault", "test_it.py::test_other abort"]
    assert [advice.id for advice in run.crash("test_it").advice] == ["repaint", "rerun"]
    assert "paint --check" in run.failure("test_it").text
    assert "paint --check" not in run.failure("test_other").text


def test_broken_hooks_hide_no_crash(project):
    project.write(
        "def pytest_nativecrash_crash(): 1 / 0\ndef pytest_nativecrash_advice(): return 'words'", "conftest.py"
    )
    run = project.write(CRASH).run(GUARD, "-Werror")
    assert (run.status, run.outcomes, blamed(run.crash())) == (1, {"test_it": "failure"}, "paint::blue_of")
    assert "pytest_nativecrash_advice hook failed" in run.output
    assert "pytest_nativecrash_crash hook failed" in run.output


def test_library_that_cannot_be_loaded(project):
    run = project.write("import ctypes\ndef test_it(): ctypes.CDLL('libnowhere.so.3')").run(GUARD)
    assert (run.crash().kind, run.crash().fatal, run.crash().advice[0].id) == ("load-error", False, "missing-library")


def test_two_copies_of_the_crashing_library(project):
    (project.folder / "libfaults-0123abcd.so").write_bytes(project.library.read_bytes())
    crash = project.write("import ctypes\ncopy = ctypes.CDLL('./libfaults-0123abcd.so')\n" + CRASH).run(GUARD).crash()
    assert crash.advice[0].id == "duplicate-library"
    assert str(project.library) in crash.advice[0].text


def test_public_names():
    assert [getattr(pytest_nativecrash, name).__name__ for name in pytest_nativecrash.__all__] == [
        *("Advice", "Crash", "Environment", "Experiment", "Frame", "NativeCrash", "Thread")
    ]
