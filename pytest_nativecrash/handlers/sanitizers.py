"""A sanitizer ends its process with a bare system call. This has it held first, as at `exit()`, for its stacks."""

from __future__ import annotations

from ..system.debug_log import ignoring
from ..system.linux import EXIT_SIGNAL, libc
from ..system.stdlib import ctypes, mmap, os

# The sanitizer's callback takes no argument, and one in Python would need the GIL. So this is `raise(EXIT_SIGNAL)` as
# machine code, which the address of `raise` follows.
_RAISE = {
    # mov $EXIT_SIGNAL, %edi; jmp *0(%rip)
    "x86_64": b"\xbf" + EXIT_SIGNAL.to_bytes(4, "little") + b"\xff\x25\0\0\0\0",
    # mov w0, #EXIT_SIGNAL; ldr x16, 12; br x16; nop
    "aarch64": (0x52800000 | EXIT_SIGNAL << 5).to_bytes(4, "little") + bytes.fromhex("70000058 00021fd6 1f2003d5"),
}


def hold_at_sanitizer_exit() -> None:
    """Only a preloaded runtime is found, as ASan's and TSan's must be."""
    if not hasattr(libc, "__sanitizer_set_death_callback"):
        return
    address_of_raise = ctypes.cast(libc["raise"], ctypes.c_void_p).value or 0
    code = _RAISE[os.uname().machine] + address_of_raise.to_bytes(8, "little")
    # Not a Python object, which would be unmapped before LeakSanitizer runs.
    map_page = libc["mmap"]
    map_page.restype = ctypes.c_void_p
    size, flags = ctypes.c_size_t(mmap.PAGESIZE), mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    page = ctypes.c_void_p(map_page(None, size, mmap.PROT_READ | mmap.PROT_WRITE, flags, -1, ctypes.c_long(0)))
    with ignoring(OSError):
        if page.value == ctypes.c_void_p(-1).value:
            raise OSError("no page for the sanitizer's callback")
        ctypes.memmove(page, code, len(code))
        if libc.mprotect(page, size, mmap.PROT_READ | mmap.PROT_EXEC):
            raise OSError("the sanitizer's callback may not be executed")
        libc["__sanitizer_set_death_callback"](page)
