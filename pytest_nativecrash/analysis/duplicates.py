"""Two copies of one library in one process."""

from __future__ import annotations

import re
from collections import defaultdict

from ..evidence import Evidence
from .names import base_name

_SHARED_LIBRARY = re.compile(r"(lib[\w+-]+?)(?:-[0-9a-f]{8})*(?:[.-]\d[\w.]*)?\.(?:so|dylib)(?:\.[\w.-]+)?")
# Families whose copies conflict wherever the crash is, and the file names that belong to them.
KNOWN_CONFLICTS = {
    "the OpenMP runtime": re.compile(r"lib(?:gomp|omp|iomp5)[.-]"),
    "OpenCV": re.compile(r"libopencv_(?:core|world)[.-]|cv2\.(?:abi3|cpython)"),
}
# Wheels bundle these side by side, under names and symbols of their own.
HARMLESS = re.compile(r"lib(?:scipy_)?openblas|libgfortran|libquadmath|libffi")
_PACKAGE = re.compile(r"/(?:site|dist)-packages/(\w+)(\.libs)?/")


def duplicate_libraries(evidence: Evidence) -> dict[str, list[str]]:
    """Library family -> the paths of its copies, where they may matter to this crash."""
    on_stack = {frame.library for frame in evidence.frames}
    families = defaultdict(list)
    for path in dict.fromkeys(evidence.libraries):
        if family := _family(base_name(path)):
            families[family].append(path)
    found = {
        family: paths
        for family, paths in families.items()
        if len(paths) > 1 and (family in KNOWN_CONFLICTS or on_stack.intersection(paths))
    }
    for pair in evidence.clashes:
        found.setdefault(_family(base_name(pair[0])) or "one library", list(pair))
    return found


def origin_of(path: str) -> str:
    """What brought the library in, as far as its folder tells."""
    match = _PACKAGE.search(path)
    if not match:
        return ""
    return f" (bundled with {match[1]})" if match[2] else f" (loaded by `import {match[1]}`)"


def _family(name: str) -> str | None:
    for family, members in KNOWN_CONFLICTS.items():
        if members.match(name):
            return family
    match = _SHARED_LIBRARY.fullmatch(name[:200])
    return match[1] if match and not HARMLESS.match(name) else None
