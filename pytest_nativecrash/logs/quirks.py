"""What really differs between formats. Each function amends the piece that was read from a row of `formats`."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace

from ..evidence import Evidence
from ..model import Frame, Thread
from .log import Block
from .messages import kind_in_words, raised_above, whole_message
from .pieces import Piece, Role
from .reader import Fields
from .stacks import Start
from .traces import Layout, Trace

_WHAT = re.compile(r"what\(\): *(.*)")

_RUST_NAME = re.compile(r"::|^_*rust_")
# On macOS each C name has one more underscore, which these names give away.
_MACH_O_NAME = re.compile(
    r"_(?:rust_begin_unwind|rust_panic|__rust_\w+|main|_pthread_(?:start|body|deallocate|joiner_wake)|ffi_call\w*"
    r"|_Py[A-Z_]\w+|Py_RunMain|cfunction_\w+|method_vectorcall\w*|pymain_\w+)$"
)
_SECOND_PANIC = re.compile(r"panic in a (?:function that cannot unwind|destructor during cleanup)")

_LEAK = ("Direct leak of ", "Indirect leak of ")
_INTERPRETER = re.compile(
    r"^_?Py[A-Z_]|(?:^|/)(?:Objects|Python|Modules|Parser)/|/(?:lib)?python[\d.]*t?(?:\.so[\d.]*)?$"
)
_REPORT_STACKS = 8

_NO_BACKTRACE = "Rust prints a panic's stack only with RUST_BACKTRACE=1."
_NO_SYMBOLS = "Rust's backtrace is left out: the library has no symbols, so the names in it are not to be trusted."
_NO_UBSAN_STACK = "UBSan prints a stack only with UBSAN_OPTIONS=print_stacktrace=1."
_ONLY_EXPORTS = "Paddle's traceback leaves out every function that its library does not export."
_NEAREST = "UCX names a frame that has no source file after the nearest exported function, which may be another."


def _with(piece: Piece, **changes: object) -> Piece:
    return replace(piece, evidence=replace(piece.evidence, **changes))  # type: ignore[arg-type]


def _noted(piece: Piece, note: str) -> Piece:
    return _with(piece, notes=(*piece.evidence.notes, note))


def _with_frames(piece: Piece, frames: Iterable[Frame]) -> Piece:
    return _with(piece, threads=(replace(piece.evidence.threads[0], frames=tuple(frames)),))


def uncaught_exception(piece: Piece, fields: Fields, block: Block) -> Piece:
    """Read the text of a C++ exception, which may be on the next line and may hold a library's own stack."""
    what = fields.get("text")
    if what is None and (line := block.take_if(_WHAT, 4)):
        what = line[1]
    message = what is not None and whole_message(what, block)
    trace = Trace(Layout(Start.CALL, patience=3), {})
    if message:
        trace.read(block)
    kind = kind_in_words(message or None, fields["type"]) or "uncaught-exception"
    evidence = replace(piece.evidence, kind=kind, message=message or f"uncaught exception of type {fields['type']}")
    return replace(piece, evidence=trace.onto(evidence))


def dmlc_traceback(piece: Piece, fields: Fields, block: Block) -> Piece | None:
    """Put the message together. MXNet raises its errors as IndexError and so on too, but then they show native code."""
    if not (piece.evidence.has_native_frames or "file" in fields or fields["type"].endswith("MXNetError")):
        return None
    words = whole_message(fields["words"], block) if "words" in fields else ""
    return _with(piece, message=f"{fields['file']}:{fields['number']}: {words}" if "file" in fields else words)


def numpy_import(piece: Piece, fields: Fields, block: Block) -> Piece:
    """NumPy repeats an error that may stand above, so this is no second one."""
    return replace(_with(piece, error_type="ImportError"), chained=True)


def xdist_test(piece: Piece, fields: Fields, block: Block) -> Piece:
    """Find the test's name, which is printed as Python's repr, or else in the worker's next line."""
    if "quoted" in fields:
        return _with(piece, nodeid=re.sub(r"""\\([\\'"])""", r"\1", fields["quoted"]))
    failed = block.take_if(re.compile(rf"\[{piece.worker}\] (?:\[[ \d%/]+\] )?FAILED (\S.*)"), 2)
    return _with(piece, nodeid=failed[1] if failed else None)


def memory_report(piece: Piece, fields: Fields, block: Block) -> Piece:
    """Put the stack that matters first. Later ones, such as where a block was freed, stay as named threads."""
    evidence = piece.evidence
    if not evidence.threads:
        return _noted(piece, _NO_UBSAN_STACK) if "place" in fields else piece
    first, *others = sorted(evidence.threads, key=_is_pythons_leak)[:_REPORT_STACKS]
    message = (evidence.message or "").removeprefix(f"{fields.get('place')}: ")
    if first.name and first.name.startswith(_LEAK):
        message += "\n" + first.name.removesuffix(" allocated from")
    threads = (replace(first, name=None, crashed=True), *(replace(other, crashed=False) for other in others))
    return _with(piece, message=message, threads=threads)


def _is_pythons_leak(stack: Thread) -> bool:
    """The interpreter leaves much of its memory to the end of the process."""
    places = (place for frame in stack.frames[1:2] for place in (frame.function, frame.file, frame.library))
    return (stack.name or "").startswith(_LEAK) and any(_INTERPRETER.search(place or "") for place in places)


def rust(piece: Piece, fields: Fields, block: Block) -> Piece:
    """Check the names in a backtrace, and keep the place of the panic in the message only if there is none."""
    if _SECOND_PANIC.match(fields.get("text", "")):
        piece = replace(piece, role=Role.AFTERWORD)
    frames = piece.evidence.frames
    if not frames:
        return _noted(piece, _NO_BACKTRACE) if "hint" in fields else piece
    # The trace starts in Rust's runtime. Other names there are the nearest exports of a stripped library.
    if not any(_RUST_NAME.search(frame.function or "") for frame in frames[:4]):
        return _noted(_with(piece, threads=()), _NO_SYMBOLS)
    if any(_MACH_O_NAME.match(frame.function or "") for frame in frames):
        piece = _with_frames(piece, map(_without_underscore, frames))
    return _with(piece, message=fields.get("text"))


def _without_underscore(frame: Frame) -> Frame:
    if not frame.function or "::" in frame.function:
        return frame
    return replace(frame, function=frame.function.removeprefix("_"))


def jvm(piece: Piece, fields: Fields, block: Block) -> Piece:
    """Tell the `hs_err_pid` file from the console's summary of it, below which it may be pasted."""
    evidence = piece.evidence
    if evidence.kind and "status" not in fields:
        piece = _with(piece, message=", ".join(filter(None, ["Java VM", evidence.message])))
    elif "status" not in fields:
        piece = _with(piece, message=None)
    return replace(piece, role=Role.DUMP) if len(evidence.frames) > 1 else piece


def fortran(piece: Piece, fields: Fields, block: Block) -> Piece | None:
    """Add the place of a runtime error. A STOP may also be a word of a sentence, or a statement in a source file."""
    if "file" in fields:
        return _with(piece, message=f"{fields['file']}:{fields['number']}: {piece.evidence.message}")
    if piece.evidence.frames or "STOP" not in fields["text"][:10]:
        return piece
    return piece if block.opens_line() and not block.margin.isspace() else None


def paddle(piece: Piece, fields: Fields, block: Block) -> Piece:
    """Decide what the traceback is, which only the summary below it says."""
    evidence = piece.evidence
    if evidence.frames:
        piece = _noted(piece, _ONLY_EXPORTS)
    if "signal" in fields:
        # For a signal that was sent, the address is the sender's pid, and 0 may stand for a wild pointer.
        address = evidence.fault_address or 0
        is_known = address and address & 0xFFFFFFFF != int(fields["receiver"])
        return replace(_with(piece, fault_address=address if is_known else None), role=Role.BANNER)
    if not evidence.message:
        # Without the summary, nothing shows that the innermost frames were pasted.
        return _with(piece, threads=()) if "recent call last" in fields["line"] else piece
    piece = replace(_with(piece, kind=kind_in_words(evidence.message, None) or "check-failed"), role=Role.MESSAGE)
    return (not evidence.error_type and raised_above(piece, block)) or piece


def ucx(piece: Piece, fields: Fields, block: Block) -> Piece:
    frames = piece.evidence.frames
    is_nearest = frames and frames[0].function and not (frames[0].file or frames[0].library)
    return _noted(piece, _NEAREST) if is_nearest else piece


def open_mpi(piece: Piece, fields: Fields, block: Block) -> Piece | None:
    """Take the pid from the tag that stands before each line."""
    pid = re.search(r":(\d{1,9})\] $", block.margin[-20:])
    return replace(piece, pids=frozenset([int(pid[1])] if pid else [])) if "signal" in fields else None


def gdb_ending(piece: Piece, fields: Fields, block: Block) -> Piece:
    """gdb says the same when it opens a core file and when the program that it runs has died."""
    return piece if piece.evidence.threads else replace(piece, role=Role.EXIT)


def coredump(piece: Piece, fields: Fields, block: Block) -> Piece:
    """Add the crashed thread's id, since that is the one in the kernel's line."""
    evidence = piece.evidence
    if not evidence.threads and not evidence.signal:
        return Piece(Role.DUMP, Evidence(kind="unknown"))
    return replace(piece, pids=piece.pids | {thread.id for thread in evidence.threads if thread.crashed and thread.id})


def clash(piece: Piece, fields: Fields, block: Block) -> Piece:
    pair = (fields["one"], fields["other"])
    return _with(piece, clashes=(pair,), libraries=tuple(path for path in pair if path.startswith("/")))


def bare_description(piece: Piece, fields: Fields, block: Block) -> Piece | None:
    """Tell a shell's bare "Aborted" from the same word at the end of a sentence."""
    after_progress = fields["signal"] == "Segmentation fault" and block.margin.endswith(("]", "."))
    is_shells = "core" in fields or after_progress or block.opens_line()
    return piece if is_shells and not block.margin.endswith("# ") else None
