"""The Win32 functions and structures that this backend uses, other than dbghelp's."""

from __future__ import annotations

import functools
import sysconfig
from typing import Any

from ...process.stdlib import ctypes

BOOL, DWORD, QWORD, SIZE = ctypes.c_int, ctypes.c_uint32, ctypes.c_uint64, ctypes.c_size_t
HANDLE = POINTER = ctypes.c_void_p
TEXT = ctypes.c_wchar_p
THIS_PROCESS = HANDLE(-1)
BREAKPOINT = 0x80000003

_MACHINE_AMD64 = 0x8664
_CONTEXT_BYTES, _CONTEXT_ALIGNMENT = 1232, 16
# The type checker knows these names of ctypes only when it runs on Windows.
_windows_ctypes: Any = ctypes


def load(name: str, **signatures: tuple[Any, ...]) -> Any:
    """Load a private copy of a library's bindings. Each signature is the result's type and then the arguments'."""
    library = _windows_ctypes.WinDLL(name, use_last_error=True)
    for function, (result, *arguments) in signatures.items():
        if hasattr(library, function):
            getattr(library, function).restype, getattr(library, function).argtypes = result, arguments
    return library


def checked(result: int | None) -> int:
    """Return the result of a call, or raise OSError if it says that the call has failed."""
    if not result:
        raise _windows_ctypes.WinError(_windows_ctypes.get_last_error())
    return result


kernel32 = load(
    "kernel32",
    AssignProcessToJobObject=(BOOL, HANDLE, HANDLE),
    CloseHandle=(BOOL, HANDLE),
    ContinueDebugEvent=(BOOL, DWORD, DWORD, DWORD),
    CreateJobObjectW=(HANDLE, POINTER, TEXT),
    DebugActiveProcess=(BOOL, DWORD),
    DebugActiveProcessStop=(BOOL, DWORD),
    GetModuleHandleW=(HANDLE, TEXT),
    GetThreadContext=(BOOL, HANDLE, POINTER),
    GetThreadId=(DWORD, HANDLE),
    IsWow64Process2=(BOOL, HANDLE, POINTER, POINTER),
    K32EnumProcessModules=(BOOL, HANDLE, POINTER, DWORD, POINTER),
    K32GetModuleFileNameExW=(DWORD, HANDLE, HANDLE, POINTER, DWORD),
    K32GetModuleInformation=(BOOL, HANDLE, HANDLE, POINTER, DWORD),
    K32GetProcessMemoryInfo=(BOOL, HANDLE, POINTER, DWORD),
    OpenJobObjectW=(HANDLE, DWORD, BOOL, TEXT),
    OpenProcess=(HANDLE, DWORD, BOOL, DWORD),
    QueryInformationJobObject=(BOOL, HANDLE, ctypes.c_int, POINTER, DWORD, POINTER),
    ReadProcessMemory=(BOOL, HANDLE, POINTER, POINTER, SIZE, POINTER),
    SetInformationJobObject=(BOOL, HANDLE, ctypes.c_int, POINTER, DWORD),
    SetThreadStackGuarantee=(BOOL, POINTER),
    SetUnhandledExceptionFilter=(POINTER, POINTER),
    SuspendThread=(DWORD, HANDLE),
    TerminateJobObject=(BOOL, HANDLE, DWORD),
    TerminateProcess=(BOOL, HANDLE, DWORD),
    WaitForDebugEvent=(BOOL, POINTER, DWORD),
    WaitForSingleObject=(DWORD, HANDLE, DWORD),
)
ntdll = load(
    "ntdll",
    NtGetNextThread=(DWORD, HANDLE, HANDLE, DWORD, DWORD, DWORD, POINTER),
    NtQueryInformationProcess=(DWORD, HANDLE, ctypes.c_int, POINTER, DWORD, POINTER),
)


@functools.cache
def is_x86_64() -> bool:
    """Tell whether both Python and the processor are x86-64, the only kind whose registers are read here."""
    if sysconfig.get_platform() != "win-amd64":
        return False
    emulated, native = ctypes.c_uint16(), ctypes.c_uint16(_MACHINE_AMD64)
    if hasattr(kernel32, "IsWow64Process2"):  # It is older than any Windows that emulates x86-64.
        kernel32.IsWow64Process2(THIS_PROCESS, ctypes.byref(emulated), ctypes.byref(native))
    return native.value == _MACHINE_AMD64


class ExceptionRecord(ctypes.Structure):
    """An EXCEPTION_RECORD."""

    _fields_ = (
        ("code", DWORD),
        ("flags", DWORD),
        ("nested", QWORD),
        ("address", QWORD),
        ("parameter_count", DWORD),
        ("parameters", QWORD * 15),
    )


class Context(ctypes.Structure):
    """A thread's registers, as the CONTEXT of x86-64. Only the fields that we use are named."""

    _fields_ = (
        ("_home", QWORD * 6),
        ("flags", DWORD),
        ("_segment_and_debug", DWORD * 17),
        ("_rax_to_rbx", QWORD * 4),
        ("rsp", QWORD),
        ("rbp", QWORD),
        ("_rsi_to_r15", QWORD * 10),
        ("rip", QWORD),
        ("_vector", QWORD * 122),
    )

    @classmethod
    def aligned(cls, data: bytes = b"") -> Context:
        """Make one at the alignment that Windows demands and that ctypes does not promise."""
        room = ctypes.create_string_buffer(_CONTEXT_BYTES + _CONTEXT_ALIGNMENT)
        context = cls.from_buffer(room, -ctypes.addressof(room) % _CONTEXT_ALIGNMENT)
        ctypes.memmove(ctypes.byref(context), data, min(len(data), _CONTEXT_BYTES))
        return context
