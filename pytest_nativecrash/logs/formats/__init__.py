"""One file for each format. A file lists its `OPENERS`; of those that match a line, the first wins."""

from __future__ import annotations

from .libraries import dmlc, glog, paddle, torch, ucx
from .python import exceptions, faulthandler, xdist
from .runtimes import backtrace, cxx, fortran, jvm, messages, rust
from .systems import apple, apple_ips, linux, shell, windows
from .tools import gdb, lldb, sanitizer, valgrind

# Formats that quote others come first: an exception or a what() may hold a dmlc check.
# gdb's frames are the least regular, so it follows those that start theirs alike, but for the sanitizers'.
_FORMATS = (
    exceptions, cxx, faulthandler, xdist, valgrind, rust, paddle, glog, dmlc, ucx, jvm, torch, backtrace,
    lldb, linux, gdb, sanitizer, apple_ips, apple, windows, fortran, messages, shell,
)  # fmt: skip

OPENERS = [opener for module in _FORMATS for opener in module.OPENERS]
