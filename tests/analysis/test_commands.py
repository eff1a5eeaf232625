"""Commands for a program that is no test, and for the Windows shell."""

import subprocess

import pytest

from pytest_nativecrash import Frame, Thread
from pytest_nativecrash.analysis import analyse
from pytest_nativecrash.analysis.command import Rerun
from pytest_nativecrash.evidence import Evidence
from pytest_nativecrash.process.invocation import Invocation

from ..support import need

PROGRAM = Rerun(("--timeout=5",), ("train.py", "two words"), is_program=True)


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
            "pytest-nativecrash run --timeout=5 --check=memory train.py 'two words'",
        ),
        (
            Evidence(signal="SIGSEGV"),
            "pytest-nativecrash run --trace --timeout=5 train.py 'two words'",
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
    assert Rerun(targets=(target,), on_windows=True).command() == f"pytest --native-crash {written}"


def test_powershell_keeps_the_users_variables_and_drops_the_advised_one():
    rerun = Rerun(on_windows=True, env={"PYTHONMALLOC": "debug"})
    assert rerun.command(env={"OMP_NUM_THREADS": "1"}) == (
        "$env:PYTHONMALLOC = 'debug'; $env:OMP_NUM_THREADS = '1'; pytest --native-crash; "
        "$env:OMP_NUM_THREADS = $null  # PowerShell"
    )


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
