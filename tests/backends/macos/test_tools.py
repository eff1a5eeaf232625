"""Finding lldb, and reading what lldb and `sample` print. The samples are model-written."""

import contextlib
import random
import subprocess
import sys

import pytest

from pytest_nativecrash.backends.macos import tools
from pytest_nativecrash.backends.macos.lldb import MAY_LACK_A_FRAME, Lldb
from pytest_nativecrash.backends.macos.sample import threads_in_sample
from pytest_nativecrash.evidence import Evidence
from pytest_nativecrash.model import Frame, Thread

from ...support import native_line, need

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these put stand-ins in the place of Apple's tools")

SAMPLE = """\
Analysis of sampling Python (pid 512) every 100 milliseconds

Call graph:
    10 Thread_71   DispatchQueue_1: com.apple.main-thread  (serial)
    + 10 Py_RunMain  (in Python) + 648  [0x100a10]
    +   10 _PyEval_EvalFrameDefault  (in Python) + 41000  [0x100b20]
    +     7 grid::solve(int, int)  (in libgrid.dylib) + 40,52,...  [0x200c30,0x200c3c,...]  grid.cpp:19
    +     ! 6 __psynch_mutexwait  (in libsystem_kernel.dylib) + 8  [0x300d40]
    +     ! 1 rarely  (in libgrid.dylib) + 4  [0x200e50]
    +     3 elsewhere  (in libgrid.dylib) + 4  [0x200f60]
    +       3 deeper  (in libgrid.dylib) + 4  [0x200f70]
    9 Thread_72: pool worker 1
    + 9 ???  (in libgrid.dylib)  load address 0x200000 + 0x1a2b  [0x201a2b]
    +   9 ???  (in <unknown binary>)  [0x7000]
    1 Thread_72   DispatchQueue_9: com.example.queue  (serial)
      1 once  (in libgrid.dylib) + 4  [0x200f80]

Total number in stack (recursive counted multiple, when >=5):
        7       grid::solve(int, int)  (in libgrid.dylib) + 40  [0x200c30]

Binary Images:
       0x200000 -        0x20ffff +libgrid.dylib (0) <1B2C3D4E-0000-3000-8000-00000000ABCD> /opt/my grid/libgrid.dylib
"""


def write_program(folder, name, script):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


def test_sample_gives_each_threads_most_frequent_stack():
    main, worker = threads_in_sample(SAMPLE)
    names = ["__psynch_mutexwait", "grid::solve(int, int)", "_PyEval_EvalFrameDefault", "Py_RunMain"]
    assert [frame.function for frame in main.frames] == names
    assert main.frames[1] == Frame(function=names[1], file="grid.cpp", line=19, library="/opt/my grid/libgrid.dylib")
    nameless = Frame(library="/opt/my grid/libgrid.dylib", offset="0x1a2b")
    assert worker == Thread(72, "pool worker 1", frames=(Frame(), nameless))


def test_sample_that_is_cut_short_gives_no_frame_of_another_branch():
    whole = {frame.function for thread in threads_in_sample(SAMPLE) for frame in thread.frames}
    for end in range(len(SAMPLE)):
        assert {frame.function for thread in threads_in_sample(SAMPLE[:end]) for frame in thread.frames} <= whole


def test_damaged_sample_gives_no_more_frames_than_it_has_lines():
    generator = random.Random(23)
    for _ in range(300):
        text = "".join(generator.choice(" \n(9[") if generator.random() < 0.01 else one for one in SAMPLE)
        assert sum(len(thread.frames) for thread in threads_in_sample(text)) < text.count("\n")


@pytest.mark.parametrize(
    ("selects", "authorizes", "obstacle"),
    [(2, 0, "xcode-select --install"), (0, 255, "DevToolsSecurity"), (0, 0, None)],
    ids=["no developer tools", "needs a password", "allowed"],
)
def test_lldb_is_used_only_where_it_opens_no_dialog(tmp_path, monkeypatch, selects, authorizes, obstacle):
    real = write_program(tmp_path, "Developer/usr/bin/lldb", "")
    write_program(tmp_path, "lldb", "")  # On a Mac, this one would offer to install the tools.
    write_program(tmp_path, "xcode-select", f"echo {tmp_path}/Developer; exit {selects}")
    write_program(tmp_path, "security", f'[ "$*" = "authorize system.privilege.taskport.debug" ] && exit {authorizes}')
    monkeypatch.setenv("PATH", str(tmp_path))
    if obstacle:
        with pytest.raises(tools.ToolError, match=obstacle):
            tools.find_lldb()
    else:
        assert tools.find_lldb() == str(real)


def test_tools_get_no_symbol_server_and_no_preloaded_library(tmp_path, monkeypatch):
    write_program(tmp_path, "sample", 'echo "$DEBUGINFOD_URLS$DYLD_INSERT_LIBRARIES$DEVELOPER_DIR"')
    for name in ("DEBUGINFOD_URLS", "DYLD_INSERT_LIBRARIES", "DEVELOPER_DIR"):
        monkeypatch.setenv(name, name)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert tools.run("sample") == (0, "DEVELOPER_DIR\n")


# This lays out what Apple silicon's kernel saves above the trampoline's frame record: siginfo, ucontext and mcontext.
WITH_SIGNAL_FRAME = """
import ctypes, sys
ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1), 0, 0, 0)  # Under Yama, let lldb attach.
words = (ctypes.c_uint64 * 256)()
context = 2 + (104 + 56) // 8
words[context - 1] = ctypes.addressof(words) + 8 * context
words[context] = 0x10
words[context + 2 + 31] = 0x7000
words[context + 2 + 32] = ctypes.cast(ctypes.CDLL(sys.argv[1])._ZN5paint7blue_ofEPVKNS_5PixelE, ctypes.c_void_p).value
print(ctypes.addressof(words), flush=True)
input()
"""


def test_frame_that_lldb_skips_on_apple_silicon_is_put_back(library):
    def starting_at(*functions):
        return Evidence(threads=(Thread(crashed=True, frames=tuple(Frame(function=name) for name in functions)),))

    command = [sys.executable, "-c", WITH_SIGNAL_FRAME, library]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            address = int(process.stdout.readline())
            with contextlib.closing(Lldb(need("lldb"), 120)) as lldb:
                lldb.attach(process.pid)
                leaf = lldb.with_interrupted_frame(starting_at("caller"), address)
                stale = lldb.with_interrupted_frame(starting_at("paint::blue_of", "caller"), address)
                unknown = lldb.with_interrupted_frame(starting_at("caller"), address + 1024)
        finally:
            process.kill()
    innermost, caller = leaf.frames
    assert (innermost.function.partition("(")[0], caller.function) == ("paint::blue_of", "caller")
    assert (innermost.line, innermost.library) == (native_line("return pixel->blue"), str(library))
    assert (leaf.fault_address, leaf.stack_pointer, stale.frames) == (0x10, 0x7000, leaf.frames)
    assert (unknown.frames, unknown.notes) == ((caller,), (MAY_LACK_A_FRAME,))
