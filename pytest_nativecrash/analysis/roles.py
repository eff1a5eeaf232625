"""Tells whose code a frame is. The tables say what is passed over on the way to the culprit."""

from __future__ import annotations

import enum
import functools
import re

from ..installation import split_package_path
from ..model import Frame
from .frames import base_name, short_name


class Role(enum.Enum):
    PYTHON = enum.auto()
    RUNTIME = enum.auto()
    INTERPRETER = enum.auto()
    EXTENSION = enum.auto()


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(f"(?:{pattern})" for pattern in patterns))


RUNTIME_LIBRARIES = _any_of(
    r"lib(?:c|m|mvec|dl|rt|pthread|c_malloc_debug|gcc_s|unwind|ffi|gfortran|quadmath|ifcore\w*)[.-]",
    r"lib(?:stdc\+\+|c\+\+|c\+\+abi|std-[0-9a-f]{16})[.-]",
    r"lib(?:gomp|omp|iomp5|jemalloc|tcmalloc\w*|mimalloc|glog|absl_\w+)[.-]",
    r"lib(?:[almt]|ub|hwa)san[.-]|libclang_rt|vgpreload_",
    r"ld-(?:linux|musl|\d)|linux-(?:vdso|gate)|\[(?:vdso|stack|heap)",
    r"libsystem_\w+\.dylib|libdyld\.dylib|dyld$|libobjc\.|libuc[sm][.-]",
    r"(?i:ucrtbased?|ntdll|kernel32|kernelbase|win32u|msvcrt|(?:vcruntime|msvc[pr]|vcomp|concrt)\d+\w*)[.-]",
    r"lib(?:gcc_s_seh|winpthread|iomp5md|omp140)[.-]",
    r"(?:CoreFoundation|Foundation|AppKit|UIKitCore|HIToolbox)$|libdispatch\.",
)
RUNTIME_FILES = _any_of(
    r"/include/c\+\+/|/libstdc\+\+-v3/|/libsupc\+\+/|/libgcc/|/libcxx(?:abi)?/|/include/(?:[\w-]+/)?bits/",
    r"^/rustc/|/rustlib/src/|^library/(?:core|std|alloc|panic_\w+)/",
    r"(?i:/VC/Tools/MSVC/|/vctools/crt/|minkernel/crts/|/Windows Kits/)",
    r"/sysdeps/|/libsanitizer/|/compiler-rt/|vg_replace_\w+\.c$",
    r"^\./(?:nptl|malloc|stdlib|signal|assert|libio|debug|elf|csu|string|stdio-common)/",
)
# These are matched in any library, because they are templates or are linked statically.
RUNTIME_FUNCTIONS = _any_of(
    r"(?:std|__gnu_cxx|__cxxabiv1)::|operator (?:new|delete)|__cxa_|_Unwind_|__gxx_personality|__clang_call_term",
    r"__rust|rust_(?:panic|begin_unwind|oom)|_gfortran_|__(?:[almt]|ub)san|__sanitizer|__interceptor_",
    r"_CxxThrowException$|_purecall$|__report_gsfailure|__security_check_cookie|_+chkstk|__scrt_",
    r"ffi_call|ffi_closure|<signal handler called>|__restore_rt$|_sigtramp$|_start$",
)
RUST_RUNTIME_FUNCTIONS = _any_of(r"<?&?(?:mut )?(?:core|std|alloc|panic_abort|panic_unwind)::|<\w+ as (?:core|std)::")
# These are matched only when the library is unknown, as in gdb's frames with source.
LIBC_FUNCTIONS = _any_of(
    r"__GI_|__libc_|__pthread_|pthread_|__assert|__stack_chk|__fortify|__chk_fail|_int_|_dl_|__lll_|futex_",
    r"__(?:mem|str|stp|wmem)\w+|_IO_|tcache_|malloc_|unlink_chunk|munmap_chunk|sysmalloc|__run_exit_handlers",
    r"(?:raise|gsignal|abort|exit|_exit|kill|c?free|[mc]alloc|realloc|clone3?|start_thread)$",
    r"(?:mem(?:cpy|move|set|cmp)|str(?:len|n?cpy|n?cmp|n?cat)|__kill|__abort|abort_message)$",
    r"(?:BaseThreadInitThunk|RtlUserThreadStart|RaiseException)$",
)
FATAL_LOGGING = _any_of(
    r"dmlc::(?:LogMessageFatal|StackTrace|LogCheckError)|mxnet::\w*(?:Logger|segfault_logger)",
    r"google::(?:LogMessage|logging_fail|glog_internal|\(anonymous namespace\)::Fail|DumpStackTrace)",
    r"absl::(?:\w+::)?(?:log_internal|raw_log\w*)::|(?:tsl|tensorflow)::(?:internal::LogMessage|CurrentStackTrace)",
    r"c10::(?:\w*Error::|detail::torch(?:Check|InternalAssert)Fail|ThrowEnforce|MessageLogger|get_backtrace)",
    r"c10::cuda::c10_cuda_check|caffe2::(?:EnforceNotMet|ThrowEnforce)|(?:tvm|xgboost)::.*(?:LogFatal|Backtrace)",
    r"qt_(?:assert|message_fatal)|qAbort|QMessageLogger::fatal|qt_maybe_message_fatal",
    r"g_(?:assertion_message|log|logv|log_default_handler|log_structured\w*)\w*$|arrow::util::(?:Arrow|Cerr)Log",
    r"boost::(?:throw_exception|assertion_failed)|cv::error|pybind11::pybind11_fail|pyo3::err::panic_after_error",
    r"_?Py_FatalError|_Py_FatalRefcountError|fatal_error(?:_exit)?$|faulthandler_(?:fatal_error|user|dump)",
)
INTERPRETER_LIBRARIES = _any_of(
    r"(?:^|[/\\])(?:lib)?[Pp]ython[\d.]*[dmtu]*(?:\.so[\d.]*|\.dylib|\.exe|\.dll)?$|^org\.python\.python$",
    r"/lib-dynload/|/DLLs/\w+\.pyd$|(?:^|[/\\])_ctypes\.",
)
SANITIZERS = _any_of(r"lib(?:[almt]|ub|hwa)san[.-]|libclang_rt\.\w*san|__(?:[almt]|ub)san|__sanitizer")
# ctypes only passes a call on.
STANDARD_MODULES = _any_of(r"/lib-dynload/(?!_ctypes\.)", r"[/\\]DLLs[/\\](?!_ctypes\.)\w+\.pyd$")
INTERPRETER_FILES = _any_of(r"(?:^|/)(?:Objects|Python|Modules|Include|Parser|Programs)/|/include/python\d")
INTERPRETER_FUNCTIONS = _any_of(
    r"_Py[A-Z_]|Py_|Py(?:Object|Eval|Run|Number|Dict|List|Tuple|Unicode|Type|Mem|Err|Import|Method|CFunction)_",
    r"_TAIL_CALL_",
)
# A sanitizer on macOS prints a file without its folder, so an inline function of Python.h is known by both names.
PYTHON_HEADERS = _any_of(r"^(?:\w*object|refcount|abstract|pyatomic\w*|pystate|pycore_\w+)\.h$")
HEADER_FUNCTIONS = _any_of(r"_?Py[A-Za-z]*_")
#: An interpreter that is built with tail calls has a function for each instruction, in place of one loop.
TAIL_CALL = "_TAIL_CALL_"
EVAL_FUNCTIONS = _any_of(r"_PyEval_EvalFrameDefault$|PyEval_EvalFrameEx$", TAIL_CALL)
# Binding generators and installed headers are compiled into an extension, but its author did not write them.
BORROWED_FUNCTIONS = _any_of(
    r"<?(?:pybind11|nanobind|boost::python|pyo3|Py|swig|Swig)::|SWIG_|__Pyx_|__pyx_(?:pw|tp|getprop|setprop)_"
)
BORROWED_FILES = _any_of(
    r"^/usr/(?:local/)?include/|/\.cargo/registry/",
    r"/include/(?:pybind11|nanobind|boost|eigen3|xtensor|pythonic)/",
)
# A lambda without debug information is inlined into these, so they are the author's code by another name.
LAMBDA_HOSTS = _any_of(r"std::.*(?:::_M_invoke|::_M_run|__thread_proxy<.*>)$")
_CXX_SOURCE = re.compile(r"\.(?:c|cc|cpp|cxx|h|hpp|cu)$")


def role_of(frame: Frame) -> Role:
    if frame.language == "python":
        return Role.PYTHON
    return _native_role(frame.function or "", frame.file or "", frame.library or "")


def is_standard_module(frame: Frame) -> bool:
    """Tell whether a frame is in a module such as `_sqlite3`, which ranks between extensions and the interpreter."""
    return bool(STANDARD_MODULES.search(frame.library or "")) and "Include/" not in (frame.file or "")


def is_plumbing(frame: Frame) -> bool:
    """Tell whether a native frame only passes a call on."""
    role = role_of(frame)
    return role is Role.RUNTIME or (role is Role.INTERPRETER and not is_standard_module(frame))


def is_sanitizer(frame: Frame) -> bool:
    return bool(SANITIZERS.match(base_name(frame.library or "")) or SANITIZERS.match(frame.function or ""))


def is_glue(frame: Frame) -> bool:
    """Tell whether a binding generator, such as pybind11 or Cython, wrote this function."""
    return bool(frame.function and BORROWED_FUNCTIONS.match(short_name(frame.function)))


def is_borrowed(frame: Frame) -> bool:
    """Tell whether a frame is of a binding generator or of an installed header."""
    file = (frame.file or "").replace("\\", "/")
    in_header = BORROWED_FILES.search(file) or "/include/" in (split_package_path(file) or ("", ""))[1]
    return frame.language == "native" and (is_glue(frame) or bool(in_header))


def logs_fatal_error(frame: Frame) -> bool:
    return bool(frame.function and FATAL_LOGGING.match(short_name(frame.function)))


def runs_python(frame: Frame) -> bool:
    """Tell whether this is a Python frame, or the interpreter loop that stands for one in a purely native trace."""
    return frame.language == "python" or bool(EVAL_FUNCTIONS.match(frame.function or ""))


@functools.lru_cache(maxsize=4096)
def _native_role(function: str, file: str, library: str) -> Role:
    name = short_name(function) if function else ""
    file, library = file.replace("\\", "/"), library.replace("\\", "/")
    if not (name or library) or RUNTIME_LIBRARIES.match(base_name(library)) or FATAL_LOGGING.match(name):
        return Role.RUNTIME
    if library and not file and LAMBDA_HOSTS.match(name):
        return Role.EXTENSION
    # A C++ project may have a namespace `core` too; its names carry parameters.
    could_be_rust = not function.endswith((")", ") const")) and not _CXX_SOURCE.search(file)
    if (
        RUNTIME_FUNCTIONS.match(name)
        or RUNTIME_FILES.search(file)
        or (could_be_rust and RUST_RUNTIME_FUNCTIONS.match(name))
        or (not library and LIBC_FUNCTIONS.match(name))
    ):
        return Role.RUNTIME
    interpreter: object
    if PYTHON_HEADERS.search(file) and HEADER_FUNCTIONS.match(name):
        return Role.INTERPRETER
    if library:
        # Python's header functions are inlined into extensions.
        interpreter = INTERPRETER_LIBRARIES.search(library) or "/include/python" in file
    else:
        interpreter = INTERPRETER_FILES.search(file) if file else INTERPRETER_FUNCTIONS.match(name)
    return Role.INTERPRETER if interpreter else Role.EXTENSION
