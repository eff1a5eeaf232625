"""What each `--native-crash-check` costs on a suite of small NumPy tests."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from .ratios import compare
from .suites import GUARD, Suite, Tool

_BODY = """
@pytest.mark.parametrize("dtype", ["int32", "float32", "float64", "complex128"])
@pytest.mark.parametrize("size", range(2, {cases} // 4 + 2))
def test_0(size, dtype):
    table = numpy.arange(size * size).reshape(size, size).astype(dtype)
    for axis in (0, 1):
        numpy.testing.assert_allclose(table.sum(axis), numpy.add.reduce(table, axis), rtol=1e-5)
        numpy.testing.assert_array_equal(numpy.sort(numpy.flip(table, axis), axis), table)
    assert numpy.array(table[0].tolist()).shape == numpy.concatenate(numpy.array_split(table[0], 2)).shape
"""


def _tool(checks: str) -> Tool:
    return Tool(f"`--native-crash-check={checks}`", "nativecrash", (f"--native-crash-check={checks}",))


def _suite(folder: Path, cases: int) -> Suite:
    suite = Suite(folder, cases, in_a_file=cases)
    (folder / "test_00000.py").write_text("import numpy, pytest\n" + _BODY.format(cases=cases))
    return suite


def cheap_checks(folder: Path) -> Iterator[str]:
    return compare("600 NumPy tests", _suite(folder, 600), GUARD, [_tool("heap"), _tool("gc")], 5)


def valgrind_checks(folder: Path) -> Iterator[str]:
    """Time one run of each, since they are long and most of their time is the start."""
    suite = _suite(folder, 200)
    suite.seconds(GUARD)
    base = suite.seconds(GUARD)
    yield f"| 200 NumPy tests | {GUARD.name} | {base:.2f} s | 1 | |"
    for tool in map(_tool, ("memory", "threads")):
        seconds = suite.seconds(tool)
        yield f"| | {tool.name} | {seconds:.2f} s | {seconds / base:.0f} | one run |"
