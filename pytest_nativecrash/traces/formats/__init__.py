"""One file for each format. A file lists its `OPENERS`; of those that match a line, the first wins."""

from __future__ import annotations

from .libraries import dmlc, glog, torch
from .python import exceptions, faulthandler
from .runtimes import backtrace, cxx, fortran, messages, rust
from .systems import apple, shell
from .tools import gdb, lldb, sanitizer, valgrind

# Formats that quote others come first: an exception or a what() may hold a dmlc check.
_FORMATS = (
    exceptions,
    cxx,
    faulthandler,
    sanitizer,
    valgrind,
    rust,
    glog,
    dmlc,
    backtrace,
    torch,
    lldb,
    gdb,
    apple,
    fortran,
    messages,
    shell,
)

OPENERS = [opener for module in _FORMATS for opener in module.OPENERS]
