"""Which library demangles depends on the Python, and a signature must not."""

import pytest

from pytest_nativecrash.demangle import demangle


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("__ZN4grid4loadEPi", "grid::load(int*)"),
        ("_ZN4grid4loadEPi._omp_fn.0", "grid::load(int*) (._omp_fn.0)"),
        ("?load@grid@@YAHPEAH@Z", "int __cdecl grid::load(int *)"),
        ("_RNvCs1234_4grid4pick", "grid::pick"),
        ("_ZN4grid4pick17h0123456789abcdefE.2379", "grid::pick"),
        (
            "_ZN42_$LT$grid..Cell$u20$as$u20$core..Debug$GT$3fmt17h0123456789abcdefE",
            "<grid::Cell as core::Debug>::fmt",
        ),
        ("_Reset", "_Reset"),
        ("??", "??"),
    ],
    ids=["macOS", "OpenMP", "MSVC", "Rust v0", "Rust copy", "Rust trait", "C", "unknown"],
)
def test_name(symbol, name):
    assert demangle(symbol) == name
