"""The place in the repository that an annotation marks."""

import pytest

from pytest_nativecrash import Crash, Frame, Thread
from pytest_nativecrash.report import github


@pytest.mark.parametrize(
    ("files", "workspace", "place"),
    [
        (["/w/pkg/lib.py"], "/w", "file=pkg/lib.py,line=3,"),
        (["lib.py"], "/w/", "file=pkg/lib.py,line=3,"),
        ([], "/w", "file=pkg/tests/t.py,"),
        (["/w/.venv/site-packages/x.py", "<string>", "/usr/lib/os.py", "/w/own.py"], "/w", "file=own.py,line=3,"),
        (["/w/pkg/lib.py"], "/outside/the/container", "file=lib.py,line=3,"),
    ],
)
def test_the_path_starts_at_the_workspace(files, workspace, place):
    frames = tuple(Frame("python", "f", file, 3) for file in files)
    crash = Crash("abort", "tests/t.py::t", threads=(Thread(crashed=True, frames=frames),))
    assert github.annotation([crash], workspace, "/w/pkg").startswith(f"::error {place}title=")
