"""Errors after which a process is of no use to later tests, although it lives."""

from __future__ import annotations

import re
import traceback
from typing import NoReturn

import pytest

from ...compat.adapters import adapters_of
from ...compat.fixtures import tear_down_for
from ...ipc.status import Stage
from ...settings import SETTINGS
from ...system.debug_log import ignoring
from ...system.forking import flush_streams
from ...system.stdlib import os
from ..recorder import Recorder

__tracebackhide__ = True

#: The errors of which CUDA's driver_types.h says that the process must be relaunched: name, `cudaGetErrorString`.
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
_LONGEST_CHAIN = 8
_LONGEST_TEXT = 1 << 16
_TITLE = "process replaced"


def note_if_spoiled(config: pytest.Config, report: pytest.TestReport, error: BaseException, recorder: Recorder) -> None:
    # A skip may quote the error that it is there to avoid.
    if isinstance(error, pytest.skip.Exception) or not (cause := _cause(error, config.stash[SETTINGS].restart_on)):
        return
    recorder.is_spoiled = True
    note = f"The next test gets a new process, because this error {cause}."
    if add_section := getattr(report.longrepr, "addsection", None):
        add_section(_TITLE, note)
    else:
        report.sections.append((_TITLE, note))


def _cause(raised: BaseException, patterns: tuple[re.Pattern[str], ...]) -> str | None:
    error: BaseException | None = raised
    for _ in range(_LONGEST_CHAIN):
        if error is None:
            break
        text = "".join(traceback.format_exception_only(error))[:_LONGEST_TEXT]
        for pattern in patterns:
            if pattern.search(text):
                return f"matches {pattern.pattern!r} of native_crash_restart_on"
        if re.search(_STICKY, text):
            return "leaves CUDA unusable in its process"
        error = error.__cause__ or error.__context__
    return None


def retire(recorder: Recorder, item: pytest.Item) -> NoReturn:
    """After the last report of `item`. The guard, or xdist, starts the next process."""
    recorder.set_limit(recorder.timeout)
    # In a spoiled process a fixture may well fail, and no test is to blame.
    with ignoring(Exception, pytest.fail.Exception, pytest.skip.Exception):
        tear_down_for(item, None)
    for adapter in adapters_of(item.config):
        adapter.before_fork()
    flush_streams()
    recorder.handlers.wait_if_dying()
    recorder.progress.stage = Stage.RETIRED
    os._exit(0)
