"""Recognises an extension that was built against NumPy 1 in a process that has loaded NumPy 2."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Sequence

from ..analysis.names import base_name
from ..model import STUCK_KINDS, Advice, Crash
from ..system.debug_log import ignoring
from ..system.stdlib import mmap, open

# NumPy 2 moved this library from `numpy/core`. NumPy 1.26 has only Python files in `numpy/_core`.
_NUMPY_2 = re.compile(r"/numpy/_core/_multiarray_umath\.[^/]*so$")
# An extension holds the name of the module from which it takes NumPy's C API. The headers of NumPy 2, and pybind11
# from 2.12 on, also hold the new name.
_OLD_NAMES = (b"numpy.core._multiarray_umath\0", b"numpy.core.multiarray\0")
_NEW_NAME = b"numpy._core"
_LARGEST_SEARCHED = 1 << 28


def numpy_mismatch(crash: Crash, libraries: Sequence[str]) -> Iterator[Advice]:
    """`libraries` are the paths of those that the process had loaded."""
    library = crash.culprit.library if crash.culprit else None
    if library and crash.kind not in STUCK_KINDS and any(map(_NUMPY_2.search, libraries)) and _needs_numpy_1(library):
        yield Advice(
            "numpy-abi",
            f"{base_name(library)} was built for NumPy 1, and NumPy 2 is loaded, whose C structures differ. "
            "Rebuild it against NumPy 2 (with pybind11 2.12 or later, if it uses that), or install 'numpy<2'.",
        )


@functools.lru_cache(maxsize=64)
def _needs_numpy_1(library: str) -> bool:
    with (
        ignoring(OSError, ValueError),
        open(library, "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        is_old = len(data) <= _LARGEST_SEARCHED and any(data.find(name) >= 0 for name in _OLD_NAMES)
        return is_old and data.find(_NEW_NAME) < 0
    return False
