"""Stacks in spellings that the tools at hand do not print, and stacks that cannot be trusted."""

import textwrap

import pytest

from pytest_nativecrash.logs import limits, read_traces
from pytest_nativecrash.logs.stacks import ONLY_HANDLER, TOO_DEEP, TORN
from pytest_nativecrash.logs.traces import TOO_MANY_THREADS
from pytest_nativecrash.model import Frame


def read(text):
    (evidence,) = read_traces(textwrap.dedent(text).splitlines())
    return evidence


def names(evidence):
    return [frame.function for frame in evidence.frames]


@pytest.mark.parametrize(
    "trampoline",
    [
        "/lib/libc.so.6(+0x3c050)",
        "/lib/libpthread.so.0(+0x11390)",
        "/lib/libc.so.6(killpg+0x40)",
        "linux-vdso.so.1(__kernel_rt_sigreturn+0)",
    ],
)
def test_dmlc_handler_is_cut_off(trampoline):
    evidence = read(f"""
        Segmentation fault: 11

        Stack trace:
          [bt] (0) /a/libgrid.so(+0x15fbe2) [0x7efde3bfdbe2]
          [bt] (1) {trampoline} [0x7efdf4125f00]
          [bt] (2) /a/libgrid.so(_ZN4grid4loadEPii+0x4) [0x7efde3bfd000]
          [bt] (3) /a/libgrid.so(+0x99) [0x7efde3bfd099]
          [bt] (4) python() [0x4c1c39]
          [bt] (5) [0x7efdf0098010]
    """)
    assert evidence.frames == (
        Frame(function="grid::load(int*, int)", library="/a/libgrid.so"),
        Frame(library="/a/libgrid.so", offset="0x99"),
        Frame(library="python"),
        Frame(),
    )
    assert evidence.signal == "SIGSEGV"
    assert evidence.kind is None
    assert evidence.stack_source == "output"


def test_handler_alone_is_not_blamed():
    evidence = read("Segmentation fault: 11\n\nStack trace:\n  [bt] (0) /a/libgrid.so(+0x15) [0x7efde3bfdbe2]")
    assert evidence.frames == ()
    assert evidence.notes == (ONLY_HANDLER,)
    assert evidence.libraries == ("/a/libgrid.so",)


def test_macos_far_symbol_has_no_name():
    evidence = read("""
        Segmentation fault: 11
        Stack trace:
          [bt] (0) 1   libgrid.so                0x0000000117e062b0 grid::Store::Get() + 48
          [bt] (1) 2   libsystem_platform.dylib  0x00007fff7f0f3b5d _sigtramp + 29
          [bt] (2) 3   ???                       0x0000000000000000 0x0 + 0
          [bt] (3) 4   libgrid.so                0x0000000118e062b0 grid::Store::Get() + 40000
          [bt] (4) 5   libgrid.so                0x0000000116e062b0 _ZN4grid4loadEPii + 12
    """)
    assert evidence.frames == (
        Frame(),
        Frame(library="libgrid.so"),
        Frame("native", "grid::load(int*, int)", library="libgrid.so"),
    )


@pytest.mark.parametrize(
    "damage",
    [
        "[bt] (2) /a/libgrid.so(thi[bt] (0) /a/libother.so(other+0x1) [0x7f01]",
        "[bt] (2) /a/libgrid.so(third+0x1) [0x7f03]/a/libother.so(other+0x1) [0x7f0001]",
        "[bt] (2) /a/libgrid.so(thi",
        "[bt] (5) /a/libother.so(other+0x1) [0x7f01]",
    ],
)
def test_torn_trace_gives_its_unbroken_part(damage):
    evidence = read(f"""
        [10:00:00] a.cc:1: Check failed: x
        Stack trace:
        [bt] (0) /a/libgrid.so(first+0x1) [0x7f01]
        [bt] (1) /a/libgrid.so(second+0x1) [0x7f02]
        {damage}
        [bt] (3) /a/libgrid.so(fourth+0x1) [0x7f04]
    """)
    assert names(evidence) == ["first", "second"]
    assert evidence.notes == (TORN,)


def test_rewritten_mxnet_error_without_frames():
    evidence = read("""
        mxnet.base.MXNetError: Traceback (most recent call last):
          File "../src/a.cc", line 9
        MXNetError: Check failed: is_valid: index out of bound
    """)
    assert evidence.message == "../src/a.cc:9: Check failed: is_valid: index out of bound"
    assert evidence.error_type == "mxnet.base.MXNetError"
    assert evidence.fatal is False
    assert evidence.stack_source == "none"


def test_error_in_a_pytest_listing():
    evidence = read("""
        _____________________ test_sum _____________________

            def test_sum():
        >       total()

        tests/test_a.py:7:
        _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _
        lib/a.py:3: in total
            check_call()
        E   mxnet.base.MXNetError: [10:00:00] a.cc:1: Check failed: x
        E   Stack trace:
        E     [bt] (0) /a/libgrid.so(first+0x1) [0x7f01]
    """)
    assert [(f.function, f.file) for f in evidence.frames] == [
        ("first", None),
        ("total", "lib/a.py"),
        (None, "tests/test_a.py"),
    ]


TORCH_FRAMES = """
    Exception raised from check at /src/a.cpp:7 (most recent call first):
    frame #0: c10::Error::Error(c10::SourceLocation, std::string) + 0x42 (0x7fc79731f612 in /t/libc10.so)
    frame #1: <unknown function> + 0xea8e4a (0x7fc7986dfe4a in /t/libtorch.so)
    <omitting python frames>
    frame #2: /usr/bin/python() [0x5b43fa]
"""


@pytest.mark.parametrize(
    ("start", "fatal"),
    [
        ("terminate called after throwing an instance of 'c10::Error'\n      what():  ", True),
        ("RuntimeError: ", False),
    ],
)
def test_torch(start, fatal):
    evidence = read(f"    {start}bad size\n    See the manual.{TORCH_FRAMES}")
    assert evidence.kind == "check-failed"
    assert evidence.fatal == fatal
    assert evidence.message == "bad size\nSee the manual."
    assert evidence.frames[1:] == (
        Frame(library="/t/libtorch.so", offset="0xea8e4a"),
        Frame(library="/usr/bin/python"),
    )


def test_torch_without_its_python_frames():
    evidence = read(f"    RuntimeError: bad size{TORCH_FRAMES.replace('#2', '#19')}")
    assert len(evidence.frames) == 3
    assert evidence.notes == ()


def test_open_mpi():
    evidence = read("""
        [node7:04121] *** Process received signal ***
        [node7:04121] Signal: Segmentation fault (11)
        [node7:04121] Signal code: Address not mapped (1)
        [node7:04121] Failing at address: 0x28
        [node7:04121] [ 0] /lib/libpthread.so.0(+0x12890)[0x7f0001]
        [node7:04121] [ 1] /a/libgrid.so(load+0x4)[0x7f0002]
        [node7:04121] *** End of error message ***
    """)
    assert evidence.signal == "SIGSEGV"
    assert evidence.fault_address == 0x28
    assert names(evidence) == ["load"]


def test_old_glibc_backtrace():
    evidence = read(
        """
        *** Error in `python': corrupted double-linked list: 0x0000000001d2c010 ***
        ======= Backtrace: =========
        /lib/libc.so.6(cfree+0x4c)[0x7f0001]
        /a/libgrid.so(release+0x4)[0x7f0002]
        ======= Memory map: ========
    """
        + "    7f00000000-7f00001000 r-xp 00000000 08:01 81   /a/libgrid.so\n" * 500
        + "Aborted"
    )
    assert evidence.kind == "heap-corruption"
    assert evidence.signal == "SIGABRT"
    assert names(evidence) == ["cfree", "release"]
    assert evidence.libraries == ("/a/libgrid.so",)


def test_glog_starts_at_its_program_counter():
    evidence = read("""
        PC: @     0x7f0002 grid::load()
        *** SIGSEGV (@0x0) received by PID 81 (TID 0x7f35) from PID 0; stack trace: ***
            @     0x7f0009 grid::OnFault()
            @     0x7f0001 (unknown)
            @     0x7f0002 grid::load()
            @     0x7f0003 main
    """)
    assert names(evidence) == ["grid::load", "main"]


def test_gdb_core_file_with_a_handler_and_py_bt():
    evidence = read("""
        Segmentation fault (core dumped)
        $ gdb python core
        Program terminated with signal SIGSEGV, Segmentation fault.
        #0  0x00007ffff7aa966f in raise () from /lib/libc.so.6
        [Current thread is 3 (Thread 0x7f00 (LWP 81))]
        (gdb) bt
        #0  0x00007ffff7aa966f in raise () from /lib/libc.so.6
        #1  <signal handler called>
        #2  0x00007ffff7aa0000 in std::function<void ()>::operator()() const () at /a/libgrid.so
        #3  0x00007ffff7aa0001 in ?? ()
        (gdb) py-bt
        Traceback (most recent call first):
          File "a.py", line 3, in f
    """)
    assert [thread.id for thread in evidence.threads] == [3]
    assert evidence.frames == (
        Frame(function="std::function<void ()>::operator()() const", library="/a/libgrid.so"),
        Frame(),
        Frame("python", "f", "a.py", 3),
    )


def test_old_gdb_names_the_thread_by_its_lwp():
    evidence = read("""
        Program received signal SIGSEGV, Segmentation fault.
        [Switching to Thread 0x7f00 (LWP 82)]
        load (row=0x0) at a.c:3
        (gdb) thread apply all bt
        Thread 2 (Thread 0x7f00 (LWP 82)):
        #0  load (row=0x0) at a.c:3
        #1  0x00007ffff7aa0001 in work () at a.c:9
        Thread 1 (Thread 0x7f01 (LWP 81)):
        #0  0x00007ffff7aa0002 in wait () at a.c:20
    """)
    assert names(evidence) == ["load", "work"]
    assert len(evidence.threads) == 2


def test_gdb_pager_in_the_middle_of_a_name():
    evidence = read("""
        Program received signal SIGBUS, Bus error.
        #0  0x00007ffff7aa0001 in grid::lo---Type <return> to continue, or q <return> to quit---
        ad(int) ()
        --Type <RET> for more, q to quit, c to continue without paging--c
           from /a/libgrid.so
    """)
    assert evidence.frames == (Frame(function="grid::load(int)", library="/a/libgrid.so"),)


BARE_BACKTRACE = "#0  0x00007ffff7aa0001 in {} () from /lib/libc.so.6\n#1  0x00007ffff7aa0002 in f () at a.c:3"


def test_bare_gdb_backtrace_of_an_abort():
    assert read(BARE_BACKTRACE.format("abort")).signal == "SIGABRT"


def test_bare_gdb_backtrace_of_a_waiting_process():
    assert list(read_traces([BARE_BACKTRACE.format("poll")])) == []


def test_lldb_on_macos():
    evidence = read("""
        * thread #1, queue = 'com.apple.main-thread', stop reason = EXC_BAD_ACCESS (code=1, address=0x540)
          * frame #0: 0xffffd7f6a9015ff8
            frame #1: 0x00000001373d634c grid.so`outer(int) [inlined] inner(n=3) at a.cc:3:1 [opt]
            frame #2: 0x00000001373d304c grid.so`call + 420
    """)
    assert evidence.signal == "SIGSEGV"
    assert evidence.fault_address == 0x540
    assert evidence.frames == (
        Frame(),
        Frame("native", "inner", "a.cc", 3, "grid.so"),
        Frame("native", "call", library="grid.so"),
    )


def test_macos_crash_report():
    evidence = read("""
        Exception Type:        EXC_BAD_ACCESS (SIGSEGV)
        Exception Codes:       KERN_INVALID_ADDRESS at 0x0000000000000010

        Thread 0:: Dispatch queue: com.apple.main-thread
        0   libsystem_kernel.dylib \t0x00007fff2000 __psynch_cvwait + 10

        Thread 1 Crashed:
        0   grid.so                \t0x0000000105ae load + 30 (a.c:3)
        1   grid.so                \t0x0000000105b0 0x100000000 + 256
    """)
    assert evidence.fault_address == 16
    assert evidence.frames == (
        Frame("native", "load", "a.c", 3, "grid.so"),
        Frame(library="grid.so", offset="0x100"),
    )


def test_old_rust_backtrace():
    evidence = read("""
        thread 'main' panicked at 'no tile', src/lib.rs:4:5
        stack backtrace:
           0:     0x55d0e8 - grid::pick::h0123456789abcdef
                               at src/lib.rs:4:5
           1:     0x55d0e9 - <unknown>
    """)
    assert evidence.message == "no tile"
    assert evidence.frames == (Frame("native", "grid::pick", "src/lib.rs", 4), Frame())


def test_rust_backtrace_of_a_stripped_library_is_not_believed():
    evidence = read("""
        thread 'main' panicked at src/lib.rs:4:5:
        no tile
        stack backtrace:
           0:     0x7ffca6ac3907 - PyInit_grid
           1:     0x7ffca3e4403b - <unknown>
    """)
    assert evidence.message == "src/lib.rs:4:5: no tile"
    assert evidence.frames == ()
    assert "no symbols" in evidence.notes[0]


def test_rust_backtrace_after_a_long_message():
    evidence = read("thread 'main' panicked at a.rs:4:5:\n" + "row\n" * 30 + "stack backtrace:\n0: grid::pick")
    assert names(evidence) == ["grid::pick"]
    assert evidence.notes == ()


def test_ray_prints_its_trace_twice():
    trace = ["*** SIGSEGV received at time=1634418743 ***", "PC: @     0x7fff203d9552  (unknown)  load"]
    logged = [f"[2026-03-01 10:15:42,331 E 81 81] logging.cc:313: {line}" for line in trace]
    assert names(read("\n".join(f"(pid=81) {line}" for line in trace + logged))) == ["load"]


def test_unsymbolized_sanitizer_frames():
    evidence = read("""
        ==81==ERROR: AddressSanitizer: attempting double-free on 0x6020 in thread T0:
            #0 0x7f0001 in free (/lib/libasan.so.8+0xb76a8) (BuildId: 0a1b)
            #1 0x7f0002  (/a/libgrid.so+0x11a9)
            #2 0x7f0003  (<unknown module>)
    """)
    assert evidence.frames == (
        Frame(function="free", library="/lib/libasan.so.8", offset="0xb76a8"),
        Frame(library="/a/libgrid.so", offset="0x11a9"),
        Frame(),
    )


def test_faulthandler_in_a_native_thread_blames_no_python_thread():
    evidence = read("""
        Fatal Python error: Aborted

        Thread 0x00007f00 (most recent call first):
          File "a.py", line 3 in f
    """)
    assert evidence.frames == ()
    assert evidence.threads[0].frames == (Frame("python", "f", "a.py", 3),)


def test_faulthandler_timeout():
    evidence = read('Timeout (0:05:00)!\nThread 0x00007f00 (most recent call first):\n  File "a.py", line 3 in f')
    assert evidence.kind == "timeout"
    assert names(evidence) == ["f"]


def test_deep_stack_is_cut_with_a_note():
    frames = "".join(f"#{n}  0x00007ffff7aa0001 in f () at a.c:3\n" for n in range(limits.FRAMES + 5))
    evidence = read("Program received signal SIGSEGV, Segmentation fault.\n" + frames)
    assert len(evidence.frames) == limits.FRAMES
    assert evidence.notes == (TOO_DEEP,)


def test_many_threads_keep_the_crashed_one():
    heading = '{} 0x{:x} (most recent call first):\n  File "a.py", line 3 in {}\n'
    idle = "".join(heading.format("Thread", n, "wait") for n in range(1, limits.THREADS + 9))
    evidence = read(f"Fatal Python error: Aborted\n{idle}{heading.format('Current thread', 0, 'f')}")
    assert names(evidence) == ["f"]
    assert evidence.notes == (TOO_MANY_THREADS,)


@pytest.mark.parametrize(
    ("heading", "spelling"),
    [
        ("Segmentation fault: 11\nStack trace:", "[bt] ({0}) {1}({2}+{3:#x}) [0x7efde3bfd000]"),
        ("Fatal Python error: Segmentation fault", 'Binary file "{1}", at {2}+{3:#x} [0x7efde3bfd000]'),
    ],
    ids=["dmlc", "faulthandler"],
)
def test_only_the_interrupted_frame_can_be_at_a_functions_first_instruction(heading, spelling):
    calls = [("/h.so", "", 9), ("/libc.so.6", "", 3), ("/a.so", "load", 0), ("/a.so", "next", 0), ("/a.so", "work", 8)]
    evidence = read("\n".join([heading, *(spelling.format(number, *call) for number, call in enumerate(calls))]))
    assert evidence.frames == tuple(Frame(function=name, library="/a.so") for name in ("load", None, "work"))


def test_ucx_drops_the_neighbours_name_after_its_own_frames_are_cut_off():
    evidence = read("""
        [node:71 :0:71] Caught signal 11 (Segmentation fault: address not mapped to object at address (nil))
        ==== backtrace (tid:     71) ====
         0  /lib/libucs.so.0(ucs_handle_error+0x2dc) [0x7f0000000001]
         1  /lib/libc.so.6(+0x3c050) [0x7f0000000002]
         2  /a.so(load+0) [0x7f0000000003]
         3  /a.so(next+0) [0x7f0000000004]
         4  /a.so(work+0x8) [0x7f0000000005]
        =================================
    """)
    assert evidence.frames == tuple(Frame(function=name, library="/a.so") for name in ("load", None, "work"))


def test_distance_from_an_unnamed_function_is_no_offset():
    evidence = read("thread #1, stop reason = signal SIGSEGV\nframe #0: 0x00007f01 a.so`___lldb_unnamed_symbol7 + 19")
    assert evidence.frames == (Frame(library="a.so"),)


@pytest.mark.parametrize("start", ["noise\n" * 5 + "Stack trace:", "[bt] (0) 1 a.so [bt] (1) 2 a.so"])
def test_frames_that_lost_their_start_to_another_process_are_not_read(start):
    assert read(f"Segmentation fault: 11\n{start}\n" + "0x000000010a1bbe61 load + 30\n" * 2).frames == ()
