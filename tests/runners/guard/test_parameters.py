"""Parameters that come in another order in another process still run once each, or the run says that they may not."""

import pytest

from ...support import GUARD

# Each import turns the list by one place.
TURNING = """
    import os, pytest, uuid
    from faults import lib
    with open("imports", "a") as file:
        turns = file.tell() % 4
        file.write("x")
    del file
    class Shape:
        def __init__(self, name): self.name, self.extra = name, {extra}
    shapes = [pytest.param(Shape(name), marks=[pytest.mark.xfail] * (name == "c")) for name in "abcd"]
    {mark}
    @pytest.mark.parametrize("shape", shapes[turns:] + shapes[:turns])
    def test_it(shape):
        with open("seen", "a") as file: file.write(shape.name)
        assert shape.name in "ad" or {otherwise}
"""
SPAWN = "@pytest.mark.isolate(start='spawn')"
OUTCOMES = ["passed", "failure", "skipped", "passed"]


@pytest.mark.parametrize(("mark", "flags"), [("", [GUARD]), (SPAWN, [])], ids=["restart", "spawn"])
def test_each_runs_once_under_its_first_id_and_with_its_marks(project, mark, flags):
    run = project.write(TURNING.format(extra="None", mark=mark, otherwise="lib.aborts()")).run(*flags)
    assert project.read("seen") == "abcd"
    assert run.outcomes == {f"test_it[shape{n}]": outcome for n, outcome in enumerate(OUTCOMES)}


def test_values_that_cannot_be_recognised_after_a_restart_are_one_error(project):
    run = project.write(TURNING.format(extra="uuid.uuid4()", mark="", otherwise="lib.aborts()")).run(GUARD)
    text = run.failure("parameters-changed").text
    assert "test_it[shape3]" in text
    assert "same order in each process" in text


def test_values_that_a_new_interpreter_cannot_recognise_are_errors(project):
    extra = "name in 'bc' and uuid.uuid4()"
    run = project.write(TURNING.format(extra=extra, mark=SPAWN, otherwise="True")).run("-k", "shape")
    assert project.read("seen") == "ad"
    assert "in another order" in run.failure("test_it[shape1]").text


def test_arrays_drawn_again_are_the_same_cases(project):
    pytest.importorskip("numpy")
    run = project.write("""
        import numpy, pytest
        from faults import lib
        @pytest.mark.parametrize("data", [numpy.random.rand(n) for n in range(1, 4)])
        def test_it(data): assert len(data) != 2 or lib.aborts()
    """).run(GUARD)
    assert list(run.outcomes.values()) == ["passed", "failure", "passed"]
