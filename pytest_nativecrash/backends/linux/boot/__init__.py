"""Arms a Python program that a test starts, by putting this folder with its `sitecustomize` on PYTHONPATH."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from ....process.stdlib import ctypes, os
from ..libc import libc


def armed_environment(dump_address: str, env: Mapping[Any, Any] | None) -> dict[str, str]:
    pairs = _own_variables() if env is None else env.items()
    variables = {os.fsdecode(name): os.fsdecode(value) for name, value in pairs}
    own_path = [variables["PYTHONPATH"]] if "PYTHONPATH" in variables else []
    variables["PYTHONPATH"] = os.pathsep.join(filter(None, [os.path.dirname(__file__), *own_path]))
    variables["PYTEST_NATIVECRASH_PROGRAM"] = ":".join([dump_address.encode().hex(), *own_path])
    return variables


def _own_variables() -> Iterator[tuple[bytes, bytes]]:
    """A program inherits the C library's environment, which has also what `putenv` or native code has set."""
    table = ctypes.POINTER(ctypes.c_char_p).in_dll(libc, "environ")
    for entry in itertools.takewhile(bool, map(table.__getitem__, itertools.count())):
        name, _, value = entry.partition(b"=")
        yield name, value
