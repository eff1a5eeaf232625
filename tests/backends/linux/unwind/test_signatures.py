"""Real faults keep their signatures at every optimisation level, and those that share one are still told apart."""

import pytest

from ....support import GUARD, native_line

SUITE = """
    import ctypes, os
    from faults import lib
    def test_tail_call(): lib.tail_call()
    def test_other_caller(): lib.other_caller()
    def test_into_libc(): lib.tail_calls_into_libc()
    def test_inside_a_lambda(): lib.inside_a_lambda()
    def test_static(): lib.static_function()
    def test_method(): lib.hidden_method()
    def test_template(): lib.hidden_template()
    def test_first_lambda(): lib.lambdas(0)
    def test_second_lambda(): lib.lambdas(1)
    def test_first_line(): lib.two_lines(1)
    def test_second_line(): lib.two_lines(0)
    def test_second_line_again(): lib.two_lines(0)
    def test_callback(): lib.null_callback()
    def test_standard_module(): [ctypes.string_at(at) for at in [8]]
"""


def line(text):
    return f"levels.cpp:{native_line(text, 'levels.cpp')}"


@pytest.fixture(scope="module", params=["-O0", "-O2"])
def run(request, build, new_project):
    return new_project(build("-g", request.param, source="levels.cpp")).write(SUITE).run(GUARD)


def test_signatures_are_the_same_at_each_level(run):
    expected = {
        "test_tail_call": "mesh::corner",
        "test_into_libc": "mesh::width",
        "test_static": "mesh::edge",
        "test_method": "mesh::(anonymous namespace)::Face::area",
        "test_inside_a_lambda": "mesh::(anonymous namespace)::Face::area",
        "test_template": "mesh::(anonymous namespace)::weigh",
        "test_first_lambda": f"lambdas::{{lambda}} ({line('auto first')})",
        "test_second_lambda": f"lambdas::{{lambda}} ({line('auto second')})",
        "test_standard_module": "test_it.py:test_standard_module",
    }
    assert {name: run.crash(name).signature.removeprefix("segfault | ") for name in expected} == expected


def test_only_a_stack_with_the_same_lines_is_left_out(run):
    assert run.output.count("The stack is that of") == 1
    assert "The stack is that of test_it.py::test_second_line," in run.output


def test_the_table_shows_the_lines_that_differ(run):
    assert f"::test_first_line   at {line('the first line')}\n" in run.output
    assert f"::test_second_line   at {line('the second line')}\n" in run.output
    assert f"::test_other_caller   at {line('int corner')}, called from {line('other_caller')}\n" in run.output


def test_a_null_call_is_told_from_a_null_read(run):
    assert "at 0x0 (a call through a null function pointer)" in run.failure("test_callback").text
    assert "at 0x0 (a null pointer)" in run.failure("test_static").text
