"""Whose line is blamed when generators, headers and the interpreter's own modules are on the stack."""

import importlib.util
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from pytest_nativecrash import Frame, Thread
from pytest_nativecrash.analysis import analyse
from pytest_nativecrash.analysis.frames import with_pyx_names
from pytest_nativecrash.evidence import Evidence

from ..support import GUARD, by_id, native_line, need

PYTHON = "/usr/lib/libpython3.14.so.1.0"
NUMBA = """
    import numba, numpy
    @numba.njit
    def far_cell(cells, index): cells[index] += 1
    def test_it(): far_cell(numpy.zeros(3), 1 << 42)
"""


def crash_of(*frames):
    return analyse(Evidence(signal="SIGSEGV", threads=(Thread(crashed=True, frames=frames),)))


@pytest.fixture(scope="module")
def cython_run(new_project):
    project = new_project()
    shutil.copy(Path(__file__).parents[1] / "native" / "tally.pyx", project.folder)
    subprocess.run([sys.executable, "-m", "cython", "-3", "tally.pyx"], cwd=project.folder, check=True)
    compile_it = [
        need("gcc"),
        "-g",
        "-shared",
        "-fPIC",
        f"-I{sysconfig.get_path('include')}",
        "tally.c",
        "-o",
        "tally.so",
    ]
    subprocess.run(compile_it, cwd=project.folder, check=True)
    return project.write("import tally\ndef test_it(): tally.Tally().read_all()").run(GUARD)


def test_cython_frames_have_the_authors_names_and_lines(cython_run):
    shown = [(frame.function, Path(frame.file).name, frame.line) for frame in cython_run.crash().frames[:2]]
    assert shown == [("tally.Tally.add", "tally.pyx", 5), ("tally.Tally.read_all", "tally.pyx", 8)]


def test_cython_source(cython_run):
    assert cython_run.crash().culprit.source == "self.cells[index] += 1"


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("__pyx_f_4geom_4mesh_refine", "geom.mesh.refine"),
        ("__pyx_pf_4geom_4mesh_4read_all", "geom.mesh.read_all"),
        ("__pyx_pw_4geom_4mesh_4Face_3area(_object*)", "geom.mesh.Face.area"),
        ("__pyx_fuse_1__pyx_f_4geom_4mesh__sum", "geom.mesh._sum"),
    ],
)
def test_cython_names_need_no_source(symbol, name):
    assert with_pyx_names([Frame(function=symbol, library="geom/mesh.abi3.so")])[0].function == name


def test_a_binding_header_is_not_blamed(build, new_project):
    includes = [f"-I{sysconfig.get_path('include')}", f"-I{pytest.importorskip('pybind11').get_include()}"]
    project = new_project()
    (project.folder / "bound.so").symlink_to(build("-g", *includes, source="bound.cpp"))
    crash = project.write("import bound\ndef test_it(): bound.keep(16)").run(GUARD).crash()
    assert crash.culprit.line == native_line("the author's line", "bound.cpp")


def test_a_header_is_blamed_when_no_frame_of_the_author_is_near():
    dispatcher = Frame(function="pybind11::cpp_function::dispatcher", library="/w/ext.so")
    assert crash_of(dispatcher, Frame(function="cfunction_call", library=PYTHON)).culprit == dispatcher


def test_a_standard_module_is_blamed_before_the_interpreter():
    module = Frame(function="pysqlite_cursor_iternext", library="/usr/lib/python3.14/lib-dynload/_sqlite3.so")
    assert crash_of(Frame(function="PyTuple_New", library=PYTHON), module).culprit == module


def test_a_tail_call_interpreters_frame_ends_the_native_call():
    inner = Frame(function="list_item", library=PYTHON)
    outer = Frame(function="calls_python", library="/w/ext.so")
    assert crash_of(inner, Frame(function="_TAIL_CALL_BINARY_OP", library=PYTHON), outer).culprit == inner


@pytest.fixture
def numba_project(project):
    if not importlib.util.find_spec("numba"):
        pytest.skip("numba has no wheel here")
    return project.write(NUMBA)


def test_gdb_names_code_that_was_compiled_at_run_time(numba_project):
    need("gdb")
    assert "far_cell" in numba_project.run(GUARD).crash().culprit.function


def test_without_gdb_such_code_gets_a_note(numba_project):
    assert "compiled at run time" in numba_project.run(GUARD, "--native-crash-gdb=off").crash().notes[0]


def test_numbas_advice_turns_the_crash_into_an_index_error(numba_project):
    advice = by_id(numba_project.run(GUARD, "--native-crash-gdb=off").crash().advice)
    assert "IndexError" in numba_project.shell(advice["numba-boundscheck"].command)
