"""A crash in a notebook, under the real nbmake and nbval. These run only where the two are installed."""

import json

import pytest

from ..support import GUARD

CELLS = [
    ("markdown", "A title"),
    ("code", "import os\nassert os.environ['PYTHONSTARTUP'].endswith('own.py') and from_startup == 5"),
    ("code", "import ctypes\n\nctypes.string_at(8)\nprint('unreached')"),
]


@pytest.mark.parametrize(
    ("plugin", "flags", "cell"),
    [("nbmake.pytest_plugin", ["--nbmake"], 3), ("nbval.plugin", ["--nbval-lax", "--nbval-cell-timeout=5"], 1)],
    ids=["nbmake", "nbval"],
)
def test_the_cell_and_its_line_are_named(project, plugin, flags, cell):
    pytest.importorskip(plugin.partition(".")[0])
    of_code = {"outputs": [], "execution_count": None}
    cells = [
        {"cell_type": kind, "source": text, "metadata": {}, **(of_code if kind == "code" else {})}
        for kind, text in CELLS
    ]
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python"}}
    project.write(json.dumps({"cells": cells, "metadata": kernel, "nbformat": 4, "nbformat_minor": 4}), "book.ipynb")
    project.write("from_startup = 5", "own.py")
    run = project.run(GUARD, "-p", plugin, *flags, "book.ipynb", env={"PYTHONSTARTUP": str(project.folder / "own.py")})
    place = run.crash().python_location
    assert (place.file, place.line, place.source) == (
        f"{project.folder}/book.ipynb:cell {cell}",
        3,
        "ctypes.string_at(8)",
    )
