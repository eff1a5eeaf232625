"""Finds out before a run what would otherwise fail after it."""

from __future__ import annotations

from .stdlib import open, os


def why_not_writable(path: str) -> str | None:
    """Makes its folder, and leaves the file as it is."""
    existed = os.path.lexists(path)
    try:
        os.makedirs(os.path.dirname(os.path.abspath(path)), exist_ok=True)
        if not existed or os.path.isfile(path) or os.path.isdir(path):  # Opening a pipe would end its reader.
            open(path, "ab").close()
        if not existed:
            os.remove(path)
    except OSError as error:
        return f"cannot write to {error.filename or path}: {error.strerror}"
    return None
