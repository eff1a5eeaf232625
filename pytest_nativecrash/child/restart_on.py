"""Recognises the errors after which a process is of no use to later tests, although it lives."""

from __future__ import annotations

import itertools
import re
import traceback
from collections.abc import Iterator

import pytest

from ..settings import SETTINGS

__tracebackhide__ = True

#: CUDA's driver_types.h says of these errors that the process must be relaunched. Each has its `cudaGetErrorString`.
_STICKY_CUDA_ERRORS = {
    "Contained": "Invalid access of peer GPU memory over nvlink",
    "IllegalAddress": "an illegal memory access was encountered",
    "LaunchTimeout": "the launch timed out and was terminated",
    "Assert": "device-side assert triggered",
    "HardwareStackError": "hardware stack error",
    "IllegalInstruction": "an illegal instruction was encountered",
    "MisalignedAddress": "misaligned address",
    "InvalidAddressSpace": "operation not supported on global/shared address space",
    "InvalidPc": "invalid program counter",
    "LaunchFailure": "unspecified launch failure",
    "TensorMemoryLeak": "tensor memory not completely freed",
    "MpsClientTerminated": "the MPS client has been terminated by the server",
    "ExternalDevice": "in external entity outside of CUDA",
}
# The driver spells the same names in capitals, and one of them differently.
_CUDA_NAME = "|".join(re.sub("(?=[A-Z])", "_?", name) for name in (*_STICKY_CUDA_ERRORS, "LaunchFailed"))
_STICKY = rf"(?i)cuda_?error(?:{_CUDA_NAME})\b|cuda.{{0,200}}?(?:{'|'.join(_STICKY_CUDA_ERRORS.values())})"
_MOST_ERRORS = 200
_LONGEST_TEXT = 1 << 16
_TITLE = "process replaced"


def why_restart(config: pytest.Config, raised: BaseException) -> str | None:
    """Say how this exception, or one that it wraps, makes the process unfit for the next test."""
    # A skip may quote the error that it is there to avoid.
    if isinstance(raised, pytest.skip.Exception):
        return None
    for error in itertools.islice(_with_wrapped(raised), _MOST_ERRORS):
        text = "".join(traceback.format_exception_only(error))[:_LONGEST_TEXT]
        for pattern in config.stash[SETTINGS].restart_on:
            if pattern.search(text):
                return f"matches {pattern.pattern!r} of native_crash_restart_on"
        if "cuda" in text.lower() and re.search(_STICKY, text):  # Each new process would have to compile it.
            return "leaves CUDA unusable in its process"
    return None


def note_replacement(report: pytest.TestReport, cause: str) -> None:
    note = f"The next test gets a new process, because this error {cause}."
    if add_section := getattr(report.longrepr, "addsection", None):
        add_section(_TITLE, note)
    else:
        report.sections.append((_TITLE, note))


def _with_wrapped(raised: BaseException) -> Iterator[BaseException]:
    """Yield the exception, its causes, the members of a group and the exceptions among its arguments."""
    errors = [raised]
    for error in errors:
        yield error
        groups = (value for value in error.args if type(value) in (list, tuple))
        wrapped = (error.__cause__, error.__context__, *error.args, *itertools.chain.from_iterable(groups))
        errors += [one for one in wrapped if isinstance(one, BaseException) and not any(one is old for old in errors)]
