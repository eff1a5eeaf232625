"""Reads valgrind's XML, and tells a mistake from the noise of the interpreter, the loader and the C library."""

from __future__ import annotations

import itertools
import os
import re
import xml.etree.ElementTree as ET
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..evidence import Evidence
from ..model import Frame, Thread
from .blame import culprit_of, native_call
from .frames import base_name, frame_label
from .pyx_lines import in_pyx
from .roles import Role, role_of

FREED, ALLOCATED, CONFLICT = "the block was freed by", "the block was allocated by", "the other access"
_MOST_FINDINGS = 5

_PAIR = re.compile(r"<count>(\d+)</count>\s*<unique>(\w+)</unique>")
_ADDRESS = re.compile(r"0x[0-9a-fA-F]+")
# Addresses and thread numbers differ from run to run, and the stacks say more.
_INCIDENTAL = re.compile(r" (?:at )?0x[0-9a-fA-F]+(?=$| )| by thread #\d+| in loss record .*")
_OUTSIDE_ALL_BLOCKS = "is not stack'd, malloc'd or (recently) free'd"
_VECTOR_READ = re.compile(r"Invalid read of size (?:16|32|64)$")
_COPY_ONTO_ITSELF = re.compile(r"\((0x\w+), \1\b")

_LOADER = re.compile(r"ld-(?:linux|musl|\d)|ld64?\.so")
_C_LIBRARY = re.compile(r"lib(?:c|pthread)[.-]")
# helgrind knows only pthread's locks. These libraries order their threads' work by futexes and atomics of their own.
_OWN_LOCKS_LIBRARY = re.compile(r"lib(?:gomp|omp|iomp5|tbb\w*|\w*openblas\w*|mkl_\w+|blis|jemalloc|mimalloc|jvm)[.-]")
_OWN_LOCKS_FUNCTION = re.compile(
    r"\._omp_fn\.|\.omp_outlined|^GOMP_|\b(?:tbb|absl|rayon(?:_core)?|crossbeam\w*|parking_lot\w*|tokio)::"
    r"|\bstd::(?:sys::|thread::[a-z])|^pthread_once|^__pthread_once|^__cxa_guard_|_Sp_counted_|__release_shared"
)
_ATOMIC_FILE = re.compile(r"(?:^|/)(?:py)?atomic\w*(?:\.h|\.rs)?$|/__atomic/")
_CALLED_WITHOUT_GIL = re.compile(
    r"_?Py(?:GILState_|Eval_\w*(?:Thread|Lock)|Thread|Mutex_|Mem_Raw|Mem_\wetAllocator|_(?:AddPendingCall|Is))"
    r"|(?:take|drop)_gil"
)
_RAISES_SIGNAL = re.compile(r"faulthandler_")


class Error(NamedTuple):
    #: valgrind prints an error once and then only counts it, under this number. A fork goes on with the same numbers.
    number: str
    kind: str
    what: str
    #: These sentences tell of the block, or of the other access of a race.
    details: tuple[str, ...]
    #: The first is that of the access. The others are named FREED, ALLOCATED or CONFLICT.
    stacks: tuple[Thread, ...]

    @property
    def frames(self) -> tuple[Frame, ...]:
        return self.stacks[0].frames

    def stack(self, name: str) -> tuple[Frame, ...]:
        return next((stack.frames for stack in self.stacks if stack.name == name), ())

    @property
    def evidence(self) -> Evidence:
        message = "\n".join(_INCIDENTAL.sub("", line) for line in (self.what, *self.details))
        return Evidence(kind="sanitizer", fatal=False, message=message, threads=self.stacks, stack_source="output")


def read_findings(xml: str) -> list[Error]:
    """Return the errors in a part of valgrind's output, without the noise."""
    return [error for error in map(_error, _elements(xml, "error")) if not _is_noise(error)]


def read_counts(xml: str) -> dict[str, int]:
    """Return how often each error has happened, by its number. valgrind writes this when a process ends."""
    return {number: int(count) for count, number in _PAIR.findall(xml)}


def read_death(xml: str, findings: list[Error]) -> Evidence | None:
    """Return the signal that ended the process, with its stack. The access that faulted is taken out of `findings`."""
    element = next(iter(_elements(xml, "fatal_signal")), None)
    if element is None:
        return None
    signal, frames, address = element.findtext("signame"), _frames(element.find("stack")), element.findtext("siaddr")
    # A handler that raises the signal again stands on top of the fault.
    handler = max((at for at, frame in enumerate(frames, 1) if _RAISES_SIGNAL.match(frame.function or "")), default=0)
    frames = frames[handler:]
    last = findings[-1] if findings and signal in ("SIGSEGV", "SIGBUS") else None
    if last and any(_OUTSIDE_ALL_BLOCKS in line for line in last.details):
        frames, address = last.frames, _ADDRESS.findall(" ".join(last.details))[0]
        findings.pop()
    return Evidence(
        signal=signal,
        fault_address=int(address, 16) if address and signal in ("SIGSEGV", "SIGBUS") else None,
        threads=(Thread(crashed=True, frames=frames),),
        stack_source="output",
    )


def most_telling(findings: Iterable[Error]) -> list[Error]:
    """Keep the first finding in each function of an extension. One mistake often causes dozens of errors."""
    kept: dict[str, Error] = {}
    for error in findings:
        culprit = _extension_in(error.frames)
        if culprit or not kept:
            kept.setdefault(frame_label(culprit) if culprit else "", error)
    return list(kept.values())[:_MOST_FINDINGS]


def freed_too_early_by(error: Error) -> Frame | None:
    """Return the extension's frame that freed a block which only the interpreter went on to use."""
    return None if _extension_in(error.frames) else _extension_in(error.stack(FREED))


def _is_noise(error: Error) -> bool:
    if error.kind == "unreadable":
        return False
    inner = list(itertools.takewhile(lambda frame: role_of(frame) is Role.RUNTIME, error.frames))
    if error.kind == "Race":
        accesses = error.frames, error.stack(CONFLICT)
        return any(map(_synchronises, accesses)) or not any(map(_extension_in, accesses))
    if error.kind == "InvalidRead":
        # The loader and the C library read whole words or vectors at the end of a string, within the same page.
        in_loader = any(_LOADER.match(_library(frame)) for frame in inner)
        by_vector = bool(inner and _C_LIBRARY.match(_library(inner[0])) and _VECTOR_READ.match(error.what))
        return in_loader or (by_vector and not any(_OUTSIDE_ALL_BLOCKS in line for line in error.details))
    if error.kind == "Overlap":  # Compilers copy a structure onto itself with `memcpy`.
        return bool(_COPY_ONTO_ITSELF.search(error.what))
    if error.kind in ("UninitValue", "UninitCondition"):  # The interpreter uses such values on purpose.
        return not any(role_of(frame) is Role.EXTENSION for frame in error.frames[len(inner) :][:1])
    if error.kind in ("SyscallParam", "Leak_DefinitelyLost"):
        return not _extension_in(error.frames)
    # The other kinds are hints, such as a lock order or a huge size, that correct programs cause too.
    return error.kind not in ("InvalidWrite", "InvalidFree", "MismatchedFree", "InvalidJump")


def _synchronises(access: Sequence[Frame]) -> bool:
    """Tell whether an access is part of a lock, or is ordered by one that helgrind cannot see."""
    call = native_call(access)
    if not call:
        return True
    below = list(itertools.takewhile(lambda frame: role_of(frame) is not Role.EXTENSION, call))
    return (
        # valgrind has its own `memcpy` and the like, so what is left in the C library guards itself.
        bool(_C_LIBRARY.match(_library(call[0])) or _LOADER.match(_library(call[0])))
        or (call[0].function or "").lstrip("_").startswith(("pthread_", "mutex_", "sem_", "my_memcmp"))
        or any(_ATOMIC_FILE.search(frame.file or "") for frame in call[: len(below) + 1])
        or any(_CALLED_WITHOUT_GIL.match(frame.function or "") for frame in below)
        or any(
            _OWN_LOCKS_LIBRARY.match(_library(one)) or _OWN_LOCKS_FUNCTION.search(one.function or "") for one in call
        )
    )


def _extension_in(frames: Sequence[Frame]) -> Frame | None:
    culprit = culprit_of(frames)
    return culprit if culprit and role_of(culprit) is Role.EXTENSION else None


def _library(frame: Frame) -> str:
    return base_name(frame.library or "")


def _elements(xml: str, tag: str) -> list[ET.Element]:
    """Parse each element by itself, since the document is unfinished for as long as its process lives."""
    elements = []
    for rest in xml.split(f"<{tag}>")[1:]:
        content, is_closed, _ = rest.partition(f"</{tag}>")
        try:
            elements += [ET.fromstring(f"<{tag}>{content}</{tag}>")] if is_closed else []
        except ET.ParseError:  # It must still fail its test.
            elements.append(ET.Element(tag))
    return elements


def _error(element: ET.Element) -> Error:
    details: list[str] = []
    stacks = [Thread(crashed=True, frames=_frames(element.find("stack")))]
    for child in element:
        if child.tag in ("auxwhat", "xauxwhat"):
            details.append(child.findtext("text") or child.text or "")
        elif child.tag == "stack" and details:
            stacks.append(Thread(name=_title(details[-1]), frames=_frames(child)))
    what = element.findtext("what") or element.findtext("xwhat/text") or "valgrind wrote an error that is not valid XML"
    details = [line for line in details if not line.startswith("Block was alloc'd")]
    kind = element.findtext("kind") or "unreadable"
    return Error(element.findtext("unique") or "", kind, what, tuple(details), tuple(stacks))


def _title(detail: str) -> str:
    titles = (("free'd", FREED), ("alloc'd", ALLOCATED), ("conflicts", CONFLICT))
    return next((title for word, title in titles if word in detail), _INCIDENTAL.sub("", detail))


def _frames(stack: ET.Element | None) -> tuple[Frame, ...]:
    frames = []
    for frame in stack.iter("frame") if stack is not None else ():
        file, line = frame.findtext("file"), frame.findtext("line") or ""
        path = os.path.join(frame.findtext("dir") or "", file) if file else None
        function = (frame.findtext("fn") or "").partition("@")[0] or None
        number = int(line) if line.isdecimal() else None
        frames.append(in_pyx(Frame("native", function, path, number, frame.findtext("obj"))))
    return tuple(frames)
