"""Makes a signature, which is equal for the same fault in another run, on another Python and in another build.

It names one function of the author's. Callers are left out, because an optimiser removes those that end in a tail call.
The interpreter, its standard modules and binding glue are left out, because their frames depend on the build.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from ..evidence import Evidence
from ..model import STUCK_KINDS, SUSPENDED, Frame
from .blame import is_runner, is_standard_library, runs_tests
from .frames import base_name, frame_label, short_name
from .roles import LAMBDA_HOSTS, Role, is_borrowed, is_glue, role_of

_CYCLE_NAMES = 3
#: So many words name a program, as in `python -m module`.
_COMMAND_WORDS = 3
_PATH = re.compile(r"(?:[\w.~-]*/)+")
# All access violations have this message, so it tells no two of them apart.
_BARE_STATUS = re.compile(r"[\w+ ]+ \(0x[0-9A-F]{8}\)")
_NUMBER = re.compile(r"\b0x[0-9a-fA-F]+\b|(?<![\w.])\d+\b")

# These are the suffixes of the copies and parts that an optimiser makes of a function.
_CLONE = re.compile(
    r"(?:\.(?:cold|isra|constprop|part|lto_priv|localalias|llvm|specialized|_omp_fn|omp_outlined\w*)(?:\.\d+)?)+$"
)
# Symbols and debug information spell numbers, built-in types and lambdas differently. They agree on a class's name.
_TEMPLATE_ARGUMENT = re.compile(r"(?<=\w)<([^<>,]*)(?:, …)?>")
_CLASS_NAME = re.compile(r"(?!(?:bool|char|short|int|long|unsigned|float|double|void|true|false)$)[A-Za-z_]\w*")
_LAMBDA_CALL = re.compile(r"(?<=\{lambda\})::(?:operator\(\)(?:<[^<>]*>)?|_FUN|__invoke)")
# In a symbol, a lambda stands after the function that it is written in.
_LAMBDA = re.compile(r"(\w[\w:]{0,200})(?:\([^()]{0,500}\))?(?: const)?::(\{lambda\(.{0,500}?\)#|'lambda|\$_)(\d*)")
_SAYS_NOTHING = re.compile(
    r"(?:\(anonymous namespace\)::)?_*"
    r"(?:operator\W+|\{lambda\}|call|callback|invoke|run|main|init|helper|worker|impl)_*"
)
# Python 3.12 gives comprehensions no frame of their own.
_COMPREHENSIONS = ("<listcomp>", "<setcomp>", "<dictcomp>")


def signature_of(kind: str, evidence: Evidence, frames: Sequence[Frame]) -> str:
    """Return the kind and the place of a fault. `frames` are those that can be blamed, the culprit first."""
    cycle = [frame for frame in evidence.frames if frame.repeats] if kind == "stack-overflow" else []
    # The stack runs out at any point of a cycle, so all of the cycle is named.
    parts = sorted(set(map(_native_name, _authors_frames(cycle))))[:_CYCLE_NAMES]
    parts = parts or [_native_name(frame) for frame in _authors_frames(frames)[:1]]
    return " | ".join([kind, *(parts or _without_native_frame(kind, evidence, frames, cycle))])


def generalised(message: str) -> str:
    """Return a message's first line, without the paths and numbers that change from run to run."""
    return _NUMBER.sub("N", _PATH.sub("", message[:300].partition("\n")[0]))[:120].strip()


def _authors_frames(frames: Sequence[Frame]) -> list[Frame]:
    """Return the extension's own frames, or those of its headers where the author's have left no name."""
    native = [
        frame for frame in frames if role_of(frame) is Role.EXTENSION and (_lambda_in(frame) or not is_glue(frame))
    ]
    if native and is_borrowed(native[0]) and not _lambda_in(native[0]):
        return [frame for frame in native if frame.function and not is_borrowed(frame)] or native
    return native


def _lambda_in(frame: Frame) -> re.Match[str] | None:
    """Find the author's lambda in a frame that has no debug information, even one that it was inlined into."""
    if frame.line or not frame.function:
        return None
    name = short_name(frame.function)
    if not ("{lambda}" in name or LAMBDA_HOSTS.match(name) or is_glue(frame)):
        return None
    found = _LAMBDA.finditer(frame.function[:2000])
    return next((match for match in found if not is_glue(Frame(function=match[1]))), None)


def _native_name(frame: Frame) -> str:
    if not frame.function:
        return frame_label(frame).replace("+0x", "+")
    if match := _lambda_in(frame):
        # The second lambda is `#2` for GNU's demangler, `'lambda0'` for LLVM's, and `$_1` in clang's symbols.
        number = int(match[3][:9]) + {"'lambda": 2, "$_": 1}.get(match[2], 0) if match[3] else 1
        return f"{match[1]}::{{lambda#{number}}}"
    name = _LAMBDA_CALL.sub("", short_name(_CLONE.sub("", frame.function)))
    name = _TEMPLATE_ARGUMENT.sub(lambda group: f"<{group[1]}>" if _CLASS_NAME.fullmatch(group[1]) else "", name)
    if name.endswith(("{lambda}", "{{closure}}")) and frame.file and frame.line:
        # One function may hold many lambdas, as a module's bindings do, and debug information does not number them.
        return f"{name} ({base_name(frame.file)}:{frame.line})"
    if _SAYS_NOTHING.fullmatch(name) or LAMBDA_HOSTS.match(name):
        # A library's file name goes on with its version, or with that of the Python that it was built for.
        owner = base_name(frame.library or "").partition(".")[0] or base_name(frame.file or "")
        return f"{name} ({owner})" if owner else name
    return name


def _without_native_frame(kind: str, evidence: Evidence, blamed: Sequence[Frame], cycle: Sequence[Frame]) -> list[str]:
    """Tell faults apart by their Python function and their message, or else by whatever is known."""
    names = sorted(map(_python_name, _authors_python(cycle)))[:1] or [
        *map(_python_name, _python_frames(kind, evidence))
    ]
    parts = names[:1]
    if not parts and blamed and evidence.stack_source not in ("live", "gdb"):
        # A log may hold nothing but the interpreter's frames, and its faults would then all be one.
        parts = [_native_name(blamed[0])]
    message = evidence.message if kind != "timeout" else None
    if message and not (parts and evidence.platform == "windows" and _BARE_STATUS.fullmatch(message)):
        parts.append(generalised(message))
    if parts:
        return parts
    if evidence.command:  # With no stack, only this tells one program's deaths from another's.
        return [generalised(" ".join(evidence.command[:_COMMAND_WORDS]))]
    if evidence.signal:
        return [evidence.signal]
    return [] if evidence.exit_status is None else [f"status {evidence.exit_status}"]


def _python_frames(kind: str, evidence: Evidence) -> list[Frame]:
    """Return the author's Python frames, and the standard library's only where there are no others."""
    standard = [frame for frame in evidence.frames if frame.language == "python" and not is_runner(frame)]
    # A stuck thread or a pool's worker that runs none of the author's code is tied to a thread that does.
    threads = sorted(evidence.threads, key=lambda thread: (thread.state != SUSPENDED, not runs_tests(thread)))
    others = [frame for thread in threads if standard or kind in STUCK_KINDS for frame in thread.frames]
    return _authors_python(evidence.frames) or _authors_python(others) or standard


def _authors_python(frames: Sequence[Frame]) -> list[Frame]:
    python = (frame for frame in frames if frame.language == "python" and frame.function not in _COMPREHENSIONS)
    return [frame for frame in python if not (is_runner(frame) or is_standard_library(frame))]


def _python_name(frame: Frame) -> str:
    *folders, file = (frame.file or "").replace("\\", "/").split("/")
    if folders and file == "__init__.py":
        file = f"{folders[-1]}/{file}"
    return f"{file}:{frame.line if frame.function == '<lambda>' else frame.function}"
