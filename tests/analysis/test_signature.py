"""Signatures of built frames: what two builds show of one bug, and what they show of two."""

import pytest

from pytest_nativecrash import Frame
from pytest_nativecrash.analysis import analyse

from .test_rules import at, fault

TEST = Frame("python", "test_it", "/w/test_it.py", 3)
HOST = "std::thread::_State_impl<std::thread::_Invoker<std::tuple<net::poll(int)::{lambda()#2}> > >::_M_run()"
GLUE = "pybind11::cpp_function::dispatcher(_object*, _object*, _object*)"


def signature(*frames):
    return analyse(fault(*frames, TEST, stack_source="live")).signature.removeprefix("segfault | ")


@pytest.mark.parametrize(
    ("frame", "expected"),
    [
        (at("fill.constprop.0.isra.0"), "fill"),
        (at("void grid::fill<unsigned long>(int)"), "grid::fill"),
        (at("grid::fill<long unsigned int>"), "grid::fill"),
        (at("void grid::Kernel<grid::add, grid::cpu>::Launch(int)"), "grid::Kernel<add>::Launch"),
        (at("operator()", "/w/_net.cpython-311-x86_64-linux-gnu.so"), "operator() (_net)"),
        (at(HOST), "net::poll::{lambda#2}"),
        (at("net::poll(int)::{lambda()#2}::operator()() const"), "net::poll::{lambda#2}"),
        (at("net::poll(int)::'lambda0'()::operator()() const"), "net::poll::{lambda#2}"),
        (at(GLUE), "test_it.py:test_it"),
        (at("os_abort", "/lib/libpython3.11.so.1.0"), "test_it.py:test_it"),
        (at(None, "/usr/bin/python3.11"), "test_it.py:test_it"),
        (at("z_get", "/lib/python3.11/lib-dynload/_ctypes.cpython-311.so"), "test_it.py:test_it"),
        (Frame("python", "string_at", "/usr/lib/python3.11/ctypes/__init__.py", 5), "test_it.py:test_it"),
        (Frame("python", "load", "/v/lib/python3.11/site-packages/grid/__init__.py", 5), "grid/__init__.py:load"),
    ],
)
def test_a_signature_names_the_authors_code(frame, expected):
    assert signature(frame) == expected
