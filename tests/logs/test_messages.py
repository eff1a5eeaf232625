"""Last words of one or two lines, and text that only looks like them."""

import pytest

from pytest_nativecrash.logs import read_traces

# printed text, kind, message (None: the same as the text)
MESSAGES = [
    ("python: a.c:7: f: Assertion `n' failed.", "check-failed", "a.c:7: f: Assertion `n' failed."),
    ("Assertion failed: (n > 0), function f, file a.c, line 7.", "check-failed", None),
    ("Assertion failed: n > 0 (a.c: f: 7)", "check-failed", None),
    ("/usr/include/c++/12/array:7: T& at(): Assertion '__n < size()' failed.", "check-failed", None),
    ("/src/arrow/array.cc:28:  Check failed: ok", "check-failed", None),
    ("ERROR:gtype.c:7:check: assertion failed: (node)", "check-failed", None),
    ("[libprotobuf FATAL db.cc:7] CHECK failed: added", "check-failed", "CHECK failed: added"),
    (
        "2024-01-01 09:00:00.1: F tf/shape.cc:356] Check failed: d",
        "check-failed",
        "tf/shape.cc:356: Check failed: d",
    ),
    ("F tf/conv.cc:6] Check failed: d", "check-failed", "tf/conv.cc:6: Check failed: d"),
    ("F0000 00:00:1700000000.123456  81 xla.cc:9] no device", "check-failed", "xla.cc:9: no device"),
    ("Fatal Python error: f: lost a reference", "check-failed", "f: lost a reference"),
    (
        "pure virtual method called\nterminate called without an active exception",
        "pure-virtual",
        "pure virtual method called",
    ),
    ("libc++abi: Pure virtual function called!", "pure-virtual", "Pure virtual function called!"),
    ("terminate called without an active exception", "abort", None),
    (
        "terminate called after throwing an instance of 'int'",
        "uncaught-exception",
        "uncaught exception of type int",
    ),
    (
        "terminate called after throwing an instance of 'std::bad_alloc'\n  what():  std::bad_alloc",
        "out-of-memory",
        "std::bad_alloc",
    ),
    (
        "terminate called after throwing an instance of 'dmlc::Error'\n  what():  [10:00:00] a.cc:1: Check failed: x",
        "check-failed",
        "a.cc:1: Check failed: x",
    ),
    (
        "libc++abi: terminating due to uncaught exception of type std::out_of_range: map::at",
        "uncaught-exception",
        "map::at",
    ),
    (
        "*** Error in `python': free(): invalid pointer: 0x0000000001d2c010 ***",
        "heap-corruption",
        "free(): invalid pointer",
    ),
    (
        "*** glibc detected *** python: double free or corruption (out): 0x01d2 ***",
        "heap-corruption",
        "double free or corruption (out)",
    ),
    ("malloc(): corrupted top size", "heap-corruption", None),
    ("malloc(): unsorted double linked list corrupted", "heap-corruption", None),
    ("munmap_chunk(): invalid pointer", "heap-corruption", None),
    ("corrupted size vs. prev_size while consolidating", "heap-corruption", None),
    ("malloc.c:2379: sysmalloc: Assertion `old_top' failed.", "heap-corruption", None),
    ("Fatal glibc error: malloc assertion failure in sysmalloc: old_top", "heap-corruption", None),
    (
        "Python(81,0x1f9) malloc: *** error for object 0x6000: pointer being freed was not allocated",
        "heap-corruption",
        "error for object 0x6000: pointer being freed was not allocated",
    ),
    (
        "Fatal Python error: _PyMem_DebugRawFree: bad trailing pad byte",
        "heap-corruption",
        "_PyMem_DebugRawFree: bad trailing pad byte",
    ),
    ("*** stack smashing detected ***: terminated", "abort", None),
    ("*** buffer overflow detected ***: terminated", "abort", None),
    ("memory allocation of 800000000000 bytes failed", "out-of-memory", None),
    ("thread 'main' panicked at 'no tile', src/lib.rs:4:5", "panic", "src/lib.rs:4:5: no tile"),
    (
        "thread 'main' panicked at src/lib.rs:4:5:\nleft: 1\nright: 2\nnote: run with `RUST_BACKTRACE=1`",
        "panic",
        "src/lib.rs:4:5: left: 1\nright: 2",
    ),
    (
        "./a: error while loading shared libraries: libz.so: cannot open it",
        "load-error",
        "libz.so: cannot open it",
    ),
    (
        "python: symbol lookup error: /a/b.so: undefined symbol: f",
        "load-error",
        "/a/b.so: undefined symbol: f",
    ),
    (
        "dyld[81]: Library not loaded: @rpath/libomp.dylib",
        "load-error",
        "Library not loaded: @rpath/libomp.dylib",
    ),
    ("STOP 3", "exit", None),
]

# the last line of a Python traceback, kind
EXCEPTIONS = [
    ("mxnet.base.MXNetError: MXNetError: no such context", "check-failed"),
    ("OSError: libx.so: cannot open shared object file: No such file or directory", "load-error"),
    ("builtins.ImportError: /a/b.so: undefined symbol: _ZN2at3addEv", "load-error"),
    (
        "ImportError: /lib/libstdc++.so.6: version `GLIBCXX_3.4.30' not found (required by b.so)",
        "load-error",
    ),
    ("ImportError: dlopen(/a/b.so, 0x0002): Library not loaded: @rpath/libomp.dylib", "load-error"),
    ('IndexError: Traceback (most recent call last):\n  File "a.cc", line 9\nIndexError: 7', "check-failed"),
    ("ImportError: /a/b.so: invalid ELF header", "load-error"),
    ("pyo3_runtime.PanicException: no tile", "panic"),
    (
        'RuntimeError: n > 0 INTERNAL ASSERT FAILED at "a.cpp":7, please report a bug to PyTorch.',
        "check-failed",
    ),
    ("torch.AcceleratorError: CUDA error: device-side assert triggered", "check-failed"),
    ("xgboost.core.XGBoostError: [10:00:00] src/data.cc:7: Check failed: valid", "check-failed"),
]

ENDINGS = [
    ("Segmentation fault (core dumped)", "SIGSEGV"),
    ("Segmentation fault", "SIGSEGV"),
    ("tests/test_a.py ..Segmentation fault (core dumped)", "SIGSEGV"),
    ("Segmentation fault         (core dumped) python a.py", "SIGSEGV"),
    ("run.sh: line 3:  81 Segmentation fault: 11  python a.py", "SIGSEGV"),
    ("run.sh: line 3:    81 Bus error               (core dumped) python a.py", "SIGBUS"),
    ("[1]    81 illegal hardware instruction  python a.py", "SIGILL"),
    ("[1]+  Floating point exception(core dumped) python a.py", "SIGFPE"),
    ("zsh: IOT instruction (core dumped)  python a.py", "SIGABRT"),
    ("Abort trap: 6", "SIGABRT"),
    ("Killed", "SIGKILL"),
    ("段错误 (核心已转储)", "SIGSEGV"),
    ("Abgebrochen (Speicherabzug geschrieben)", "SIGABRT"),
    ("fish: Job 1, 'python a.py' terminated by signal SIGSEGV (Address boundary error)", "SIGSEGV"),
    ("make: *** [Makefile:3: test] Segmentation fault", "SIGSEGV"),
    ("CalledProcessError: Command '['a']' died with <Signals.SIGABRT: 6>.", "SIGABRT"),
    ("RuntimeError: DataLoader worker (pid 81) is killed by signal: Bus error. ", "SIGBUS"),
    ("  traceback : Signal 11 (SIGSEGV) received by PID 81", "SIGSEGV"),
    ("mpirun noticed that process rank 0 on node a exited on signal 11 (Segmentation fault).", "SIGSEGV"),
    ("Process finished with exit code 139 (interrupted by signal 11: SIGSEGV)", "SIGSEGV"),
    ("##[error]Process completed with exit code 134.", "SIGABRT"),
]

HARMLESS = [
    "tests/test_a.py::test_segmentation_fault PASSED",
    "Fixed a Segmentation fault in the parser",
    "Status: Aborted",
    "Aborted!",
    "the job was Killed",
    "Press the button marked STOP to leave",
    "ValueError: bad shape",
    'RemoteError: Traceback (most recent call last):\n  File "a.py", line 3, in f',
    "ImportError: cannot import name 'a' from 'b'",
    "OSError: [Errno 2] No such file or directory",
    "AssertionError: assert 'pure virtual method called' in ''",
    "    raise MXNetError(py_str(_LIB.MXGetLastError()))",
    "    except mx.base.MXNetError: pass",
    "FAILED tests/test_a.py::test_b - mxnet.base.MXNetError: Check failed",
    "W tf/dso_loader.cc:64] Could not load it; dlerror: libcudart.so: cannot open shared object file",
    "[10:00:00] src/io/iter.cc:135: use 4 threads for decoding..",
    "Process completed with exit code 1.",
    "#0 0.312 Collecting numpy (from -r requirements.txt)",
    "Program received signal SIGINT, Interrupt.\n#0  0x00007ffff7aa966f in poll () from /lib/libc.so.6",
]


def read(text):
    return list(read_traces(text.splitlines()))


@pytest.mark.parametrize(("text", "kind", "message"), MESSAGES)
def test_message(text, kind, message):
    assert [(e.kind, e.message, e.fatal, e.signal) for e in read(text)] == [(kind, message or text, True, None)]


@pytest.mark.parametrize(("text", "kind"), EXCEPTIONS)
def test_native_error_raised_in_python(text, kind):
    (evidence,) = read(f'Traceback (most recent call last):\n  File "a.py", line 3, in f\n    g()\n{text}')
    assert evidence.kind == kind
    assert evidence.fatal is False
    assert [(f.file, f.line, f.source) for f in evidence.frames] == [("a.py", 3, "g()")]


@pytest.mark.parametrize(("text", "signal"), ENDINGS)
def test_last_line_of_a_shell(text, signal):
    assert [(e.kind, e.signal, e.message) for e in read(f"epoch 1\n{text}")] == [(None, signal, None)]


@pytest.mark.parametrize("text", HARMLESS)
def test_harmless(text):
    assert read(f"epoch 1\n{text}\ndone") == []


def test_clashing_libraries_are_told_with_the_crash():
    (evidence,) = read(
        "objc[81]: Class A is implemented in both /a/b.dylib (0x10a) and /c/d.so (0x1a1). One of the two\n"
        "Segmentation fault: 11"
    )
    assert evidence.clashes == (("/a/b.dylib", "/c/d.so"),)


@pytest.mark.parametrize("text", ["Original error was: {0}", "ImportError: {0}\n\nOriginal error was: {0}"])
def test_numpy_repeats_the_loaders_words(text):
    words = "libopenblas.so.0: cannot open shared object file"
    assert [(e.kind, e.message, e.fatal) for e in read(text.format(words))] == [("load-error", words, False)]


def test_operator_name_stays_in_the_message():
    (evidence,) = read("mxnet.base.MXNetError: Error in operator conv0: [10:00:00] a.cc:1: Check failed: x")
    assert evidence.message == "Error in operator conv0: a.cc:1: Check failed: x"


def test_two_openmp_runtimes():
    (evidence,) = read("OMP: Error #15: Initializing libiomp5.so, but found libomp.so already initialized.")
    assert evidence.kind == "abort"
    assert evidence.clashes == (("libiomp5.so", "libomp.so"),)
