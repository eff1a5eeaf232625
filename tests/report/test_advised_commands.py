"""Advice that depends on a real process, and advised commands run in a real shell."""

import subprocess
import sys

import pytest

from pytest_nativecrash.analysis.command import Rerun

from ..support import GUARD, by_id, need


def build(project, source, name):
    project.write(source, f"{name}.c")
    command = [need("gcc"), "-g", "-shared", "-fPIC", f"{name}.c", "-o", f"{name}.so"]
    subprocess.run(command, cwd=project.folder, check=True)


def test_a_rerun_finds_the_modules_that_python_m_pytest_found(project):
    project.write("from faults import lib\ndef test_it(): lib.aborts()", "tests/test_deep.py")
    command = by_id(project.run(GUARD).crash().advice)["rerun"].command
    assert "1 failed" in project.shell(command)


def test_valgrind_and_gdb_examine_the_interpreter(project):
    need("valgrind"), need("gdb")
    source = "#include <stdlib.h>\nvoid stray(void) { char *p = malloc(1); p[1] = 0; *(volatile int *)0 = 0; }"
    build(project, source, "stray")
    project.write("import ctypes\nctypes.CDLL('./stray.so').stray()", "job.py")
    rerun = Rerun(targets=("job.py",), is_program=True, env={"MALLOC_PERTURB_": "165"}, python=sys.executable)
    report = project.shell(rerun.under_valgrind() + " 2>&1")
    assert "Invalid write of size 1" in report
    assert "uninitialised" not in report
    assert "stray.c:2" in project.shell(rerun.under_debugger(["gdb", "-batch", "-ex", "run", "-ex", "bt", "--args"]))


@pytest.mark.parametrize(("core", "advised"), [("_core", {"test_old"}), ("core", set())], ids=["NumPy 2", "NumPy 1"])
def test_an_extension_for_numpy_1(project, core, advised):
    """The libraries hold the module names that NumPy's headers put into real extensions."""
    build(project, "int api;", f"numpy/{core}/_multiarray_umath.abi3")
    fault = "void fault(void) { *(volatile int *)0 = 0; }"
    build(project, f'const char *name = "numpy.core._multiarray_umath";\n{fault}', "old")
    build(project, f'char *names[] = {{"numpy._core._multiarray_umath", "numpy.core.multiarray"}};\n{fault}', "new")
    run = project.write(f"""
        from ctypes import CDLL
        CDLL("./numpy/{core}/_multiarray_umath.abi3.so")
        def test_old(): CDLL("./old.so").fault()
        def test_new(): CDLL("./new.so").fault()
    """).run(GUARD)
    assert len(run.crashes) == 2
    assert {crash.nodeid.partition("::")[2] for crash in run.crashes if "numpy-abi" in by_id(crash.advice)} == advised
