"""Advice that depends on a real process, and advised commands run in a real shell."""

import subprocess

import pytest

from ..support import GUARD, by_id, need


def build(project, source, name):
    project.write(source, f"{name}.c")
    command = [need("gcc"), "-g", "-shared", "-fPIC", f"{name}.c", "-o", f"{name}.so"]
    subprocess.run(command, cwd=project.folder, check=True)


def test_a_rerun_finds_the_modules_that_python_m_pytest_found(project):
    project.write("from faults import lib\ndef test_it(): lib.aborts()", "tests/test_deep.py")
    command = by_id(project.run(GUARD).crash().advice)["rerun"].command
    assert "1 failed" in project.shell(command)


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
