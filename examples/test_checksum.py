"""One of these tests hands zlib a bad pointer. Try it with and without --native-crash."""

import ctypes
import ctypes.util

zlib = ctypes.CDLL(ctypes.util.find_library("z"))
zlib.crc32.restype = ctypes.c_uint32


def test_bytes():
    assert zlib.crc32(0, b"pytest", 6) == 0xB7198FCC


def test_number():
    assert zlib.crc32(0, 42, 6)  # zlib takes 42 for an address


def test_nothing():
    assert zlib.crc32(0, b"", 0) == 0
