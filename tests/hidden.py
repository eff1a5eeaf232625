"""A scratch project for the mistakes in native/hidden.cpp."""

import pytest

from .support import native_line

BINDINGS = """
    from ctypes import c_void_p
    from faults import lib
    lib.copy_of.restype = lib.inverts_one_too_many.restype = lib.open_view.restype = c_void_p
    lib.release.argtypes = lib.close_view.argtypes = lib.read_view.argtypes = [c_void_p]
    class Owner:
        # Only the collector can free it, because it is part of a cycle.
        def __init__(self, pointer, free): self.pointer, self.free, self.cycle = pointer, free, self
        def __del__(self): self.free(self.pointer)
    def text(): return Owner(lib.inverts_one_too_many(), lib.release)
    def view(): return Owner(lib.open_view(), lib.close_view)
"""


def hidden_line(text):
    return native_line(text, "hidden.cpp")


@pytest.fixture(scope="module")
def hidden_project(build, new_project):
    library = build("-g", "-O1", source="hidden.cpp")
    return lambda: new_project(library).write(BINDINGS, "hidden.py")
