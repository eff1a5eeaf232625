"""Replaces a report file in one step, so that a job that is killed leaves either the old text or the new."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
from collections.abc import Iterator

_DESCRIPTOR_PATHS = ("/dev/std", "/dev/fd/", "/proc/")


def is_replaceable(path: str) -> bool:
    """Tell whether the path is free or a plain file. A pipe, a device or our own output can be written only once."""
    if os.path.abspath(path).startswith(_DESCRIPTOR_PATHS):
        return False
    try:
        found = os.stat(path)
    except OSError:
        return True
    for descriptor in (1, 2):
        with contextlib.suppress(OSError):
            if os.path.samestat(found, os.fstat(descriptor)):
                return False
    return stat.S_ISREG(found.st_mode)


@contextlib.contextmanager
def replacing(path: str) -> Iterator[str]:
    """Give a path to write to, and move that file into place after the block. Links and permissions stay.

    Where no file can be made beside the target, this gives the target itself.
    """
    os.makedirs(os.path.dirname(os.path.abspath(path)), exist_ok=True)
    target = os.path.realpath(path)
    # The name has no report's ending, so that a CI system's `*.xml` does not pick it up.
    draft = os.path.join(os.path.dirname(target), f".nativecrash-{os.urandom(8).hex()}.tmp")
    if not is_replaceable(path) or not _create_like(draft, target):
        yield path
        return
    try:
        yield draft
        _move(draft, target)
    finally:
        with contextlib.suppress(OSError):
            os.remove(draft)


def replace_text(path: str, text: str) -> None:
    with replacing(path) as draft, open(draft, "w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        file.write(text)


def _create_like(draft: str, target: str) -> bool:
    try:
        open(draft, "x").close()
    except PermissionError:
        return False
    except OSError as error:
        if error.errno == errno.EROFS:
            return False
        raise
    with contextlib.suppress(OSError, AttributeError):  # The target may be new, and Windows has no `chown`.
        earlier = os.stat(target)
        os.chmod(draft, stat.S_IMODE(earlier.st_mode))
        os.chown(draft, earlier.st_uid, earlier.st_gid)
    return True


def _move(draft: str, target: str) -> None:
    try:
        os.replace(draft, target)
    except OSError:
        # A file that is mounted into a container by itself, or open on Windows, can only be written in place.
        with open(draft, "rb") as source, open(target, "wb") as file:
            file.write(source.read())
