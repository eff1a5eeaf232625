"""One file for each format. A file lists its `OPENERS`; of those that match a line, the first wins."""

from __future__ import annotations

from . import backtrace, cxx, dmlc, exceptions, faulthandler, glog, messages, rust, sanitizer, shell

# Formats that quote others come first: an exception or a what() may hold a dmlc check.
_FORMATS = (exceptions, cxx, faulthandler, sanitizer, rust, glog, dmlc, backtrace, messages, shell)

OPENERS = [opener for module in _FORMATS for opener in module.OPENERS]
