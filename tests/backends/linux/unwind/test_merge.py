"""Python frames take the places of the interpreter's loops, also in an interpreter that is built with tail calls."""

import pytest

from pytest_nativecrash import Frame
from pytest_nativecrash.backends.cpython.merge import merge
from pytest_nativecrash.backends.cpython.threads import PythonFrame


def interpreter(*functions):
    return [Frame(function=name, library="/opt/bin/python3.14", offset=hex(len(name))) for name in functions]


@pytest.mark.parametrize(
    "loop",
    [["_PyEval_EvalFrameDefault"], ["_TAIL_CALL_CALL"], ["_TAIL_CALL_CALL", "_PyEval_EvalFrameDefault"]],
    ids=["plain", "tail calls", "tail calls above the loop"],
)
def test_a_callback_stands_inside_its_native_caller(loop):
    caller = Frame(function="sort_with", library="/w/ext.so")
    native = [*interpreter("list_item", *loop, "PyObject_Call"), caller, *interpreter(*loop, "Py_RunMain")]
    python = [PythonFrame(Frame("python", name), is_entry=True) for name in ("compare", "test_it")]
    assert [frame.function for frame in merge(native, python)] == ["list_item", "compare", "sort_with", "test_it"]
