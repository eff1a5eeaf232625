"""The two functions that a dying process needs, and that neither the C library nor Python can give it.

A function in Python would need the GIL, and the package has no compiled part. So each is a listing, with the bytes of
an instruction and its assembly on each line. The values in angle brackets follow the code, in words of eight bytes.

A test's Python program loads this file by itself. So it has a name of its own, and uses neither our package nor
`ctypes`, whose imports would slow each such program down.
"""

import _ctypes
import sys
from os import uname

_EXIT_CALLBACK_X86 = """
    8b 3d 0a 00 00 00  | mov  <number>, %edi
    ff 25 0c 00 00 00  | jmp  *<raise>
    00 00 00 00        | (padding)
"""
_EXIT_CALLBACK_ARM = """
    80 00 00 18  | ldr  w0, <number>
    b0 00 00 58  | ldr  x16, <raise>
    00 02 1f d6  | br   x16
    00 00 00 00  | (padding)
"""

# No unwind tables describe this code. libdw gets past it by the frame pointer, which must be at the frame's top. On
# x86-64, gdb expects the return address on top of the stack, so the frame lies below the stack pointer while it waits.
_WAITING_HANDLER_X86 = """
    48 89 6c 24 f8        | mov  %rbp, -8(%rsp)
    48 8d 6c 24 f8        | lea  -8(%rsp), %rbp
    89 7c 24 f0           | mov  %edi, -16(%rsp)
    41 b8 10 00 00 00     | mov  $16, %r8d
    8b 3d 36 00 00 00     | again: mov <descriptor>, %edi
    48 8d 74 24 f0        | lea  -16(%rsp), %rsi
    ba 02 00 00 00        | mov  $2, %edx
    b8 01 00 00 00        | mov  $SYS_write, %eax
    0f 05                 | syscall
    41 ff c8              | dec  %r8d
    75 e4                 | jnz  again
    48 8b 6c 24 f8        | mov  -8(%rsp), %rbp
    8b 7c 24 f0           | mov  -16(%rsp), %edi
    57                    | push %rdi
    31 f6                 | xor  %esi, %esi
    ff 15 16 00 00 00     | call *<signal>
    5f                    | pop  %rdi
    ff 25 17 00 00 00     | jmp  *<raise>
    00 00 00 00 00 00 00  | (padding)
"""
_WAITING_HANDLER_ARM = """
    fd 7b bf a9  | stp  x29, x30, [sp, #-16]!
    fd 03 00 91  | mov  x29, sp
    e0 0f 1f b8  | str  w0, [sp, #-16]!
    09 02 80 52  | mov  w9, #16
    00 02 00 18  | again: ldr w0, <descriptor>
    e1 03 00 91  | mov  x1, sp
    42 00 80 d2  | mov  x2, #2
    08 08 80 d2  | mov  x8, #SYS_write
    01 00 00 d4  | svc  #0
    29 05 00 71  | subs w9, w9, #1
    41 ff ff 54  | b.ne again
    e0 03 40 b9  | ldr  w0, [sp]
    01 00 80 d2  | mov  x1, #0
    30 01 00 58  | ldr  x16, <signal>
    00 02 3f d6  | blr  x16
    e0 07 41 b8  | ldr  w0, [sp], #16
    fd 7b c1 a8  | ldp  x29, x30, [sp], #16
    f0 00 00 58  | ldr  x16, <raise>
    00 02 1f d6  | br   x16
    00 00 00 00  | (padding)
"""

_LISTINGS = {
    "x86_64": (_EXIT_CALLBACK_X86, _WAITING_HANDLER_X86),
    "aarch64": (_EXIT_CALLBACK_ARM, _WAITING_HANDLER_ARM),
}
if sys.maxsize < 2**32 or uname().machine not in _LISTINGS:
    raise ImportError("there is no machine code for this processor")
_EXIT_CALLBACK, _WAITING_HANDLER = (
    bytes.fromhex("".join(line.partition("|")[0] for line in listing.splitlines()))
    for listing in _LISTINGS[uname().machine]
)

# These are PROT_READ with PROT_WRITE, PROT_READ with PROT_EXEC, and MAP_PRIVATE with MAP_ANONYMOUS.
_WRITABLE, _EXECUTABLE, _NEW_MEMORY = 0x3, 0x5, 0x22
_SMALLEST_PAGE = 4096
_INT_MASK = 0xFFFFFFFF


class _Word(_ctypes._SimpleCData):  # type: ignore[type-arg]
    _type_ = "l"


class _Function(_ctypes.CFuncPtr):
    _flags_, _restype_ = _ctypes.FUNCFLAG_CDECL, _Word


_ADDRESSES = {
    name: _ctypes.dlsym(_ctypes.dlopen(None), name)  # type: ignore[arg-type]
    for name in ("abs", "memcmp", "memcpy", "mmap", "mprotect", "raise", "signal")
}


def exit_callback(number: int) -> int:
    """Return the address of `void f() { raise(number); }`. Raises OSError where no new code may run."""
    return _load(_EXIT_CALLBACK, number, _ADDRESSES["raise"])


def waiting_handler(descriptor: int, is_fatal: bool = True) -> int:
    """Return the address of this signal handler. Raises OSError where no new code may run.

        void f(int number) {
          for (int count = 0; count < 16; ++count) write(descriptor, &number, 2);
          signal(number, SIG_DFL);
          raise(number);
        }

    Those are more writes than the socket has room for, so the thread waits for a watcher just as faulthandler does.
    If the signal is not to be fatal, `abs` takes the place of the last two functions, since it has no effect.
    """
    ending = ("signal", "raise") if is_fatal else ("abs", "abs")
    return _load(_WAITING_HANDLER, descriptor, *(_ADDRESSES[name] for name in ending))


def is_waiting_handler(address: int) -> bool:
    """Tell this by the code, since another copy of this file may have loaded it."""
    starts_page = address > 0 and not address % _SMALLEST_PAGE
    return starts_page and not _call("memcmp", address, _WAITING_HANDLER, len(_WAITING_HANDLER)) & _INT_MASK


def set_handler(number: int, address: int) -> None:
    _call("signal", number, address)


def _load(code: bytes, *words: int) -> int:
    code += b"".join(word.to_bytes(8, "little") for word in words)
    # The page of a Python object would be unmapped at shutdown, when a sanitizer or a destructor may still need it.
    page = _call("mmap", 0, len(code), _WRITABLE, _NEW_MEMORY, -1, 0)
    if page == -1:
        raise OSError("no page could be mapped for a handler")
    _call("memcpy", page, code, len(code))
    if _call("mprotect", page, len(code), _EXECUTABLE) & _INT_MASK:
        raise OSError("the system does not let a handler's page be executed")
    return page


def _call(name: str, *arguments: "int | bytes") -> int:
    """Call a function of the C library. If it returns an `int`, the upper half of the result means nothing."""
    words = (_Word(argument) if isinstance(argument, int) else argument for argument in arguments)
    return int(_Function(_ADDRESSES[name])(*words))
