"""Recognises the classic mistakes of extension modules: the GIL, reference counts, threads and duplicate libraries."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Sequence

from ..evidence import Evidence
from ..installation import package_of
from ..model import STUCK_KINDS, Frame, Thread, crashed_frames
from .blame import native_call
from .frames import base_name
from .roles import Role, is_standard_module, role_of

_SAYS_NO_GIL = re.compile(r"without holding the GIL|with the GIL held|GIL is either not held|GIL must be held")
_C_API = re.compile(r"_?Py[A-Z_]")
_NEEDS_NO_GIL = re.compile(
    r"_?Py(?:GILState_|Eval_(?:Restore|Acquire)Thread|Mem_Raw|Thread_|ThreadState_|Mutex_|OS_|Time_|TraceMalloc_"
    r"|_(?:Fatal|Exit|Initialize|Finalize|AddPendingCall|Is(?:Initialized|Finalizing)|RunMain|BytesMain))"
)
_SAYS_REFERENCE_COUNT = re.compile(r"refcount|reference count|ref count|deallocating (?:None|True|False)")
_COLLECTS_OR_DEALLOCATES = re.compile(
    r"_?Py_Dealloc$|\w+_(?:dealloc|traverse)$|visit_(?:decref|reachable)|(?:subtract|update)_refs|gc_collect|PyGC_"
    r"|(?:deduce|move)_unreachable|_?PyObject_GC_(?:Del|UnTrack)|_PyGC_|_Py_NegativeRefcount"
)
_DAMAGE = ("segfault", "bus-error", "heap-corruption")

_SHARED_LIBRARY = re.compile(r"(lib[\w+-]+?)(?:-[0-9a-f]{8})*(?:[.-]\d[\w.]*)?\.(?:so|dylib)(?:\.[\w.-]+)?")
# The copies of these libraries conflict wherever the crash is. The patterns match their file names.
KNOWN_CONFLICTS = {
    "the OpenMP runtime": re.compile(r"lib(?:gomp|omp|iomp5)[.-]"),
    "OpenCV": re.compile(r"libopencv_(?:core|world)[.-]|cv2\.(?:abi3|cpython)"),
}
# Wheels bundle these side by side, under names and symbols of their own.
HARMLESS = re.compile(r"lib(?:scipy_)?openblas|libgfortran|libquadmath|libffi")


def lacks_gil(kind: str, evidence: Evidence) -> bool:
    """Tell whether the crash is in a function that needs the GIL, called by an extension that had released it."""
    if _SAYS_NO_GIL.search(evidence.message or ""):
        return True
    called = [frame.function or "" for frame in _inside_interpreter(evidence.frames)]
    entry = next((name for name in reversed(called) if _C_API.match(name)), None)
    has_caller = any(role_of(frame) is Role.EXTENSION for frame in native_call(evidence.frames))
    if evidence.holds_gil is not False or kind in STUCK_KINDS or not has_caller or entry is None:
        return False
    return not _NEEDS_NO_GIL.match(entry)


def miscounts_references(kind: str, evidence: Evidence) -> bool:
    if lacks_gil(kind, evidence):
        return False
    inside = _inside_interpreter(evidence.frames)
    if kind in ("check-failed", "abort"):
        in_extension = not inside and any(role_of(frame) is Role.EXTENSION for frame in evidence.frames)
        return not in_extension and bool(_SAYS_REFERENCE_COUNT.search(evidence.message or ""))
    # faulthandler's dump has no native frames, but says when the collector was at work.
    if kind in _DAMAGE and evidence.collecting and not evidence.has_native_frames:
        return True
    if kind not in _DAMAGE or not inside or is_standard_module(inside[0]):
        return False
    # A stripped interpreter's collector has no names. It may also run a finaliser, which is Python code.
    nameless = evidence.collecting and evidence.holds_gil and inside[0].function is None
    return bool(nameless) or any(_COLLECTS_OR_DEALLOCATES.match(frame.function or "") for frame in inside)


def rivals(threads: Sequence[Thread], culprit: Frame | None) -> list[Thread]:
    """Return the other Python threads that were inside the culprit's library when a Python thread crashed there."""
    if culprit is None or not culprit.library or role_of(culprit) is not Role.EXTENSION:
        return []
    if not _has_python(crashed_frames(tuple(threads))):
        return []
    return [
        thread
        for thread in threads
        if not thread.crashed
        and _has_python(thread.frames)
        and any(frame.library == culprit.library for frame in native_call(thread.frames))
    ]


def _has_python(frames: Sequence[Frame]) -> bool:
    return any(frame.language == "python" for frame in frames)


def _inside_interpreter(frames: Sequence[Frame]) -> list[Frame]:
    """Return the interpreter's frames between the fault and the first extension or Python frame."""
    inner = itertools.takewhile(lambda frame: role_of(frame) is not Role.EXTENSION, native_call(frames))
    return [frame for frame in inner if role_of(frame) is Role.INTERPRETER]


def duplicate_libraries(evidence: Evidence) -> dict[str, list[str]]:
    """Map each library that is loaded more than once, and may matter to this crash, to the paths of its copies."""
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
    """Say what brought the library in, as far as its folder tells."""
    package = package_of(path) or ""
    if package.endswith(".libs"):
        return f" (bundled with {package.removesuffix('.libs')})"
    return f" (loaded by `import {package}`)" if package.isidentifier() else ""


def _family(name: str) -> str | None:
    for family, members in KNOWN_CONFLICTS.items():
        if members.match(name):
            return family
    match = _SHARED_LIBRARY.fullmatch(name[:200])
    return match[1] if match and not HARMLESS.match(name) else None
