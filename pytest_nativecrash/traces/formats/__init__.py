"""One file for each format. A file lists its `OPENERS`; of those that match a line, the first wins."""

from __future__ import annotations

from . import (
    apple,
    backtrace,
    cxx,
    dmlc,
    exceptions,
    faulthandler,
    fortran,
    gdb,
    glog,
    lldb,
    messages,
    rust,
    sanitizer,
    shell,
    torch,
    valgrind,
)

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
