"""All these tests pass, and one writes past its buffer. Try it with --native-crash-check=heap, or =memory."""

import ctypes
import ctypes.util

libc = ctypes.CDLL(ctypes.util.find_library("c"))


def label(text):
    buffer = ctypes.create_string_buffer(20)
    libc.strcpy(buffer, text)
    return buffer.value


def test_short():
    assert label(b"nineteen characters") == b"nineteen characters"


def test_full():
    assert label(b"twenty of characters") == b"twenty of characters"  # The closing zero is the 21st byte.


def test_empty():
    assert label(b"") == b""
