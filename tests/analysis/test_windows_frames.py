"""Blame and kinds know the runtimes of Windows."""

import pytest

from pytest_nativecrash import Frame, Thread
from pytest_nativecrash.analysis import analyse
from pytest_nativecrash.evidence import Evidence

OWN = r"C:\project\grid.cp312-win_amd64.pyd"
STL = r"C:\Program Files\Microsoft Visual Studio\2022\Community\VC\Tools\MSVC\14.38.33130\include\xmemory"


@pytest.mark.parametrize(
    ("inner", "kind"),
    [
        (Frame(function="_purecall", library=r"C:\Python312\VCRUNTIME140.dll"), "pure-virtual"),
        (Frame(function="_wassert", library=r"C:\Windows\System32\ucrtbased.dll"), "check-failed"),
        (Frame(function="_CxxThrowException", library=OWN), "uncaught-exception"),
        (Frame(function="RtlFreeHeap", library=r"C:\Windows\SYSTEM32\ntdll.dll"), "heap-corruption"),
        (Frame(library=r"C:\site-packages\grid.libs\msvcp140-d64049c6e3865410a7dda6a7e9f0c575.dll"), "abort"),
        (Frame(library=r"C:\Python312\vcruntime140_1.dll"), "abort"),
        (Frame(library=r"C:\Python312\DLLs\_sqlite3.pyd"), "abort"),
        (Frame(function="_Adjust_manually_vector_aligned", file=STL, library=OWN), "abort"),
    ],
)
def test_the_extension_is_blamed(inner, kind):
    own = Frame(function="grid::fill", library=OWN)
    crash = analyse(Evidence(signal="SIGABRT", threads=(Thread(crashed=True, frames=(inner, own)),)))
    assert (crash.kind, crash.culprit) == (kind, own)
