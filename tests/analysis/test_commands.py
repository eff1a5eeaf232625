"""Commands for a program that is no test, and for the Windows shell."""

import subprocess
import sys
from dataclasses import replace

import pytest

from pytest_nativecrash import Frame, Thread
from pytest_nativecrash.analysis import analyse
from pytest_nativecrash.analysis.command import VALGRIND_OPTIONS, Rerun
from pytest_nativecrash.evidence import Evidence
from pytest_nativecrash.process.invocation import Invocation

from ..support import FREE_THREADED, need

MALLOC = "" if FREE_THREADED else "PYTHONMALLOC=malloc "
PROGRAM = Rerun(("--timeout=5",), ("train.py", "two words"), is_program=True, on_windows=False, python="/v/python")


def fault(function, library):
    return Evidence(
        signal="SIGSEGV", threads=(Thread(crashed=True, frames=(Frame(function=function, library=library),)),)
    )


@pytest.mark.parametrize(
    ("evidence", "command"),
    [
        (fault("f", "libx.so"), "pytest-nativecrash run --timeout=5 train.py 'two words'"),
        (
            fault("f", "libmxnet.so"),
            "MXNET_ENGINE_TYPE=NaiveEngine pytest-nativecrash run --timeout=5 train.py 'two words'",
        ),
        (
            fault("malloc", "libc.so.6"),
            f"{MALLOC}valgrind -q {' '.join(VALGRIND_OPTIONS)} /v/python train.py 'two words'",
        ),
        (
            Evidence(signal="SIGSEGV"),
            "gdb -batch -ex run -ex 'thread apply all bt' --args /v/python train.py 'two words'",
        ),
    ],
)
def test_a_program_is_given_none_of_pytests_flags(evidence, command):
    assert analyse(evidence, rerun=PROGRAM).advice[0].command == command


def test_a_jax_program_is_told_the_line_to_add():
    advice = analyse(fault("f", "jaxlib/libjax_common.so"), rerun=PROGRAM).advice[0]
    assert 'jax.config.update("jax_cpu_enable_async_dispatch", False)' in advice.text


@pytest.mark.parametrize(
    ("target", "written"),
    [
        (r"tests\test_a.py::test_b", r"tests\test_a.py::test_b"),
        ("t.py::t[a b&c]", '"t.py::t[a b&c]"'),
        ("t.py::t[$HOME's]", "'t.py::t[$HOME''s]'  # PowerShell"),
        ("t.py::t[%PATH%]", "'t.py::t[%PATH%]'  # PowerShell"),
    ],
)
def test_a_windows_command_that_only_powershell_reads_says_so(target, written):
    assert Rerun(targets=(target,), on_windows=True).command(None) == f"pytest {written}"


def test_powershell_keeps_the_users_variables_and_drops_the_advised_one():
    rerun = Rerun(on_windows=True, env={"PYTHONMALLOC": "debug"})
    assert rerun.command(None, {"OMP_NUM_THREADS": "1"}) == (
        "$env:PYTHONMALLOC = 'debug'; $env:OMP_NUM_THREADS = '1'; pytest; $env:OMP_NUM_THREADS = $null  # PowerShell"
    )


def test_a_gdb_mode_gives_way_to_the_advised_one_and_to_valgrind():
    rerun = Rerun(("--native-crash-gdb=off",), ("t.py",), on_windows=False)
    assert rerun.command() == "pytest --native-crash --native-crash-gdb=off t.py"
    assert rerun.command("--native-crash-gdb=attach") == "pytest --native-crash-gdb=attach t.py"
    assert rerun.under_valgrind().endswith(f"{sys.executable} -m pytest t.py")


def test_gdb_does_not_preload_the_programs_libraries():
    rerun = replace(PROGRAM, env={"LD_PRELOAD": "libasan.so"})
    assert rerun.under_debugger(["gdb", "--args"]).startswith("gdb --args env LD_PRELOAD=libasan.so /v/python")


def test_a_notebook_is_run_from_its_first_cell():
    rerun = Invocation((), (), "/w", "/w").rerun("book.ipynb::Cell 1", "book.ipynb::Cell 4")
    assert rerun.targets == ("book.ipynb",)


def test_ldd_shows_the_missing_symbol_and_not_pythons(tmp_path):
    source, library = tmp_path / "ext.c", tmp_path / "ext.so"
    source.write_text("void PyErr_Clear(void), gone(void); void f(void) { PyErr_Clear(); gone(); }")
    subprocess.run([need("gcc"), "-shared", "-fPIC", source, "-o", library], check=True)
    advice = analyse(Evidence(kind="load-error", message=f"{library}: undefined symbol: gone")).advice[0]
    printed = subprocess.run(advice.command, shell=True, capture_output=True, text=True)
    assert "gone" in printed.stdout
    assert "PyErr_Clear" not in printed.stdout + printed.stderr
