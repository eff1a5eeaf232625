"""Native errors that arrived as Python exceptions. Ordinary exceptions are passed over."""

from __future__ import annotations

import re
from dataclasses import replace

from ....evidence import Evidence
from ...frames import Stack
from ...log import Block
from ...pieces import Piece, opens
from ...tracebacks import EXCEPTION, raised
from ...wording import innermost, whole_message
from ..libraries import dmlc

_LOAD_FAILED = (
    r"cannot open shared object file|undefined symbol: |version [`'][\w.]+' not found|wrong ELF class"
    r"|invalid ELF header|cannot allocate memory in static TLS|failed to map segment|file too short"
    r"|cannot enable executable stack|ELF load command|symbol \S{1,300},? version \S{1,50} not defined"
    r"|Error loading shared library|Error relocating |^dlopen\(|DLL load failed"
)
# kind, cues, exception name, text
_NATIVE = (
    ("check-failed", "MXNetError", r"MXNetError$", r""),
    ("panic", "PanicException", r"PanicException$", r""),
    (
        "load-error",
        "shared undefined required ELF TLS segment short executable symbol relocating dlopen DLL",
        r"(?:Import|OS|Runtime|NotFound)Error$",
        _LOAD_FAILED,
    ),
    ("check-failed", "TVMError DGLError XGBoostError", r"(?:TVM|DGL|XGBoost)Error$", r"^\[\d\d:|^Traceback"),
    (
        "check-failed",
        "Check ASSERT",
        r"(?<!Assertion)Error$",
        r":\d+: Check failed: |INTERNAL ASSERT FAILED at ",
    ),
    ("out-of-memory", "enforce", r"Error$", r"^\[enforce fail at .{0,300}(?:allocate|not enough) memory"),
    ("check-failed", "enforce", r"Error$", r"^\[enforce fail at "),
    (
        "check-failed",
        "CUDA",
        r"Error$",
        r"^CUDA error: (?:an illegal|device-side|misaligned|unspecified launch)",
    ),
)
_RULES = [(kind, re.compile(name), re.compile(text)) for kind, _, name, text in _NATIVE]
_REWRITTEN = re.compile(r'\[bt\] \(|File "[^"]{1,1000}\.(?:cc|h|cu|cuh|cpp|hpp)", line \d+$')
# Source code only speaks of an error.
_MENTION = re.compile(r"(?:\b(?:except|raise|class|import) |[(#] ?)$")


@opens(" ".join(cues for _, cues, _, _ in _NATIVE), EXCEPTION)
def _exception(match: re.Match[str], block: Block) -> Piece | None:
    name, text = match["type"], match["text"]
    kind = next((kind for kind, names, texts in _RULES if names.search(name) and texts.search(text)), None)
    if not kind or _MENTION.search(block.margin[-10:]):
        return None
    if text.startswith("Traceback (most"):
        text, stack = dmlc.read_rewritten(block)
    else:
        text = whole_message(innermost(text).removeprefix("MXNetError: "), block)
        stack = dmlc.read_trace(block) if kind == "check-failed" else Stack()
    return raised(stack.onto(Evidence(kind=kind, message=text, error_type=name)), block.preceding())


@opens("Traceback", r"Error: Traceback \(most recent call last\):$")
def _under_pythons_name(match: re.Match[str], block: Block) -> Piece | None:
    """MXNet raises its errors as IndexError, ValueError and so on too."""
    if not any(map(_REWRITTEN.match, block.following())):
        return None
    name = re.split(r"[^\w.]", block.margin[-200:])[-1] + "Error"
    text, stack = dmlc.read_rewritten(block)
    return raised(stack.onto(Evidence(kind="check-failed", message=text, error_type=name)), block.preceding())


@opens("Original", r"Original error was: (.+)")
def _numpy_import(match: re.Match[str], block: Block) -> Piece | None:
    """NumPy ends a page of advice with the loader's words."""
    if not re.search(_LOAD_FAILED, match[1]):
        return None
    evidence = Evidence(kind="load-error", message=match[1], error_type="ImportError")
    return replace(raised(evidence, ()), chained=True)


OPENERS = (_exception, _under_pythons_name, _numpy_import)
