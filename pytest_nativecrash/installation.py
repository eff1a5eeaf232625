"""Tells an installed file from a project's own by its path, which may come from any system."""

from __future__ import annotations

import functools
import re
import sys

#: Windows has no `sys.abiflags` before Python 3.14, and `sysconfig` is slow to load.
IS_FREE_THREADED = "free-threading" in sys.version

_PACKAGES = re.compile(r"(?:^|[/\\])(?:site|dist)-packages(?=[/\\])")
_STANDARD_LIBRARY = re.compile(r"[/\\]lib(?:64)?/python\d[\d.t]*(?=/)|\\Lib(?=\\)")


@functools.lru_cache(maxsize=1024)
def split_package_path(path: str) -> tuple[str, str] | None:
    """Return the site-packages folder that holds a file and the file's path below it, or None if there is none."""
    return _split_after(_PACKAGES, path)


def package_of(path: str) -> str | None:
    """Return the name of the folder in site-packages that a file lies under, such as "numpy" or "numpy.libs"."""
    _, inner = split_package_path(path) or ("", "")
    name, separator, _ = inner.replace("\\", "/").partition("/")
    return name if separator else None


def split_installed_path(path: str) -> tuple[str, str] | None:
    """Split a path as `split_package_path` does, and that of a standard library's file too."""
    return split_package_path(path) or _split_after(_STANDARD_LIBRARY, path)


def is_installed(path: str) -> bool:
    """Tell whether a file belongs to an installed package or to the standard library."""
    return split_installed_path(path) is not None


def is_in_standard_library(path: str) -> bool:
    return is_installed(path) and not split_package_path(path)


def _split_after(folder: re.Pattern[str], path: str) -> tuple[str, str] | None:
    end = max((match.end() for match in folder.finditer(path)), default=None)
    return None if end is None else (path[:end], path[end + 1 :])
